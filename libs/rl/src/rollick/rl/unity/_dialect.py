"""Lowering for Unity: the usual table, but for the forms that its inference packages lack."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from rollick.rl.capture._graph import Graph
from rollick.rl.capture._lowering import Lowering, lower
from rollick.rl.capture._trace import CONSTANT, DRAW, RESIDENT, Value

_MASKED = -1e30


class UnityGraph(Graph):
    """A graph in single precision, which avoids computing with shapes.

    Attributes:
        dtype: The type of the value that is being lowered.
    """

    dtype = torch.float32

    def add_output(self, name: str, value: Value) -> None:
        """Declare an output. A constant shares its numbers with nothing, as in ML-Agents' files."""
        if value.op == CONSTANT:
            constants = self._graph.initializer
            (shared,) = (one for one in constants if one.name == self.names[value])
            own = constants.add()
            own.CopyFrom(shared)
            own.name = self.names[value] = f"stated_{len(constants)}"
        super().add_output(name, value)

    def constant(self, data: Any, dtype: torch.dtype = torch.int64) -> str:
        """Add a number, a list or a tensor."""
        return super().constant(data, _narrowed(dtype))

    def cast(self, name: str, source: torch.dtype, target: torch.dtype) -> str:
        """Convert a tensor."""
        if target == torch.bool and source != target:
            # Unity keeps flags as numbers, and its Cast does not make them 0 or 1.
            size = self.add("Abs", self.cast(name, source, torch.float32))
            return self.add("Greater", size, self.constant(0, torch.float32))
        return super().cast(name, _narrowed(source), _narrowed(target))

    def expand(self, name: str, shape: Sequence[int]) -> str:
        """Broadcast a tensor. One row an agent is had by adding zeros that come from an input."""
        if [size for size in shape if size < 0] != [-1] or self.dtype != torch.float32:
            return super().expand(name, shape)
        rows = self.add("Flatten", self._graph.input[0].name, axis=1)
        column = self.add("Abs", self.slice(rows, 1, 0, 1))
        zeros = self.add("Min", column, self.constant(0, torch.float32))
        zeros = self.reshape(zeros, [min(size, 1) for size in shape])
        row = self.constant(torch.zeros([max(size, 1) for size in shape]), torch.float32)
        return self.add("Add", self.add("Add", zeros, row), name)

    def operators(self) -> set[str]:
        """Return the operators that it uses, once it has been serialized."""
        return {node.op_type for node in self._graph.node}


def lower_for_unity(graph: UnityGraph, values: Iterable[Value]) -> None:
    """Add to ``graph`` each value that it does not have yet."""
    for value in values:
        graph.dtype = _narrowed(value.dtype)
        if value.op in _OWN and (name := _OWN[value.op](graph, value, *value.args, **value.kwargs)):
            graph.names[value] = name
        lower(graph, [value])


def _narrowed(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.float64 else dtype


# Each of these returns an empty name where the usual lowering should do the work.


def _sigmoid(g: UnityGraph, out: Value, x: Value) -> str:
    return g.add("Sigmoid", g.get(x, out.dtype))


def _draw(g: UnityGraph, out: Value, filler: str, a: float = 0, b: float = 1, **_: Any) -> str:
    """Draw in the shape of a tensor that is there already, as ML-Agents does."""
    like = next(
        (x for x in reversed(g.names) if (x.shape, x.dtype) == (out.shape, out.dtype)), None
    )
    if like is None or filler not in ("normal_", "uniform_"):
        return ""
    if filler == "normal_":
        return g.add("RandomNormalLike", g.get(like), mean=float(a), scale=float(b))
    return g.add("RandomUniformLike", g.get(like), low=float(a), high=float(b))


def _addmm(
    g: UnityGraph, out: Value, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> str:
    """Barracuda's Gemm does not scale, and loses its bias unless it and the weights are stored."""
    weights = b.args[0] if b.op == "t" else b
    is_layer = bias.op == weights.op == RESIDENT and bias.shape == out.shape[1:] and a.op != "t"
    if is_layer and alpha == beta == 1:
        return ""
    terms = (_mm(g, out, a, b), alpha), (g.get(bias), beta)
    return g.add("Add", *(x if k == 1 else g.add("Mul", x, g.get(k, out.dtype)) for x, k in terms))


def _mm(g: UnityGraph, out: Value, a: Value, b: Value) -> str:
    if b.op == "t" and b.args[0].op == RESIDENT:
        bias = g.constant(torch.zeros(out.shape[1]), out.dtype)
        return g.add("Gemm", g.get(a), g.get(b.args[0]), bias, transB=1)
    return g.add("MatMul", g.get(a), g.get(b))


def _equal(g: UnityGraph, out: Value, a: Value, b: Any) -> str:
    """Opset 9 tells only integers equal."""
    if not a.dtype.is_floating_point:
        return ""
    x, y = g.get(a), g.get(b, a.dtype)
    differs = g.add("Or", g.add("Less", x, y), g.add("Greater", x, y))
    return g.cast(differs if out.op == "ne" else g.add("Not", differs), torch.bool, out.dtype)


def _where(g: UnityGraph, out: Value, allowed: Value, x: Any, fill: Any) -> str:
    """Mask logits by capping them, so that a built-in model needs only the plainest operators."""
    number = fill.args[0] if isinstance(fill, Value) and fill.op == "scalar_tensor" else fill
    if number != _MASKED:
        return ""
    raised = g.add("Mul", g.get(allowed, out.dtype), g.get(-2 * _MASKED, out.dtype))
    return g.add("Min", g.get(x, out.dtype), g.add("Add", raised, g.get(_MASKED, out.dtype)))


def _average_pool(
    g: UnityGraph, out: Value, x: Value, size: Any, stride: Any = (), pad: Any = (0,), *more: Any
) -> str:
    """Unity's averages leave the padding out, so it is added first."""
    if more:
        return ""
    kernel, strides, pads = ((list(one) * 2)[:2] for one in (size, stride or size, pad))
    padded, widths = g.get(x), [0, 0, *pads] * 2
    if any(pads) and g.opset < 11:
        padded = g.add("Pad", padded, pads=widths)
    elif any(pads):
        padded = g.add("Pad", padded, g.constant(widths))
    return g.add("AveragePool", padded, kernel_shape=kernel, strides=strides)


_OWN: dict[str, Lowering] = {
    DRAW: _draw,
    "addmm": _addmm,
    "avg_pool2d": _average_pool,
    "eq": _equal,
    "mm": _mm,
    "ne": _equal,
    "sigmoid": _sigmoid,
    "where": _where,
}
