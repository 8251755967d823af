"""The wrapper that captures a function on first use and replays it from then on."""

import logging
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from rollick.rl.capture._replay import CudaReplay, Function, OnnxReplay, Replay
from rollick.rl.capture._trace import CaptureError
from rollick.rl.capture._tracer import trace

_log = logging.getLogger(__name__)
_threads = ThreadPoolExecutor(thread_name_prefix="rollick")
_shared: WeakValueDictionary[Any, OnnxReplay] = WeakValueDictionary()


def bucket_size(rows: int) -> int:
    """Return the size that ``rows`` is padded to: a power of two, or 1.5 times one from 48 up."""
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if 32 < rows <= power * 3 // 4 else power


class Kin(NamedTuple):
    """Says that functions differ only in their tensors, so that one capture can serve them all.

    Attributes:
        key: Equal for all of those functions.
        tensors: This one's tensors, in the same order as the others'.
    """

    key: Hashable
    tensors: Sequence[torch.Tensor]


class Captured:
    """A PyTorch function that takes and returns NumPy arrays, replayed without Python's overhead.

    The function may use tensors besides its arguments, such as a module's weights, and change them
    in place. It may run a backward pass and draw random numbers. Replays see the current contents
    of those tensors, but Python values stay as they were at capture: pass whatever changes as an
    argument. A function that cannot be captured runs eagerly, with a log line that says why.

    Args:
        function: Takes tensors and returns a sequence of tensors.
        name: What the log line calls it.
        device: Where its tensors are.
        batched: Whether every argument and result has one row per item, and rows do not affect
            each other. Rows are then padded to :func:`bucket_size`, so that a few captures serve
            every row count. Otherwise each set of shapes gets its own.
        enabled: If false, always run eagerly.

    Attributes:
        captures: How many times the function has been captured.
        failure: Why the function could not be captured, if it could not.
        kin: Set it to share captures with other functions, on a CPU.
    """

    def __init__(
        self,
        function: Function,
        name: str,
        *,
        device: torch.device | str = "cpu",
        batched: bool = False,
        enabled: bool = True,
    ) -> None:
        self.captures = 0
        self.failure: str | None = None
        self.kin: Kin | None = None
        self._function, self._name, self._device = function, name, torch.device(device)
        self._batched, self._enabled = batched, enabled
        self._replays: dict[Any, Replay] = {}
        # Each exact signature leads to its replay and to the unpadded part of its input buffers.
        self._routes: dict[Any, tuple[Replay, list[NDArray[Any]]]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        """Return what the function returns for these arguments, as new arrays."""
        with self._lock:
            replay, inputs = self._find(arrays)
            return _run(replay, inputs, arrays, len(arrays[0]) if self._batched else None)

    def map(self, calls: Sequence[Sequence[NDArray[Any]]]) -> list[list[NDArray[Any]]]:
        """Return the results of several calls of one shape, using several cores where that pays.

        The results are those of calling in order. The function must not be ``batched``.
        """
        results: list[Any] = [None] * len(calls)

        def work(lane: Any) -> None:
            for index, arrays in unclaimed:
                for buffer, array in zip((*lane.inputs, *lane.noise), arrays, strict=True):
                    buffer[...] = array
                results[index] = [result.copy() for result in lane.compute()]

        with self._lock:
            lanes: Any = self._find(calls[0])[0].lanes(len(calls))
            ours, *others = lanes
            if not others:
                return [_run(ours, ours.inputs, arrays, None) for arrays in calls]
            # Random numbers are drawn here, in order, whichever thread comes to use them.
            drawn = [[*arrays, *(one.copy() for one in ours.draw())] for arrays in calls]
            unclaimed = iter(list(enumerate(drawn)))
            helpers = [_threads.submit(work, lane) for lane in others]
            try:
                work(ours)
            finally:
                for helper in helpers:
                    if not helper.cancel():
                        helper.result()
        return results

    def forget(self) -> None:
        """Capture anew at the next call, because a Python value that the function reads changed."""
        self._replays.clear()
        self._routes.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_replays": {}, "_routes": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    def _find(self, arrays: Sequence[NDArray[Any]]) -> tuple[Replay, list[NDArray[Any]]]:
        signature = tuple([(array.shape, array.dtype) for array in arrays])
        route = self._routes.get(signature)
        if route is None or route[0].is_stale():
            route = self._routes[signature] = self._route(arrays)
        return route

    def _route(self, arrays: Sequence[NDArray[Any]]) -> tuple[Replay, list[NDArray[Any]]]:
        rows = len(arrays[0]) if self._batched else 0
        if self._batched:
            # Real rows make safe padding: zeros might lie outside what the function accepts.
            arrays = [np.resize(one, (bucket_size(rows), *one.shape[1:])) for one in arrays]
        signature = tuple((array.shape, array.dtype) for array in arrays)
        replay = self._replays.get(signature)
        if replay is None or replay.is_stale():
            buffers = [torch.from_numpy(array.copy()) for array in arrays]
            replay = self._replays[signature] = self._capture(buffers, signature)
        return replay, [buffer[:rows] if self._batched else buffer for buffer in replay.inputs]

    def _capture(self, buffers: Sequence[torch.Tensor], signature: Any) -> Replay:
        if self._enabled and self.failure is None:
            try:
                replay = self._borrow_or_record(buffers, signature)
            except CaptureError as error:
                self.failure = str(error)
                _log.warning("%s runs eagerly, which is slower, because %s.", self._name, error)
            else:
                self.captures += 1
                return replay
        return Replay(self._function, buffers, self._device)

    def _borrow_or_record(self, buffers: Sequence[torch.Tensor], signature: Any) -> Replay:
        if self.kin is None:
            return self._record(buffers)
        key, tensors = (self.kin.key, signature, self._device), self.kin.tensors
        if (lender := _shared.get(key)) is not None:
            replay: Replay = lender.rebound(self._function, buffers, tensors)
        else:
            replay = self._record(buffers)
        if isinstance(replay, OnnxReplay) and replay.find_roles(tensors):
            _shared[key] = replay
        return replay

    def _record(self, buffers: Sequence[torch.Tensor]) -> Replay:
        first, second = (
            trace(self._function, [buffer.to(self._device, copy=True) for buffer in buffers])
            for _ in range(2)
        )
        if first.fingerprint() != second.fingerprint():
            raise CaptureError("two calls with the same input did different work")
        if self._device.type == "cuda":
            return CudaReplay(self._function, buffers, first, self._device)
        if first.select("convolution_backward"):
            # Python's overhead is nothing beside this work, which ONNX Runtime has no kernel for.
            return Replay(self._function, buffers, self._device)
        replay = OnnxReplay(self._function, buffers, first)
        replay.check()
        return replay


def _run(
    replay: Replay,
    inputs: Sequence[NDArray[Any]],
    arrays: Sequence[NDArray[Any]],
    rows: int | None,
) -> list[NDArray[Any]]:
    for buffer, array in zip(inputs, arrays, strict=True):
        buffer[...] = array
    if rows is None:
        return [result.copy() for result in replay.run()]
    return [result[:rows].copy() for result in replay.run()]
