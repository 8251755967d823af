"""The table that turns ATen operators into ONNX ones.

A lowering takes the graph, the value to compute and the operator's own arguments, and returns the
name of its result. Sizes come from the values' shapes, never from arguments, because only shapes
know about a free batch axis.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch

from rollick.rl.capture._graph import Graph
from rollick.rl.capture._trace import CONSTANT, DRAW, RESIDENT, CaptureError, Value

Lowering: TypeAlias = Callable[..., str]

LOWERINGS: dict[str, Lowering] = {}


def lower(graph: Graph, values: Iterable[Value]) -> None:
    """Add to ``graph`` each value that it does not have yet, as an input for instance."""
    for value in values:
        if value in graph.names:
            continue
        if value.op not in LOWERINGS:
            raise CaptureError(f"it uses aten.{value.op}, which has no ONNX form here")
        try:
            graph.names[value] = LOWERINGS[value.op](graph, value, *value.args, **value.kwargs)
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise CaptureError(f"it uses a form of aten.{value.op} that has no ONNX one") from error


def lowers(*ops: str) -> Callable[[Lowering], Lowering]:
    """Register the decorated function for these operators, in all their overloads."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


# Sources


@lowers(RESIDENT, CONSTANT)
def _stored(g: Graph, out: Value, tensor: torch.Tensor) -> str:
    return g.constant(tensor, out.dtype)


@lowers(DRAW)
def _draw(g: Graph, out: Value, filler: str, a: float = 0, b: float = 1, **_: Any) -> str:
    like = _filled(g, out, 0)
    if filler == "normal_":
        return g.add("RandomNormalLike", like, mean=float(a), scale=float(b))
    if filler == "uniform_":
        return g.add("RandomUniformLike", like, low=float(a), high=float(b))
    raise CaptureError(f"it uses aten.{filler}, which has no ONNX form here")


def _filled(g: Graph, out: Value, number: Any) -> str:
    return g.expand(g.get(number, out.dtype), out.shape)


@lowers("zero", "zeros", "zeros_like", "new_zeros")
@lowers("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def _zeros(g: Graph, out: Value, *_: Any, **__: Any) -> str:
    return _filled(g, out, 0)


@lowers("ones", "ones_like", "new_ones")
def _ones(g: Graph, out: Value, *_: Any, **__: Any) -> str:
    return _filled(g, out, 1)


@lowers("fill", "full", "full_like", "new_full", "scalar_tensor")
def _full(g: Graph, out: Value, *args: Any, **_: Any) -> str:
    return _filled(g, out, args[-1])


@lowers("arange")
def _arange(g: Graph, out: Value, *bounds: float, **_: Any) -> str:
    if out.shape[0] < 0:
        raise CaptureError("it counts up to the batch size")
    return g.constant(torch.arange(*bounds), out.dtype)


# Arithmetic


def _elementwise(op: str, if_bool: str = "") -> Lowering:
    def lowering(g: Graph, out: Value, *operands: Any) -> str:
        chosen = if_bool if out.dtype == torch.bool else op
        if not chosen:
            raise CaptureError(f"it applies aten.{out.op} to {out.dtype}")
        return g.add(chosen, *(g.get(operand, out.dtype) for operand in operands))

    return lowering


for _op in "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sign Sin Sqrt Tanh".split():  # noqa: SIM905
    LOWERINGS[_op.lower()] = _elementwise(_op)
LOWERINGS.update(
    sgn=_elementwise("Sign"),
    mul=_elementwise("Mul", "And"),
    maximum=_elementwise("Max", "Or"),
    minimum=_elementwise("Min", "And"),
    clamp_min=_elementwise("Max"),
    clamp_max=_elementwise("Min"),
)
for _op in ("And", "Or", "Xor", "Not"):
    LOWERINGS[f"logical_{_op.lower()}"] = LOWERINGS[f"bitwise_{_op.lower()}"] = _elementwise(
        "", _op
    )


def _scaled(g: Graph, operand: Any, factor: float, dtype: torch.dtype) -> str:
    name = g.get(operand, dtype)
    return name if factor == 1 else g.add("Mul", name, g.get(factor, dtype))


@lowers("add", "sub")
def _add(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.add(out.op.title(), g.get(a, out.dtype), _scaled(g, b, alpha, out.dtype))


@lowers("rsub")
def _rsub(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.add("Sub", g.get(b, out.dtype), _scaled(g, a, alpha, out.dtype))


@lowers("div")
def _div(g: Graph, out: Value, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode is not None:
        raise CaptureError("it divides with rounding")
    return g.add("Div", g.get(a, out.dtype), g.get(b, out.dtype))


@lowers("pow")
def _pow(g: Graph, out: Value, base: Any, exponent: Any) -> str:
    x = g.get(base, out.dtype)
    if exponent in (1, 2):
        return x if exponent == 1 else g.add("Mul", x, x)
    return g.add("Pow", x, g.get(exponent, out.dtype))


@lowers("rsqrt")
def _rsqrt(g: Graph, out: Value, x: Value) -> str:
    return g.add("Reciprocal", g.add("Sqrt", g.get(x, out.dtype)))


@lowers("sigmoid")
def _sigmoid(g: Graph, out: Value, x: Value) -> str:
    # ONNX Runtime's own rounds to zero from -18 down, which a logarithm turns into -inf.
    decayed = g.add("Exp", g.add("Neg", g.get(x, out.dtype)))
    return g.add("Reciprocal", g.add("Add", decayed, g.get(1, out.dtype)))


@lowers("log1p")
def _log1p(g: Graph, out: Value, x: Value) -> str:
    wide = g.add("Add", g.get(x, torch.float64), g.get(1, torch.float64))
    return g.cast(g.add("Log", wide), torch.float64, out.dtype)


@lowers("expm1")
def _expm1(g: Graph, out: Value, x: Value) -> str:
    wide = g.add("Sub", g.add("Exp", g.get(x, torch.float64)), g.get(1, torch.float64))
    return g.cast(wide, torch.float64, out.dtype)


@lowers("clamp")
def _clamp(g: Graph, out: Value, x: Value, min: Any = None, max: Any = None) -> str:
    name = g.get(x, out.dtype)
    if out.dtype == torch.float32 and all(isinstance(one, int | float) for one in (min, max)):
        if g.opset < 11:
            return g.add("Clip", name, min=float(min), max=float(max))
        return g.add("Clip", name, g.get(min, out.dtype), g.get(max, out.dtype))
    for op, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            name = g.add(op, name, g.get(bound, out.dtype))
    return name


@lowers("eq", "ne", "lt", "gt", "le", "ge")
def _compare(g: Graph, out: Value, a: Any, b: Any) -> str:
    # A Python number takes on the tensor's dtype, unless that would drop its fraction.
    other = b.dtype if isinstance(b, Value) else torch.result_type(torch.empty(0, dtype=a.dtype), b)
    dtype = torch.promote_types(a.dtype, other)
    x, y = g.get(a, dtype), g.get(b, dtype)
    if out.op in ("le", "ge") and g.opset >= 12:
        result = g.add("LessOrEqual" if out.op == "le" else "GreaterOrEqual", x, y)
    elif out.op in ("le", "ge", "ne"):
        result = g.add("Not", g.add({"le": "Greater", "ge": "Less", "ne": "Equal"}[out.op], x, y))
    else:
        result = g.add({"eq": "Equal", "lt": "Less", "gt": "Greater"}[out.op], x, y)
    return g.cast(result, torch.bool, out.dtype)


@lowers("isnan")
def _isnan(g: Graph, out: Value, x: Value) -> str:
    return g.add("IsNaN", g.get(x))


@lowers("where")
def _where(g: Graph, out: Value, condition: Value, a: Any, b: Any) -> str:
    # ReLU's gradient. ONNX Runtime's Where branches on each element, which costs more than the
    # layer's products. Multiplying differs only for an infinity, which ruins a product anyway.
    is_zero = b.op == "scalar_tensor" and b.args[0] == 0 if isinstance(b, Value) else b == 0
    if is_zero and isinstance(a, Value) and a.op == "mm":
        return g.add("Mul", g.get(a, out.dtype), g.get(condition, out.dtype))
    return g.add("Where", g.get(condition), g.get(a, out.dtype), g.get(b, out.dtype))


@lowers("masked_fill")
def _masked_fill(g: Graph, out: Value, x: Value, mask: Value, fill: Any) -> str:
    return _where(g, out, mask, fill, x)


# Products


@lowers("mm")
def _mm(g: Graph, out: Value, a: Value, b: Value) -> str:
    if g.opset < 11:  # Gemm needed a bias then.
        return g.add("MatMul", g.get(a), g.get(b))
    return _addmm(g, out, None, a, b)


@lowers("addmm")
def _addmm(
    g: Graph, out: Value, bias: Value | None, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> str:
    flip_a, flip_b = a.op == "t", b.op == "t"
    factors = g.get(a.args[0] if flip_a else a), g.get(b.args[0] if flip_b else b)
    terms = [] if bias is None else [g.get(bias)]
    settings = {"transA": int(flip_a), "transB": int(flip_b)}
    return g.add("Gemm", *factors, *terms, alpha=float(alpha), beta=float(beta), **settings)


@lowers("bmm")
def _bmm(g: Graph, out: Value, a: Value, b: Value) -> str:
    return g.add("MatMul", g.get(a), g.get(b))


@lowers("mv", "dot")
def _times_vector(g: Graph, out: Value, a: Value, b: Value) -> str:
    # As matrices: ONNX Runtime's optimiser gets a transpose times a bare vector wrong.
    rows = g.get(a) if a.rank == 2 else g.reshape(g.get(a), [1, *a.shape])
    return g.reshape(g.add("MatMul", rows, g.reshape(g.get(b), [*b.shape, 1])), out.shape)


@lowers("convolution")
def _convolution(g: Graph, out: Value, x: Value, weight: Value, bias: Any, *settings: Any) -> str:
    strides, pads, dilations, transposed, _, group = settings
    if transposed:
        raise CaptureError("it uses a transposed convolution")
    inputs = [g.get(operand) for operand in (x, weight, bias) if operand is not None]
    return g.add("Conv", *inputs, strides=strides, pads=pads * 2, dilations=dilations, group=group)


@lowers("max_pool2d_with_indices", "avg_pool2d")
def _pool(
    g: Graph, out: Value, x: Value, size: Any, stride: Any = (), pad: Any = (0,), *more: Any
) -> str:
    kernel, strides, pads = ((list(one) * 2)[:2] for one in (size, stride or size, pad))
    settings = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    if more or out.dtype != x.dtype:
        raise CaptureError("it pools with dilation, rounding or indices")
    if out.op == "avg_pool2d":
        return g.add("AveragePool", g.get(x), count_include_pad=1, **settings)
    return g.add("MaxPool", g.get(x), **settings)


# Reductions


def _reduction(op: str) -> Lowering:
    def lowering(
        g: Graph, out: Value, x: Value, dim: Any = None, keepdim: bool = False, **_: Any
    ) -> str:
        dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
        axes = sorted(axis % x.rank for axis in dims) if x.rank else []
        if op == "ReduceSum" and x.rank == 2 and axes == [0] and _is_fixed_float(x, out):
            return _sum_of_rows(g, out, x)
        # ONNX reduces no flags, so `any` and `all` go through numbers.
        dtype = torch.int32 if out.dtype == torch.bool else out.dtype
        source = g.cast(g.get(x, out.dtype), out.dtype, dtype)
        return g.cast(g.reduce(op, source, axes, keepdim), dtype, out.dtype)

    return lowering


def _is_fixed_float(x: Value, out: Value) -> bool:
    return x.dtype == out.dtype == torch.float32 and min(x.shape) > 0


def _sum_of_rows(g: Graph, out: Value, x: Value) -> str:
    """Every bias gradient is such a sum, and ONNX Runtime does it four times faster this way."""
    ones = g.constant(torch.ones(1, x.shape[0]), x.dtype)
    return g.reshape(g.add("MatMul", ones, g.get(x)), out.shape)


LOWERINGS.update(
    sum=_reduction("ReduceSum"),
    mean=_reduction("ReduceMean"),
    amax=_reduction("ReduceMax"),
    amin=_reduction("ReduceMin"),
    any=_reduction("ReduceMax"),
    all=_reduction("ReduceMin"),
)


@lowers("argmax", "argmin")
def _argmax(g: Graph, out: Value, x: Value, dim: int | None = None, keepdim: bool = False) -> str:
    op = "ArgMax" if out.op == "argmax" else "ArgMin"
    if dim is None:
        return g.reshape(g.add(op, g.reshape(g.get(x), [-1]), axis=0), out.shape)
    return g.add(op, g.get(x), axis=dim % x.rank, keepdims=int(keepdim))


@lowers("_softmax", "_log_softmax")
def _softmax(g: Graph, out: Value, x: Value, dim: int, _: bool) -> str:
    axis = dim % x.rank
    if g.opset < 13 and axis != x.rank - 1:
        raise CaptureError("a softmax over an inner axis needs opset 13")
    return g.add("Softmax" if out.op == "_softmax" else "LogSoftmax", g.get(x), axis=axis)


# Shapes and indexing


@lowers("clone", "_to_copy", "alias", "detach")
def _same(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    return g.get(x, out.dtype)


@lowers("view", "_unsafe_view", "squeeze", "unsqueeze")
def _view(g: Graph, out: Value, x: Value, *_: Any) -> str:
    if x.dtype != out.dtype:
        raise CaptureError("it reinterprets a tensor's bytes")
    return g.get(x) if x.shape == out.shape else g.reshape(g.get(x), out.shape)


@lowers("expand")
def _expand(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    name = g.get(x, out.dtype)
    return name if x.shape == out.shape else g.expand(name, out.shape)


@lowers("copy")
def _copy(g: Graph, out: Value, _: Value, source: Any, *__: Any) -> str:
    return _expand(g, out, source) if isinstance(source, Value) else _filled(g, out, source)


@lowers("permute")
def _permute(g: Graph, out: Value, x: Value, dims: list[int]) -> str:
    return g.add("Transpose", g.get(x), perm=[dim % x.rank for dim in dims])


@lowers("t", "transpose")
def _transpose(g: Graph, out: Value, x: Value, first: int = 0, second: int = -1) -> str:
    dims = list(range(x.rank))
    dims[first], dims[second] = dims[second], dims[first]
    return _permute(g, out, x, dims)


@lowers("cat")
def _cat(g: Graph, out: Value, parts: list[Value], dim: int = 0) -> str:
    names = [g.get(part, out.dtype) for part in parts if 0 not in part.shape]
    return g.add("Concat", *names, axis=dim % out.rank)


@lowers("stack")
def _stack(g: Graph, out: Value, parts: list[Value], dim: int = 0) -> str:
    axis = dim % out.rank
    shape = [*out.shape[:axis], 1, *out.shape[axis + 1 :]]
    names = [g.reshape(g.get(part, out.dtype), shape) for part in parts]
    return g.add("Concat", *names, axis=axis)


@lowers("slice")
def _slice(
    g: Graph, out: Value, x: Value, dim: int = 0, start: Any = 0, end: Any = None, step: int = 1
) -> str:
    if x.shape == out.shape:
        return g.get(x)
    return g.slice(g.get(x), dim % x.rank, start or 0, 2**63 - 1 if end is None else end, step)


@lowers("select", "index_select")
def _select(g: Graph, out: Value, x: Value, dim: int, index: Any) -> str:
    if isinstance(index, int) and x.shape[dim] > 0:
        index %= x.shape[dim]
    return g.add("Gather", g.get(x), g.get(index), axis=dim % x.rank)


@lowers("flip")
def _flip(g: Graph, out: Value, x: Value, dims: list[int]) -> str:
    name = g.get(x)
    for dim in dims:
        name = g.slice(name, dim % x.rank, -1, -(2**63) + 1, -1)
    return name


@lowers("embedding")
def _embedding(g: Graph, out: Value, table: Value, index: Value, *_: Any) -> str:
    return _select(g, out, table, 0, index)


@lowers("index")
def _index(g: Graph, out: Value, x: Value, indices: list[Value | None]) -> str:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if len(axes) > 1:
        raise CaptureError("it indexes with several tensors at once")
    return _select(g, out, x, axes[0], indices[axes[0]])


@lowers("gather")
def _gather(g: Graph, out: Value, x: Value, dim: int, index: Value, **_: Any) -> str:
    if g.opset < 11:
        raise CaptureError("aten.gather needs opset 11")
    return g.add("GatherElements", g.get(x), g.get(index), axis=dim % x.rank)


@lowers("scatter_add")
def _scatter_add(g: Graph, out: Value, x: Value, dim: int, index: Value, source: Value) -> str:
    if g.opset < 16:
        raise CaptureError("aten.scatter_add needs opset 16")
    inputs = g.get(x), g.get(index), g.get(source)
    return g.add("ScatterElements", *inputs, axis=dim % x.rank, reduction="add")


@lowers("slice_scatter")
def _slice_scatter(
    g: Graph, out: Value, x: Value, part: Value, dim: int = 0, *bounds: int | None
) -> str:
    start, end, step = slice(*(*bounds, None, None, None)[:3]).indices(abs(x.shape[dim]))
    if part.shape == x.shape:
        return g.get(part, out.dtype)
    if step != 1:
        raise CaptureError("it writes to a slice with a step")
    return _splice(g, x, g.get(part, out.dtype), dim, start, end)


@lowers("select_scatter")
def _select_scatter(g: Graph, out: Value, x: Value, part: Value, dim: int, index: int) -> str:
    shape = list(x.shape)
    start, shape[dim] = index % abs(shape[dim]), 1
    return _splice(g, x, g.reshape(g.get(part, out.dtype), shape), dim, start, start + 1)


def _splice(g: Graph, x: Value, middle: str, dim: int, start: int, end: int) -> str:
    axis, size = dim % x.rank, x.shape[dim]
    if size < 0:
        raise CaptureError("it writes to some rows of the batch")
    before = [g.slice(g.get(x), axis, 0, start)] if start else []
    after = [g.slice(g.get(x), axis, end, size)] if end < size else []
    return g.add("Concat", *before, middle, *after, axis=axis)
