"""Ctrl-C, held back while the main thread has the runtime's state half changed."""

import signal
import threading
from _signal import getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
from functools import partial
from typing import Any


class InterruptGuard:
    """Wraps whichever SIGINT handler is installed: notebooks put theirs back for each cell.

    Args:
        is_unsafe: Tells whether the calling thread is in the middle of a change.

    Attributes:
        held: The handler call that is waiting for :meth:`deliver`.
    """

    def __init__(self, is_unsafe: Callable[[], bool]) -> None:
        self.held: Callable[[], object] | None = None
        self._is_unsafe = is_unsafe
        self._seen: Any = None

    def install(self) -> None:
        """Wrap the current handler, unless that has been done. It is cheap enough for each call."""
        handler = getsignal(_SIGINT)  # The public one spends a microsecond on enums.
        if handler is not self._seen and _in_main_thread():
            is_ours = type(handler) is partial and handler.func == self._handle
            if callable(handler) and not is_ours:
                signal.signal(signal.SIGINT, handler := partial(self._handle, handler))
            self._seen = handler

    def uninstall(self) -> None:
        """Put the wrapped handler back."""
        handler = getsignal(_SIGINT)
        if type(handler) is partial and handler.func == self._handle and _in_main_thread():
            signal.signal(signal.SIGINT, handler.args[0])

    def deliver(self) -> None:
        """Make the call that was held back, if this is the thread and the moment for it."""
        if (held := self.held) is not None and _in_main_thread() and not self._is_unsafe():
            self.held = None
            held()

    def _handle(self, handler: Callable[..., object], *arguments: Any) -> None:
        self.held = partial(handler, *arguments)
        self.deliver()


_SIGINT = int(signal.SIGINT)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
