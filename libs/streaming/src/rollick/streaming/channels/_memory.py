"""A transport inside one process, whose deliveries a test can hold back and interleave."""

import pickle
import random
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import cloudpickle

from rollick.runtime.pipes import Connection, Frozen

_CLOSING = object()


class MemoryTransport:
    """Carries packets between threads of this process, with no runtime.

    Args:
        seed: If given, a packet arrives only through :meth:`deliver` or while someone waits, and
            which pipe moves next is drawn from this seed. Order within a pipe is kept.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._rng = None if seed is None else random.Random(seed)
        self._ends: list[_End] = []
        self._changed = threading.Condition()

    def pipe(self) -> tuple[Any, Any]:
        """Return the ends of a new pipe."""
        first, second = _End(self._post), _End(self._post)
        first.peer, second.peer = second, first
        if self._rng is not None:
            self._ends += first, second
        return first, second

    def freeze(self, value: Any) -> Frozen:
        """Return a pickle of a value."""
        return _Pickled(cloudpickle.dumps(value))

    def wait_until(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait for a condition that an arrival will bring about."""

        def holds() -> object:
            while not condition() and self.deliver():
                pass
            return condition()

        with self._changed:
            return bool(self._changed.wait_for(holds, timeout))

    def deliver(self) -> bool:
        """Let one packet that was held back arrive, and tell whether there was one."""
        with self._changed:
            busy = [end for end in self._ends if end.on_the_way]
            if busy and self._rng is not None:
                self._rng.choice(busy).arrive()
                self._changed.notify_all()
            return bool(busy)

    def _post(self, receiver: "_End", packet: Any) -> None:
        with self._changed:
            receiver.on_the_way.append(packet)
            if self._rng is None:
                receiver.arrive()
            self._changed.notify_all()


class _Pickled(Frozen):
    def __init__(self, data: bytes) -> None:
        self._data = data

    def thaw(self) -> Any:
        return pickle.loads(self._data)

    def __len__(self) -> int:
        return len(self._data)


class _End(Connection):
    peer: "_End"

    def __init__(self, post: Callable[["_End", Any], None]) -> None:
        self.on_the_way, self._inbox = deque[Any](), deque[Any]()
        self._post, self._peer_is_gone = post, False
        self._on_arrival: Callable[[], object] = lambda: None

    def open(self, on_arrival: Callable[[], object]) -> Connection:
        self._on_arrival = on_arrival
        if self.is_ready():
            on_arrival()
        return self

    def arrive(self) -> None:
        if (packet := self.on_the_way.popleft()) is _CLOSING:
            self._peer_is_gone = True
        else:
            self._inbox.append(packet)
        self._on_arrival()

    def send(self, message: Any) -> None:
        self._post(self.peer, message)

    def is_ready(self) -> bool:
        return bool(self._inbox) or self._peer_is_gone

    def receive(self) -> list[Any]:
        if self._peer_is_gone and not self._inbox:
            raise EOFError
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def close(self) -> None:
        self._post(self.peer, _CLOSING)
