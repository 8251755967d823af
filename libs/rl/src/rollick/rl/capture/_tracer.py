"""Runs a function once and records its operators.

PyTorch's own tracers import its compiler stack, which takes longer than solving CartPole. This
one listens at the dispatcher, below autograd, so a backward pass is recorded like any other work.
"""

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rollick.rl.capture._decompositions import find_decomposition
from rollick.rl.capture._lowering import LOWERINGS
from rollick.rl.capture._trace import (
    ARGUMENT,
    CONSTANT,
    DRAW,
    RESIDENT,
    CaptureError,
    Trace,
    Value,
    needed_by,
)

_FILLERS = {"uniform_", "normal_", "bernoulli_", "exponential_", "random_"}
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__"}


def trace(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]) -> Trace:
    """Record one call of ``function``, leaving tensors and random state as they were.

    Raises:
        CaptureError: If what the function does depends on the numbers in a tensor.
    """
    recorder = _Recorder()
    inputs = [recorder.add_argument(tensor, index) for index, tensor in enumerate(arguments)]
    devices = {tensor.device for tensor in arguments if tensor.is_cuda}
    with torch.random.fork_rng(list(devices)), recorder.undoing_writes():
        with _no_other_randomness(), _unfused(), _NoEscapes(), recorder:
            results = function(*arguments)
        outputs = [recorder.read(tensor) for tensor in results]
        updates = recorder.updates()
    # Even an unused draw moves the generator on.
    draws = [value for value in recorder.values if value.op == DRAW]
    wanted = [*outputs, *(value for _, value in updates), *draws]
    return Trace(inputs, needed_by(wanted, recorder.values), outputs, updates)


@contextmanager
def _no_other_randomness() -> Iterator[None]:
    """Refuse a draw from Python's or NumPy's generator, which a replay would repeat for ever."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    yield
    after = random.getstate(), np.random.get_state()  # noqa: NPY002
    if pickle.dumps(after) != pickle.dumps((python_state, numpy_state)):
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        raise CaptureError("it draws random numbers outside PyTorch")


@contextmanager
def _unfused() -> Iterator[None]:
    """Have an LSTM run as plain operators, not as one of oneDNN's."""
    was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


class _Layout(NamedTuple):
    """Where a tensor lies in its storage. Autograd makes many objects for one such place."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "_Layout":
        return cls(int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype)


class _View(NamedTuple):
    """How to get one layout from another."""

    parent: _Layout
    op: str
    args: tuple[Any, ...]


@dataclass
class _Memory:
    """One storage, which holding on to keeps its address from being reused."""

    storage: torch.UntypedStorage
    # False once the call has filled or changed it: a layout not seen so far is then unknown.
    untouched: bool
    current: dict[_Layout, Value] = field(default_factory=dict)
    views: dict[_Layout, _View] = field(default_factory=dict)
    residents: dict[_Layout, Tensor] = field(default_factory=dict)
    written: dict[_Layout, Value] = field(default_factory=dict)


class _NoEscapes(TorchFunctionMode):
    """Refuses the ways out of a tensor that the dispatcher does not see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _ESCAPES:
            raise CaptureError(f"it reads a tensor's numbers in Python ({func.__name__})")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.values: list[Value] = []
        self._memories: dict[int, _Memory] = {}
        self._backups: list[tuple[Tensor, Tensor]] = []
        self._decomposing: set[Any] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it.

    def add_argument(self, tensor: Tensor, position: int) -> Value:
        return self._define(tensor, ARGUMENT, (position,))

    def read(self, tensor: Tensor) -> Value:
        if not tensor.numel():
            return self._emit(_Layout.of(tensor), CONSTANT, (tensor,))
        memory, layout = self._memory(tensor, untouched=True), _Layout.of(tensor)
        if layout not in memory.current and layout not in memory.views and memory.untouched:
            memory.residents[layout] = tensor
            memory.current[layout] = self._emit(layout, RESIDENT, (tensor,))
        return self._read_layout(memory, layout)

    def updates(self) -> list[tuple[Tensor, Value]]:
        return [
            (memory.residents[layout], value)
            for memory in self._memories.values()
            for layout, value in memory.written.items()
            if layout in memory.residents
        ]

    @contextmanager
    def undoing_writes(self) -> Iterator[None]:
        try:
            yield
        finally:
            for tensor, backup in reversed(self._backups):
                tensor.detach().copy_(backup)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if name in ("lift_fresh", "lift_fresh_copy"):
            result = func(*args)
            self._define(result, CONSTANT, (result.clone(),))
            return result
        if name in _FILLERS and not any(isinstance(arg, Tensor) for arg in args[1:]):
            self._prepare_write(args[0])
            drawn = self._emit(_Layout.of(args[0]), DRAW, (name, *args[1:]), kwargs)
            self._write(self._memory(args[0]), _Layout.of(args[0]), drawn)
            return func(*args, **kwargs)
        if name.removesuffix("_") not in LOWERINGS and func not in self._decomposing:
            result = self._decompose(func, args, kwargs)
            if result is not NotImplemented:
                return result
        if _DATA_DEPENDENT.intersection(func.tags) and not _has_fixed_shape(name, args):
            raise CaptureError(
                f"what it does depends on a tensor's numbers (aten.{name}), as with .item(), an "
                "`if` on a tensor, or a torch.distributions class without validate_args=False"
            )
        return self._record(func, name, args, kwargs)

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        decomposition = find_decomposition(func)
        if decomposition is None:
            return NotImplemented
        self._decomposing.add(func)
        try:
            with self:
                return decomposition(*args, **kwargs)
        finally:
            self._decomposing.remove(func)

    def _record(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        operands = tuple(self._operand(arg) for arg in args)
        options = {key: self._operand(arg) for key, arg in kwargs.items()}
        reshapes_in_place = torch.Tag.inplace_view in func.tags
        if func.is_view or reshapes_in_place:
            parent = _Layout.of(args[0])
            result = func(*args, **kwargs)
            for view in [result] if isinstance(result, Tensor) else result:
                self._add_view(view, _View(parent, name.removesuffix("_"), operands[1:]))
        elif func._schema.is_mutable:
            if not name.endswith("_") or not isinstance(args[0], Tensor):
                raise CaptureError(f"aten.{name} writes to its arguments")
            self._prepare_write(args[0])
            result, layout = func(*args, **kwargs), _Layout.of(args[0])
            changed = self._emit(layout, name[:-1], operands, options)
            self._write(self._memory(args[0]), layout, changed)
        else:
            result = func(*args, **kwargs)
            for tensor in result if isinstance(result, list | tuple) else [result]:
                if isinstance(tensor, Tensor):
                    self._define(tensor, name, operands, options)
        return result

    def _operand(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._operand(item) for item in arg]
        return self.read(arg) if isinstance(arg, Tensor) else arg

    def _emit(self, layout: _Layout, op: str, args: Any, kwargs: Any = None) -> Value:
        self.values.append(Value(layout.shape, layout.dtype, op, args, kwargs or {}))
        return self.values[-1]

    def _define(self, tensor: Tensor, op: str, args: Any, kwargs: Any = None) -> Value:
        layout = _Layout.of(tensor)
        value = self._memory(tensor).current[layout] = self._emit(layout, op, args, kwargs)
        return value

    def _memory(self, tensor: Tensor, *, untouched: bool = False) -> _Memory:
        storage = tensor.untyped_storage()
        return self._memories.setdefault(storage.data_ptr(), _Memory(storage, untouched))

    def _add_view(self, tensor: Tensor, view: _View) -> None:
        memory, layout = self._memory(tensor), _Layout.of(tensor)
        if layout not in memory.current:
            memory.views.setdefault(layout, view)

    def _read_layout(self, memory: _Memory, layout: _Layout) -> Value:
        if layout not in memory.current:
            if layout not in memory.views:
                raise CaptureError(
                    "it reads a tensor after changing another that shares its memory"
                )
            parent, op, args = memory.views[layout]
            operands = (self._read_layout(memory, parent), *args)
            memory.current[layout] = self._emit(layout, op, operands)
        return memory.current[layout]

    def _prepare_write(self, tensor: Tensor) -> None:
        self.read(tensor)
        if self._memory(tensor).residents:
            self._backups.append((tensor.detach(), tensor.clone()))

    def _write(self, memory: _Memory, layout: _Layout, value: Value) -> None:
        """Make ``value`` the content of a layout, and of its part of whatever it is a view of."""
        if layout in memory.views:
            parent, op, args = memory.views[layout]
            whole = self._read_layout(memory, parent)
            self._write(memory, parent, self._emit(parent, *_undo_view(op, whole, value, args)))
        else:
            memory.untouched = False
            memory.current.clear()
            memory.written[layout] = value
        memory.current[layout] = value


def _undo_view(op: str, whole: Value, part: Value, args: Any) -> tuple[str, tuple[Any, ...]]:
    """Return the op and arguments that give ``whole`` once its view has become ``part``."""
    if op in ("slice", "select"):
        return f"{op}_scatter", (whole, part, *args)
    if op in ("t", "transpose"):
        return op, (part, *args)
    if op == "permute":
        return op, (part, sorted(range(part.rank), key=lambda axis: args[0][axis] % part.rank))
    if op in ("view", "squeeze", "unsqueeze"):
        return "view", (part, whole.shape)
    raise CaptureError(f"it writes in place through aten.{op}")


def _has_fixed_shape(name: str, args: Any) -> bool:
    """Indexing is tagged as data-dependent, but is so only when the index is a mask."""
    return name == "index" and all(one is None or one.dtype != torch.bool for one in args[1])
