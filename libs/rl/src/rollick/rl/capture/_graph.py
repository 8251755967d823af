"""Writes ONNX graphs, hiding what differs between opsets."""

import importlib.util
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.rl.capture._trace import CaptureError, Value


def _load_messages() -> Any:
    # `import onnx` spends 0.4 s on number formats that we do not use. Its protobuf messages
    # stand alone.
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_onnx = _load_messages()

_ELEMENT_TYPES: dict[torch.dtype, int] = {
    torch.bool: _onnx.TensorProto.BOOL,
    torch.float32: _onnx.TensorProto.FLOAT,
    torch.float64: _onnx.TensorProto.DOUBLE,
    torch.int8: _onnx.TensorProto.INT8,
    torch.int16: _onnx.TensorProto.INT16,
    torch.int32: _onnx.TensorProto.INT32,
    torch.int64: _onnx.TensorProto.INT64,
    torch.uint8: _onnx.TensorProto.UINT8,
    torch.uint16: _onnx.TensorProto.UINT16,
    torch.uint32: _onnx.TensorProto.UINT32,
    torch.uint64: _onnx.TensorProto.UINT64,
}

# The oldest file format that holds each opset, so that old runtimes can read old opsets.
_IR_VERSIONS = {9: 4, 10: 5, 11: 6, 12: 7, 13: 7, 14: 7, 15: 8, 16: 8, 17: 8}


def element_type(dtype: torch.dtype) -> int:
    """Return ONNX's number for a dtype."""
    if dtype not in _ELEMENT_TYPES:
        raise CaptureError(f"it computes in {dtype}")
    return _ELEMENT_TYPES[dtype]


class Graph:
    """An ONNX graph under construction. Tensors in it are known by name.

    Attributes:
        opset: The version of ONNX's operators to write.
        names: The tensor that stands for each value of a trace.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.names: dict[Value, str] = {}
        self._model = _onnx.ModelProto(ir_version=_IR_VERSIONS[opset], producer_name="rollick")
        self._model.opset_import.add(version=opset)
        self._graph = self._model.graph
        self._graph.name = "rollick"
        self._known: dict[Any, str] = {}
        self._reshaped: dict[str, str] = {}

    def add_input(self, name: str, value: Value) -> None:
        """Declare ``value`` as an input."""
        _declare(self._graph.input.add(), name, value)
        self.names[value] = name

    def add_output(self, name: str, value: Value) -> None:
        """Declare ``value`` as an output."""
        _declare(self._graph.output.add(), name, value)
        self._graph.node.add(op_type="Identity", input=[self.names[value]], output=[name])

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, unless the same one is there already, and return its output."""
        key = op, inputs, repr(attributes), len(self._known) if op.startswith("Random") else None
        if key not in self._known:
            output = self._known[key] = f"{op}_{len(self._known)}"
            node = self._graph.node.add(op_type=op, input=inputs, output=[output])
            for name, setting in attributes.items():
                node.attribute.add(name=name, **_attribute(setting))
        return self._known[key]

    def constant(self, data: Any, dtype: torch.dtype = torch.int64) -> str:
        """Add a number, a list or a tensor."""
        tensor = (
            data.detach().cpu() if isinstance(data, Tensor) else torch.tensor(data, dtype=dtype)
        )
        kind = element_type(dtype)
        key = kind, tuple(tensor.shape), tensor.to(dtype).numpy().tobytes()
        if key not in self._known:
            name = self._known[key] = f"constant_{len(self._known)}"
            self._graph.initializer.add(name=name, data_type=kind, dims=key[1], raw_data=key[2])
        return self._known[key]

    def get(self, operand: Any, dtype: torch.dtype | None = None) -> str:
        """Return the tensor for a value or a number, cast to ``dtype`` if one is given."""
        if not isinstance(operand, Value):
            return self.constant(operand, dtype or torch.int64)
        return self.cast(self.names[operand], operand.dtype, dtype or operand.dtype)

    def cast(self, name: str, source: torch.dtype, target: torch.dtype) -> str:
        """Convert a tensor, if the dtypes differ."""
        return name if source == target else self.add("Cast", name, to=element_type(target))

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        """Give a tensor another shape of the same size."""
        source = self._reshaped.get(name, name)
        needs_batch_size = sum(size < 0 for size in shape) > 1
        sizes = (
            self._sizes(shape) if needs_batch_size else self.constant([max(n, -1) for n in shape])
        )
        result = self.add("Reshape", source, sizes)
        self._reshaped[result] = source
        return result

    def expand(self, name: str, shape: Sequence[int]) -> str:
        """Broadcast a tensor."""
        return self.add("Expand", name, self._sizes(shape)) if shape else name

    def slice(self, name: str, axis: int, start: int, end: int, step: int = 1) -> str:
        """Take a range along one axis."""
        if self.opset >= 10:
            return self.add("Slice", name, *(self.constant([n]) for n in (start, end, axis, step)))
        if step != 1:
            raise CaptureError("a slice with a step needs opset 10")
        return self.add("Slice", name, starts=[start], ends=[end], axes=[axis])

    def reduce(self, op: str, name: str, axes: Sequence[int], keep: bool) -> str:
        """Apply one of the Reduce operators."""
        if not axes:
            return name
        if op == "ReduceSum" and self.opset >= 13:
            return self.add(op, name, self.constant(list(axes)), keepdims=int(keep))
        return self.add(op, name, axes=list(axes), keepdims=int(keep))

    def serialize(self) -> bytes:
        """Return the graph as the contents of a ``.onnx`` file."""
        # ONNX Runtime runs even the nodes that lead nowhere, such as a folded transpose.
        nodes, constants = self._graph.node, self._graph.initializer
        used = {output.name for output in self._graph.output}
        for index in reversed(range(len(nodes))):
            if nodes[index].output[0] in used:
                used.update(nodes[index].input)
            else:
                del nodes[index]
        for index in reversed(range(len(constants))):
            if constants[index].name not in used:
                del constants[index]
        return bytes(self._model.SerializeToString())

    def _sizes(self, shape: Sequence[int]) -> str:
        if all(size >= 0 for size in shape):
            return self.constant(list(shape))
        rows = self.slice(self.add("Shape", self._graph.input[0].name), 0, 0, 1)
        per_row = self.constant(np.maximum(np.negative(shape), 0).tolist())
        fixed = self.constant(np.maximum(shape, 0).tolist())
        return self.add("Add", self.add("Mul", rows, per_row), fixed)


def _declare(info: Any, name: str, value: Value) -> None:
    info.name = name
    tensor = info.type.tensor_type
    tensor.elem_type = element_type(value.dtype)
    tensor.shape.SetInParent()
    for size in value.shape:
        if size >= 0:
            tensor.shape.dim.add(dim_value=size)
        else:
            tensor.shape.dim.add(dim_param="batch" if size == -1 else f"{-size}*batch")


def _attribute(setting: Any) -> dict[str, Any]:
    kinds = _onnx.AttributeProto
    if isinstance(setting, list):
        return {"type": kinds.INTS, "ints": setting}
    if isinstance(setting, str):
        return {"type": kinds.STRING, "s": setting.encode()}
    if isinstance(setting, float):
        return {"type": kinds.FLOAT, "f": setting}
    return {"type": kinds.INT, "i": setting}
