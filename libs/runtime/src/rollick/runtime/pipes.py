"""Two-way pipes between any two processes of the runtime. Ray has no such thing, so we add it.

A pipe keeps order and has no limit of its own. For flow control, use :mod:`rollick.streaming`.
"""

from collections.abc import Callable
from typing import Any

from rollick.runtime._backend import current
from rollick.runtime._refs import Connection, Frozen

__all__ = ["Connection", "Frozen", "PipeEnd", "freeze", "pipe", "wait_until"]


class PipeEnd:
    """One end of a pipe. Pass it to the task or actor that will open it.

    If every copy is dropped unopened, it counts as closed.
    """

    def __init__(self, token: Any) -> None:
        self._token = token

    def open(self, on_arrival: Callable[[], object] = lambda: None) -> Connection:
        """Bind the end to this process, which only one process can do.

        Args:
            on_arrival: Called, on any thread, whenever a message or the news of a closing comes.
                It must return at once, and not call the runtime.
        """
        return current().open_pipe(self._token, on_arrival)


def pipe() -> tuple[PipeEnd, PipeEnd]:
    """Return the two ends of a new pipe. What is sent to an end waits until that is opened.

    Example:
        >>> ours, theirs = (end.open() for end in pipe())
        >>> ours.send("hello")
        >>> wait_until(theirs.is_ready), theirs.receive()
        (True, ['hello'])
    """
    first, second = current().make_pipe()
    return PipeEnd(first), PipeEnd(second)


def wait_until(condition: Callable[[], object], timeout: float | None = None) -> bool:
    """Wait for a condition that an arrival on a pipe will bring about, and tell whether it holds.

    The condition must be quick, and not call the runtime.
    """
    return current().wait_for_pipes(condition, timeout)


def freeze(value: Any) -> Frozen:
    """Return a snapshot of a value, whose large arrays then cross pipes without a copy."""
    return current().freeze(value)
