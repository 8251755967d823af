"""Pipes on Ray. Messages lie in Ray's store, and one small actor passes their refs on."""

import asyncio
import contextlib
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count
from typing import Any

import ray

from rollick.runtime._refs import Connection, Frozen
from rollick.runtime._signatures import pickled_size
from rollick.runtime.exceptions import ObjectLostError

# Notified at every arrival in this process.
arrivals = threading.Condition()


class _Inbox:
    def __init__(self) -> None:
        self.messages: dict[int, Any] = {}
        self.taken, self.is_open, self.sender_died = 0, False, False
        self.changed = asyncio.Event()
        self.watcher: asyncio.Task[None] | None = None


@ray.remote(num_cpus=0, max_concurrency=100_000)
class _Switchboard:
    """An end is a pipe's name and a side. Calls start in any order, so messages are numbered."""

    def __init__(self) -> None:
        self._inboxes: dict[tuple[str, bool], _Inbox] = defaultdict(_Inbox)
        self._closed: dict[tuple[str, bool], asyncio.Event] = defaultdict(asyncio.Event)

    async def open(self, end: tuple[str, bool], lifeline: list[Any]) -> bool:
        inbox = self._inboxes[end]
        if inbox.is_open:
            return False
        inbox.is_open, inbox.watcher = True, asyncio.create_task(self._watch(end, lifeline[0]))
        return True

    async def until_closed(self, end: tuple[str, bool]) -> None:
        await self._closed[end].wait()

    async def put(self, sender: tuple[str, bool], number: int, parcel: list[Any] | None) -> None:
        """Queue a message for the other end. ``None`` closes the sender's."""
        receiver = sender[0], not sender[1]
        if not self._closed[receiver].is_set():
            self._inboxes[receiver].messages[number] = parcel
            self._inboxes[receiver].changed.set()
        if parcel is None:
            self._close(sender)

    async def take(self, end: tuple[str, bool]) -> list[Any]:
        inbox, parcels = self._inboxes[end], []
        while inbox.taken not in inbox.messages:
            if inbox.sender_died or self._closed[end].is_set():
                return [None]
            inbox.changed.clear()
            await inbox.changed.wait()
        while inbox.taken in inbox.messages:
            parcels.append(inbox.messages.pop(inbox.taken))
            inbox.taken += 1
        return parcels

    async def _watch(self, end: tuple[str, bool], lifeline: Any) -> None:
        """The opener owns this ref, so waiting for it fails if the opener dies."""
        try:
            await lifeline
        except ray.exceptions.RayError:
            self._close(end)
            other = self._inboxes[end[0], not end[1]]
            other.sender_died = True
            other.changed.set()

    def _close(self, end: tuple[str, bool]) -> None:
        self._closed[end].set()
        self._inboxes[end].messages.clear()
        self._inboxes[end].changed.set()


class RayPipes:
    """Makes pipes that go through this process's switchboard, and last as long as it does."""

    def __init__(self) -> None:
        self._board: Any = None

    def make(self) -> tuple[Any, Any]:
        """Return the tokens of a new pipe's ends."""
        if self._board is None:
            # On this node, so that losing another does not take every pipe with it.
            here = ray.get_runtime_context().get_node_id()
            strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                here, soft=False
            )
            self._board = _Switchboard.options(scheduling_strategy=strategy).remote()  # type: ignore[attr-defined]
        name = os.urandom(8).hex()
        return (self._board, (name, False)), (self._board, (name, True))


class RayFrozen(Frozen):
    """A value in Ray's store."""

    __slots__ = ("_ref", "_size")

    def __init__(self, value: Any) -> None:
        self._size, self._ref = pickled_size(value), ray.put(value)

    def thaw(self) -> Any:
        """Return the value."""
        try:
            return ray.get(self._ref)
        except ray.exceptions.ObjectLostError as error:
            raise ObjectLostError(str(error)) from None

    def __len__(self) -> int:
        return self._size


class RayConnection(Connection):
    """An open end, with a thread that waits on the switchboard."""

    def __init__(self, token: Any, on_arrival: Callable[[], object]) -> None:
        self._board, self._end = token
        self._lifeline = self._board.until_closed.remote(self._end)
        if not ray.get(self._board.open.remote(self._end, [self._lifeline])):
            raise ValueError("This end of the pipe has been opened before.")
        self._numbers, self._inbox = count(), deque[Any]()
        self._is_closed = self._peer_is_gone = False
        threading.Thread(target=self._listen, args=(on_arrival,), daemon=True).start()

    def send(self, message: Any) -> None:
        """Send a value, as a ref so that the switchboard never unpickles it."""
        parcel = [ray.put(message)]
        self._board.put.remote(self._end, next(self._numbers), parcel)

    def is_ready(self) -> bool:
        """Tell whether there is anything to receive."""
        return bool(self._inbox) or self._peer_is_gone

    def receive(self) -> list[Any]:
        """Return what has arrived."""
        if self._peer_is_gone and not self._inbox:
            raise EOFError
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def close(self) -> None:
        """Close this end. The wait is for Ray, which drops the calls of a process that exits."""
        if not self._is_closed and ray.is_initialized():
            self._is_closed = True
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._board.put.remote(self._end, next(self._numbers), None))

    def _listen(self, on_arrival: Callable[[], object]) -> None:
        while not self._peer_is_gone:
            try:
                parcels = ray.get(self._board.take.remote(self._end))
                for parcel in parcels:
                    if parcel is not None:
                        self._inbox.append(ray.get(parcel[0]))
                self._peer_is_gone = parcels[-1] is None
            except (ray.exceptions.RayError, SystemExit):
                self._peer_is_gone = True
            on_arrival()
            with arrivals:
                arrivals.notify_all()
