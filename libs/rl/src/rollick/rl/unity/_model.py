"""A ``.onnx`` file, read as ML-Agents' C# package reads it."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from rollick.envs import UsageError
from rollick.rl.capture import CaptureError
from rollick.rl.capture._graph import _onnx
from rollick.rl.capture._sessions import open_session

messages = _onnx

MASKS, MEMORY_IN, MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
VECTOR, VISUAL = "vector_observation", "visual_observation_"

_DTYPES = {messages.TensorProto.INT32: np.int32, messages.TensorProto.INT64: np.int64}


class UnityModel:
    """A model's tensors, and what it says of itself.

    Attributes:
        contents: The file's bytes.
        title: What messages call it.
        proto: The parsed file.
        inputs: The type of each input. Weights are not among them.
        outputs: The names of the outputs.
    """

    def __init__(self, contents: bytes, title: str) -> None:
        self.contents, self.title = contents, title
        try:
            self.proto = messages.ModelProto.FromString(contents)
        except DecodeError:
            self.proto = messages.ModelProto()
        graph = self.proto.graph
        if not graph.output:
            raise UsageError(f"{title} is damaged or is not an ONNX model.")
        if any(one.external_data for one in graph.initializer):
            raise UsageError(f"{title} keeps weights in another file, but should be one file.")
        weights = {one.name for one in graph.initializer}
        self.inputs = {x.name: x.type.tensor_type for x in graph.input if x.name not in weights}
        self.outputs = [one.name for one in graph.output]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "UnityModel":
        """Read a file."""
        try:
            return cls(Path(path).expanduser().read_bytes(), str(path))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None

    def shape(self, name: str) -> tuple[int, ...]:
        """Return an input's shape for one agent, with -1 for a size that is not fixed."""
        dims = self.inputs[name].shape.dim[1:]
        return tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims)

    def numbered(self, stem: str) -> dict[int, str]:
        """Return the inputs that are named by a stem and a number, in order."""
        ends = {name.removeprefix(stem): name for name in self.inputs if name.startswith(stem)}
        return dict(sorted((int(end), name) for end, name in ends.items() if end.isdecimal()))

    def blank(self, name: str, rows: int) -> NDArray[Any]:
        """Return an input as it is before anything has happened."""
        declared = self.inputs[name]
        dtype = _DTYPES.get(declared.elem_type, np.float32)
        if name in ("batch_size", "sequence_length"):
            return np.full(
                [1] * len(declared.shape.dim), rows if name == "batch_size" else 1, dtype
            )
        return np.full((rows, *map(abs, self.shape(name))), name == MASKS, dtype)

    def run_blank(self, rows: int) -> dict[str, NDArray[Any]]:
        """Return every output for blank inputs."""
        feed = {name: self.blank(name, rows) for name in self.inputs}
        try:
            return dict(zip(self.outputs, self._session.run(None, feed), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            reason = error.__cause__ if isinstance(error, CaptureError) else error
            raise UsageError(f"{self.title} does not run on a batch of {rows}: {reason}") from None

    def stated(self, name: str) -> tuple[int, ...]:
        """Return the numbers in a constant output, or none if there is no such output."""
        return tuple(map(int, np.ravel(self.first_run.get(name, ()))))

    @cached_property
    def first_run(self) -> dict[str, NDArray[Any]]:
        """The outputs for one blank agent, which is how Unity finds the constants."""
        return self.run_blank(1)

    @property
    def version(self) -> int:
        """The version of the contract that it follows."""
        return sum(self.stated("version_number"))

    @property
    def memory_size(self) -> int:
        """How many numbers it keeps for each agent."""
        return sum(self.stated("memory_size"))

    def actions(self, kind: str) -> tuple[str, str] | None:
        """Return the outputs that give the continuous or discrete actions, and their sizes."""
        if "continuous_actions" in self.outputs or "discrete_actions" in self.outputs:
            found = f"{kind}_actions", f"{kind}_action_output_shape"
            return found if found[0] in self.outputs else None
        # From before an agent could have both kinds.
        is_continuous = any(self.stated("is_continuous_control"))
        is_kind = "action" in self.outputs and is_continuous == (kind == "continuous")
        return ("action", "action_output_shape") if is_kind and self.version == 2 else None

    def sizes(self, kind: str) -> tuple[int, ...]:
        """Return the number of continuous actions, or the branches. Version 2 adds those up."""
        names = self.actions(kind)
        return self.stated(names[1]) if names else ()

    @cached_property
    def _session(self) -> Any:
        return open_session(self.contents)
