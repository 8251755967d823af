"""Three ways to run a function again on fixed input buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rollick.rl.capture._graph import Graph, element_type
from rollick.rl.capture._lowering import lower
from rollick.rl.capture._sessions import open_session
from rollick.rl.capture._trace import DRAW, RESIDENT, CaptureError, Trace, Value

Function: TypeAlias = Callable[..., Sequence[Tensor]]

# Below this many multiplications, waking a second thread costs more than it saves.
_WORK_PER_THREAD = 10_000_000


class Replay:
    """Runs a function eagerly. Subclasses do the same work faster.

    Attributes:
        inputs: Arrays to fill before each :meth:`run`.
    """

    def __init__(self, function: Function, buffers: Sequence[Tensor], device: torch.device) -> None:
        self.inputs = [buffer.numpy() for buffer in buffers]
        self._function, self._buffers, self._device = function, buffers, device
        self._residents: list[Tensor] = []
        self._addresses: list[int] = []

    def run(self) -> Sequence[NDArray[Any]]:
        """Return the function's results, which the next run may overwrite."""
        results = self._function(*(buffer.to(self._device, copy=True) for buffer in self._buffers))
        return [result.numpy(force=True) for result in results]

    def lanes(self, calls: int) -> Sequence["Replay"]:
        """Return replays that may run at the same time, to share this many calls among."""
        return [self]

    def is_stale(self) -> bool:
        """Tell whether a tensor that the function uses has moved, as ``Module.to`` moves them."""
        return list(map(Tensor.data_ptr, self._residents)) != self._addresses

    def _watch(self, residents: Sequence[Tensor]) -> None:
        self._residents = list(residents)
        self._addresses = [tensor.data_ptr() for tensor in self._residents]


class OnnxReplay(Replay):
    """Runs a trace in ONNX Runtime, reading weights straight from PyTorch's memory.

    Attributes:
        noise: The buffers of its random draws.
    """

    def __init__(
        self,
        function: Function,
        buffers: Sequence[Tensor],
        trace: Trace,
        threads: int = 0,
        *,
        lender: "OnnxReplay | None" = None,
        residents: Sequence[Tensor] = (),
    ) -> None:
        super().__init__(function, buffers, torch.device("cpu"))
        self._watch(residents or _residents_of(trace))
        self._trace, self._work = trace, _multiplications(trace)
        self._twins: list[Replay] = []
        self._roles: list[Any] = []
        # PyTorch still draws the random numbers, so its seed governs a replay as it does a call.
        draws = {value: _allocate(value) for value in trace.select(DRAW)}
        self._draws = [
            partial(getattr(buffer, value.args[0]), *value.args[1:], **value.kwargs)
            for value, buffer in draws.items()
        ]
        self.noise = [buffer.numpy() for buffer in draws.values()]
        sources = dict(zip(trace.arguments, buffers, strict=True)) | draws
        sources |= zip(trace.select(RESIDENT), map(Tensor.detach, self._residents), strict=True)
        results = [*trace.outputs, *(value for _, value in trace.updates)]
        sinks = [_allocate(value) for value in results]
        self._session: Any = lender and lender._session
        if self._session is None:
            model = _to_model(trace, list(sources), results)
            self._session = open_session(model, threads or _threads_for(self._work))

        self._binding = self._session.io_binding()
        self._bound = [*sources.values(), *sinks]
        for index, tensor in enumerate(sources.values()):
            self._binding.bind_input(f"input_{index}", *_location(tensor))
        for index, tensor in enumerate(sinks):
            self._binding.bind_output(f"output_{index}", *_location(tensor))
        arrays = [sink.numpy() for sink in sinks]
        self._outputs, changed = arrays[: len(trace.outputs)], arrays[len(trace.outputs) :]
        targets = [tensor.detach().numpy() for tensor, _ in trace.updates]
        self._updates = list(zip(targets, changed, strict=True))

    def run(self) -> Sequence[NDArray[Any]]:
        """Run the graph, then copy what it changed back to where it belongs."""
        self.draw()
        return self.compute()

    def draw(self) -> Sequence[NDArray[Any]]:
        """Fill the buffers of random numbers, and return them."""
        for draw in self._draws:
            draw()
        return self.noise

    def compute(self) -> Sequence[NDArray[Any]]:
        """Run the graph on the random numbers that are there."""
        self._session.run_with_iobinding(self._binding)
        for target, changed in self._updates:
            target[...] = changed
        return self._outputs

    def find_roles(self, tensors: Sequence[Tensor]) -> bool:
        """Note which of ``tensors`` it reads, and tell whether it is one that can be rebound."""
        places = {(one.data_ptr(), one.shape, one.dtype): n for n, one in enumerate(tensors)}
        self._roles = [
            places.get((one.data_ptr(), one.shape, one.dtype)) for one in self._residents
        ]
        return not self._updates and None not in self._roles

    def rebound(
        self, function: Function, buffers: Sequence[Tensor], tensors: Sequence[Tensor]
    ) -> "OnnxReplay":
        """Return the same graph on the tensors that have those roles among these."""
        residents = [tensors[role] for role in self._roles]
        return OnnxReplay(function, buffers, self._trace, lender=self, residents=residents)

    def check(self) -> None:
        """Run once beside PyTorch, changing nothing.

        Raises:
            CaptureError: If ONNX Runtime fails, or finds something else.
        """
        changed = [target for target, _ in self._updates]
        outcomes = []
        for run in (super().run, self.run):
            with _rehearsing(self._trace, []):
                try:
                    outcomes.append([array.copy() for array in (*run(), *changed)])
                except Exception as error:  # ONNX Runtime's errors share no narrower base class.
                    raise CaptureError(f"its replay failed: {error}") from error
        if not all(map(_agree, *outcomes)):
            raise CaptureError("its replay and PyTorch disagree")

    def lanes(self, calls: int) -> Sequence[Replay]:
        """Return a replay for each thread, unless the order of the calls matters."""
        count = min(calls, _threads_for(calls * self._work))
        if count < 2 or self._updates:
            return [self]
        while len(self._twins) < count:
            buffers = [buffer.clone() for buffer in self._buffers]
            self._twins.append(OnnxReplay(self._function, buffers, self._trace, threads=1))
        return self._twins[:count]


class CudaReplay(Replay):
    """Runs a function as a CUDA graph."""

    def __init__(
        self, function: Function, buffers: Sequence[Tensor], trace: Trace, device: torch.device
    ) -> None:
        super().__init__(function, [buffer.pin_memory() for buffer in buffers], device)
        self._watch(_residents_of(trace))
        staged = [buffer.to(device) for buffer in buffers]
        results = [_allocate(value).pin_memory() for value in trace.outputs]
        self._outputs = [result.numpy() for result in results]
        self._graph = torch.cuda.CUDAGraph()
        self._bound = [*staged, *results]
        # CUDA's libraries set themselves up on first use, which they cannot while being recorded.
        with _rehearsing(trace, [device]):
            function(*staged)
        try:
            with torch.cuda.device(device), torch.cuda.graph(self._graph):
                for target, source in zip(staged, self._buffers, strict=True):
                    target.copy_(source, non_blocking=True)
                for target, source in zip(results, function(*staged), strict=True):
                    target.copy_(source.detach(), non_blocking=True)
        except RuntimeError as error:
            raise CaptureError(f"CUDA could not record it: {error}") from error

    def run(self) -> Sequence[NDArray[Any]]:
        """Launch the graph and wait for it."""
        self._graph.replay()
        torch.cuda.current_stream(self._device).synchronize()
        return self._outputs


@contextmanager
def _rehearsing(trace: Trace, devices: list[torch.device]) -> Iterator[None]:
    """Undo what a call does to tensors and to the random state."""
    backups = [(tensor.detach(), tensor.detach().clone()) for tensor, _ in trace.updates]
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        for tensor, backup in backups:
            tensor.copy_(backup)


def _agree(wanted: NDArray[Any], found: NDArray[Any]) -> bool:
    """Loosely, since rounding may tip a comparison in a few rows. A wrong operator is far out."""
    wanted, found = wanted.astype(np.float64), found.astype(np.float64)
    if not np.isfinite(wanted).all():
        return True
    return bool(np.square(found - wanted).sum() <= 0.03**2 * np.square(wanted).sum() + 1e-10)


def _residents_of(trace: Trace) -> list[Tensor]:
    return [value.args[0] for value in trace.select(RESIDENT)]


def _to_model(trace: Trace, sources: Sequence[Value], results: Sequence[Value]) -> bytes:
    graph = Graph(opset=17)
    for index, value in enumerate(sources):
        graph.add_input(f"input_{index}", value)
    lower(graph, trace.values)
    for index, value in enumerate(results):
        graph.add_output(f"output_{index}", value)
    return graph.serialize()


def _allocate(value: Value) -> Tensor:
    return torch.zeros(value.shape, dtype=value.dtype)


def _location(tensor: Tensor) -> tuple[Any, ...]:
    if not tensor.is_contiguous():
        raise CaptureError("it keeps a tensor that is not contiguous")
    return "cpu", 0, element_type(tensor.dtype), list(tensor.shape), tensor.data_ptr()


def _multiplications(trace: Trace) -> int:
    work = 0
    for value in trace.values:
        if value.op in ("mm", "addmm", "bmm"):
            work += math.prod(value.shape) * value.args[-1].shape[-2]
        elif value.op == "convolution":
            work += math.prod(value.shape) * math.prod(value.args[1].shape[1:])
    return work


def _threads_for(work: int) -> int:
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))
