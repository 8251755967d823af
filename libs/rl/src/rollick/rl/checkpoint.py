"""The checkpoint file: tensors in safetensors form, with a JSON description in its header."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from rollick.envs import UsageError, did_you_mean
from rollick.rl._files import replace_file

__all__ = ["DEFAULT_POLICY", "FORMAT_VERSION", "Checkpoint", "Which"]

FORMAT_VERSION = 1
"""The version that checkpoints are written in. Files from a later one are refused."""

DEFAULT_POLICY = "default"
"""The id of the policy in a run that has only one."""

Which: TypeAlias = Literal["latest", "best"]
"""The two checkpoints that a run keeps."""


@dataclass(frozen=True)
class Checkpoint:
    """A run at one moment. It holds data only, never code.

    Attributes:
        description: The config, the counters and each policy's architecture, as JSON values.
        tensors: Weights, statistics and optimiser state, named ``<policy id>/<name>``.
        file: Where it was read from, if it was.
    """

    description: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    file: Path | None = field(default=None, compare=False)

    @staticmethod
    def locate(run: str | PathLike[str], which: Which = "latest") -> Path:
        """Return where a run folder keeps one of its checkpoints."""
        if which not in ("latest", "best"):
            raise UsageError(f"A run keeps its 'latest' and 'best' checkpoints, not '{which}'.")
        return Path(run).expanduser() / "checkpoints" / f"{which}.safetensors"

    @classmethod
    def read(cls, path: str | PathLike[str], which: Which = "latest") -> "Checkpoint":
        """Read a checkpoint file, or one of the checkpoints in a run folder.

        Raises:
            rollick.envs.UsageError: If it is missing, damaged or from a later version.
        """
        given = Path(path).expanduser()
        file = given if given.is_file() else cls.locate(given, which)
        if not given.exists():
            raise UsageError(f"There is no run at {given}.")
        if not file.is_file():
            raise UsageError(f"{given} has no {which} checkpoint: {file} does not exist.")
        try:
            with safetensors.safe_open(file, "numpy") as opened:
                header = opened.metadata() or {}
                tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, OSError, TypeError, ValueError) as error:
            raise UsageError(f"{file} is damaged or is not a checkpoint: {error}") from None
        version = header.get("rollick_format", "")
        if not version.isdecimal():
            raise UsageError(f"{file} is damaged or is not a Rollick checkpoint.")
        if int(version) > FORMAT_VERSION:
            raise UsageError(
                f"{file} has format version {version}, and this Rollick reads up to "
                f"{FORMAT_VERSION}. Upgrade Rollick."
            )
        if header.get("sha256") != _digest(header.get("description", ""), tensors):
            raise UsageError(f"{file} is damaged: its contents do not match its checksum.")
        return cls(json.loads(header["description"]), tensors, file)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the contents."""
        return _digest(json.dumps(self.description), self.tensors)

    def write(self, file: Path) -> None:
        """Replace ``file``, in such a way that a kill leaves the old or the new one whole."""
        header = {
            "rollick_format": str(FORMAT_VERSION),
            "description": json.dumps(self.description),
            "sha256": self.checksum,
        }
        in_row_order = {name: np.asarray(one, order="C") for name, one in self.tensors.items()}
        file.parent.mkdir(exist_ok=True)
        replace_file(file, safetensors.numpy.save(in_row_order, header))

    def learner_id(self) -> str:
        """Return the id of the policy that the run trains.

        Raises:
            rollick.envs.UsageError: If it trains several, and none is ``default``.
        """
        learners: list[str] = self.description.get("trainable") or [*self.description["policies"]]
        if len(learners) > 1 and DEFAULT_POLICY not in learners:
            raise UsageError(f"The run trains several policies. Choose one: {', '.join(learners)}.")
        return learners[0] if len(learners) == 1 else DEFAULT_POLICY

    def policy(
        self, policy_id: str | None = None
    ) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return a policy's description and weights. By default, those of the one that learns.

        Raises:
            rollick.envs.UsageError: If there is no such policy, or several learn.
        """
        policies = self.description["policies"]
        policy_id = self.learner_id() if policy_id is None else policy_id
        if policy_id not in policies:
            hint = did_you_mean(policy_id, policies)
            raise UsageError(f"There is no policy '{policy_id}'.{hint}")
        if "file" in policies[policy_id]:
            return Checkpoint.read(self.beside(policies[policy_id]["file"])).policy()
        return policies[policy_id], self.tensors_under(f"{policy_id}/policy.")

    def beside(self, checksum: str) -> Path:
        """Return the file, among those that this checkpoint lists, that has a checksum.

        Raises:
            rollick.envs.UsageError: If it is missing.
        """
        if self.file is None or not checksum.isalnum():
            raise UsageError("This checkpoint does not hold all of its policies itself.")
        file = self.file.with_name("policies") / f"{checksum}.safetensors"
        if not file.is_file():
            raise UsageError(f"{file} is missing, and {self.file} needs it.")
        return file

    def tensors_under(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the tensors whose names start with ``prefix``, named without it."""
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            # One id may start with another and a slash.
            if name.startswith(prefix) and "/" not in name[len(prefix) :]
        }


def _digest(description: str, tensors: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {tensor.shape}".encode())
        digest.update(np.ascontiguousarray(tensor).data)
    return digest.hexdigest()
