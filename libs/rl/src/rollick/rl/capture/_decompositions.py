"""Operators that have no lowering of their own, rewritten in terms of those that do."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table

aten = torch.ops.aten


def find_decomposition(op: Any) -> Callable[..., Any] | None:
    """Return a function that does the work of ``op`` with other operators, if one is known."""
    if op not in _OURS and op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
        return op.decompose  # type: ignore[no-any-return]
    # PyTorch's decompositions end in "prims", each of which names the ATen call it stands for.
    found: Callable[..., Any] | None = (
        _OURS.get(op) or decomposition_table.get(op) or getattr(op, "impl_aten", None)
    )
    return found


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    ends = accumulate(sizes)
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, start, start + size) for start in range(0, x.shape[dim], size)]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _max_with_index(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amax(dim, keepdim), x.argmax(dim, keepdim)


def _min_with_index(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


def _slice_backward(grad: Tensor, sizes: Sequence[int], *where: int) -> Tensor:
    return torch.slice_scatter(grad.new_zeros(sizes), grad, *where)


def _select_backward(grad: Tensor, sizes: Sequence[int], dim: int, index: int) -> Tensor:
    return torch.select_scatter(grad.new_zeros(sizes), grad, dim, index)


def _log_softmax_backward(grad: Tensor, output: Tensor, dim: int, _: torch.dtype) -> Tensor:
    return grad - output.exp() * grad.sum(dim, keepdim=True)


def _tanh_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad - grad * output * output


def _threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x > threshold, grad, 0)


def _var(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    centered = x - x.mean(dim, keepdim=True)
    squares = (centered * centered).mean(dim, keepdim=keepdim)
    count = x.numel() // squares.numel()
    return squares * (count / (count - (1 if correction is None else correction)))


def _drawn(make: Callable[..., Tensor], filler: str) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: getattr(make(*args, **kwargs), filler)()


# PyTorch has its own versions of most of these. They are here because those either hide a view
# behind `as_strided`, or import SymPy, which costs the built-in models a third of a second.
_OURS: dict[Any, Callable[..., Any]] = {
    aten._log_softmax_backward_data.default: _log_softmax_backward,
    aten.max.default: lambda x: x.amax(),
    aten.max.dim: _max_with_index,
    aten.min.default: lambda x: x.amin(),
    aten.min.dim: _min_with_index,
    aten.rand.default: _drawn(torch.empty, "uniform_"),
    aten.rand_like.default: _drawn(torch.empty_like, "uniform_"),
    aten.randn.default: _drawn(torch.empty, "normal_"),
    aten.randn_like.default: _drawn(torch.empty_like, "normal_"),
    aten.select_backward.default: _select_backward,
    aten.slice_backward.default: _slice_backward,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.tanh_backward.default: _tanh_backward,
    aten.threshold_backward.default: _threshold_backward,
    aten.unbind.int: _unbind,
    aten.unsafe_split.Tensor: _split,
    aten.var.correction: _var,
}
