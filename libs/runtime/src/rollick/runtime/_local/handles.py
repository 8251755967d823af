"""The refs that the local back end hands out."""

import functools
from typing import TYPE_CHECKING, Any, Protocol

from rollick.runtime import _backend
from rollick.runtime._local.loop import Loop
from rollick.runtime._local.packing import noticed
from rollick.runtime._refs import ObjectRef
from rollick.runtime.exceptions import ObjectLostError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


class Holder(Protocol):
    """What a handle needs of its node."""

    loop: Loop
    session: int
    futures: Any

    def hold(self, object_id: int) -> "Handle":
        """Return a new handle."""

    def when_ready(self, object_id: int, callback: Any) -> None:
        """Call ``callback``, under the lock, once the id has a value."""


class Handle(ObjectRef[Any]):
    """One use of an id, which ends when this object is collected."""

    __slots__ = ("__weakref__", "id", "node")

    def __init__(self, object_id: int, node: Holder) -> None:
        self.id, self.node = object_id, node

    def __del__(self) -> None:
        loop = self.node.loop
        loop.dropped.append(self.id)
        if loop.is_polling:
            loop.wake()

    def __reduce__(self) -> tuple[Any, ...]:
        if noticed.refs is None:
            # Pickled by someone else, so there is no telling when it will be needed.
            _pinned[self.node.session, self.id] = self
        elif self.node is not getattr(_backend.active, "node", None):
            raise ObjectLostError(f"{self} belongs to a runtime that has been shut down.")
        else:
            noticed.refs.append(self)
        return _load, (self.id, self.node.session)

    def __eq__(self, other: object) -> bool:
        return type(other) is Handle and (self.id, self.node) == (other.id, other.node)

    def __hash__(self) -> int:
        return hash(self.id)

    def hex(self) -> str:
        """Return the object's id."""
        return f"{self.id:016x}"

    def future(self) -> "Future[Any]":
        """Return a future for the value."""
        from concurrent.futures import Future

        future: Future[Any] = Future()
        # Unpickling and the future's callbacks are users' code, which must not run under the lock.
        with self.node.loop:
            self.node.futures.add(future)
            self.node.when_ready(self.id, lambda _: _courier().submit(self._fulfil, future))
        return future

    def _fulfil(self, future: "Future[Any]") -> None:
        if not future.done() and future.set_running_or_notify_cancel():
            try:
                future.set_result(_backend.current().get([self], None)[0])
            except Exception as error:
                future.set_exception(error)


_pinned: dict[tuple[int, int], Handle] = {}


def _load(object_id: int, session: int) -> Handle:
    node: Holder | None = getattr(_backend.active, "node", None)
    if node is None or node.session != session:
        raise ObjectLostError("This ref belongs to a runtime that has been shut down.")
    return node.hold(object_id)


@functools.cache
def _courier() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, thread_name_prefix="rollick-futures")
