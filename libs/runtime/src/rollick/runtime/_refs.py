"""References to values that may not exist yet."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")


class ObjectRef(Generic[_T]):
    """A task's result, or a value from ``put``, which is kept for as long as a ref to it exists.

    Read it with ``get``, or ``await`` it. As a task's argument it is replaced by its value, and
    inside a container it stays a ref.
    """

    __slots__ = ()

    def hex(self) -> str:
        """Return the object's id."""
        raise NotImplementedError

    def future(self) -> "Future[_T]":
        """Return a future for the value."""
        raise NotImplementedError

    def __await__(self) -> Generator[Any, None, _T]:
        import asyncio

        return asyncio.wrap_future(self.future()).__await__()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"ObjectRef({self.hex()})"


class ObjectRefGenerator:
    """Refs to what a generator task yields, as they come. If it raises, the last ref holds that.

    The task runs ahead of its reader. Items that were never read are freed with this object, which
    cannot be passed to another task.
    """

    def completed(self) -> ObjectRef[None]:
        """Return a ref that is ready once the task has ended."""
        raise NotImplementedError

    def _next(self) -> ObjectRef[Any] | None:
        raise NotImplementedError

    async def _anext(self) -> ObjectRef[Any] | None:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ObjectRef[Any]:
        if (ref := self._next()) is None:
            raise StopIteration
        return ref

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ObjectRef[Any]:
        if (ref := await self._anext()) is None:
            raise StopAsyncIteration
        return ref

    def __reduce__(self) -> Any:
        raise TypeError("An ObjectRefGenerator cannot be pickled. Pass the refs that it yields.")


class Frozen:
    """A value as it was at one moment. Its ``len`` is its size in bytes."""

    __slots__ = ()

    def thaw(self) -> Any:
        """Return the value, with its arrays read-only."""
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError


class Connection:
    """An open end of a pipe."""

    def send(self, message: Any) -> None:
        """Send a value without waiting. If the other end has gone, it is dropped."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Tell whether :meth:`receive` has anything to return or to raise."""
        raise NotImplementedError

    def receive(self) -> list[Any]:
        """Return the messages that have arrived, without waiting.

        Raises:
            EOFError: If there are none, and the other end has closed or its process has died.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Close this end, after what it has sent."""
        raise NotImplementedError
