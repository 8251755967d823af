"""A function's work as data: a list of ATen operators, none of which writes in place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


class CaptureError(Exception):
    """A function does something that cannot be replayed or exported. The message says what."""


@dataclass(eq=False)
class Value:
    """A tensor in a trace: an input, or the result of ``op(*args, **kwargs)``.

    In a trace for export, a size of ``-k`` stands for ``k`` times the batch size.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    op: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def operands(self) -> Iterator["Value"]:
        """Yield the values that this one is computed from."""
        for arg in (*self.args, *self.kwargs.values()):
            for item in arg if isinstance(arg, list | tuple) else [arg]:
                if isinstance(item, Value):
                    yield item


# Besides ATen's, a value has one of these ops.
ARGUMENT = "argument"  # args: its position.
RESIDENT = "resident"  # args: a tensor that outlives the call, such as a weight.
CONSTANT = "constant"  # args: a tensor made from Python data during the call.
DRAW = "draw"  # args: the name of a random filler, such as "normal_", and its arguments.


@dataclass
class Trace:
    """All that one call of a function did.

    Attributes:
        arguments: The function's arguments.
        values: Whatever the outputs and updates depend on, in the order it was computed.
        outputs: What the function returned.
        updates: Tensors that outlive the call, each with what the call left in it.
    """

    arguments: list[Value]
    values: list[Value]
    outputs: list[Value]
    updates: list[tuple[Tensor, Value]]

    def select(self, op: str) -> list[Value]:
        """Return the values with this op."""
        return [value for value in self.values if value.op == op]

    def fingerprint(self) -> list[Any]:
        """Return something that is equal for two traces only if they did the same work."""
        position = {value: index for index, value in enumerate(self.values)}

        def plain(item: Any, op: str) -> Any:
            if isinstance(item, list | tuple):
                return [plain(part, op) for part in item]
            if isinstance(item, Tensor):
                return item.data_ptr() if op == RESIDENT else item.numpy(force=True).tobytes()
            return position[item] if isinstance(item, Value) else repr(item)

        work = [(v.op, v.shape, plain([v.args, *v.kwargs.items()], v.op)) for v in self.values]
        return [work, plain([self.outputs, self.updates], RESIDENT)]


def needed_by(results: Sequence[Value], values: Sequence[Value]) -> list[Value]:
    """Return those of ``values`` that ``results`` depend on, in their order."""
    needed = set(results)
    for value in reversed(values):
        if value in needed:
            needed.update(value.operands())
    return [value for value in values if value in needed]
