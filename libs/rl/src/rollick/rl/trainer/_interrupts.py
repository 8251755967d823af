"""Ctrl-C and SIGTERM, held back until a checkpoint is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(BaseException):
    """Abandons work that can be redone. Not an ``Exception``, so that envs do not swallow it."""


class Interrupts:
    """While entered, notes a stop signal. On exit, hands it to whoever handled it before.

    Attributes:
        received: The signal, once one has come.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._may_raise = False
        self._previous: dict[int, Any] = {}

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let a signal raise :class:`Interrupted` at once, even inside a hung env."""
        self._may_raise = True
        try:
            if self.received is not None:
                raise Interrupted
            yield
        finally:
            self._may_raise = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None is a handler that we could not restore.
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received is not None:
            signal.raise_signal(self.received)

    def _handle(self, number: int, _: object) -> None:
        self.received = number
        if self._may_raise:
            self._may_raise = False
            raise Interrupted
