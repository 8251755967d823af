"""What carries a channel's packets."""

from collections.abc import Callable
from typing import Any, Protocol

from rollick.runtime import pipes


class Transport(Protocol):
    """Pipes that keep order, with the functions of :mod:`rollick.runtime.pipes`."""

    def pipe(self) -> tuple[Any, Any]:
        """Return two ends, each with an ``open`` method that gives a connection."""

    def freeze(self, value: Any) -> pipes.Frozen:
        """Return a snapshot of a value."""

    def wait_until(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait for a condition that an arrival will bring about."""


class RuntimeTransport:
    """The runtime's pipes, which join any two of its processes, on either back end."""

    def pipe(self) -> tuple[pipes.PipeEnd, pipes.PipeEnd]:
        """Return the ends of a new pipe."""
        return pipes.pipe()

    def freeze(self, value: Any) -> pipes.Frozen:
        """Return a snapshot of a value, with its large arrays in shared memory."""
        return pipes.freeze(value)

    def wait_until(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait for a condition that an arrival will bring about."""
        return pipes.wait_until(condition, timeout)

    def __eq__(self, other: object) -> bool:
        return type(other) is RuntimeTransport

    def __hash__(self) -> int:
        return 0
