"""The writer's events, and the queue that orders them."""

from collections import deque
from enum import Enum
from typing import NamedTuple


class EventKind(Enum):
    """Why a channel needs attention.

    Attributes:
        USER: Messages have been written.
        FLOW: A channel that was blocked has been given credit.
        IDLE: A channel can send no more messages, and has to tell or ask its reader something.
    """

    USER = 0
    FLOW = 1
    IDLE = 2


class Event(NamedTuple):
    """Something for a writer to do.

    Attributes:
        kind: What has happened.
        channel: The index of the channel.
    """

    kind: EventKind
    channel: int


class EventQueue:
    """Two first-in, first-out lanes, the urgent one served first.

    An event that is queued already is not queued twice, so the length stays within three for each
    channel. It has no lock: its owner's protects it.

    Example:
        >>> queue = EventQueue()
        >>> queue.push(Event(EventKind.USER, 0))
        >>> queue.push(Event(EventKind.FLOW, 1), urgent=True)
        >>> queue.pop().channel
        1
    """

    def __init__(self) -> None:
        self._urgent, self._normal = deque[Event](), deque[Event]()
        self._queued: set[Event] = set()
        self._is_frozen = False

    def push(self, event: Event, *, urgent: bool = False) -> None:
        """Add an event, or move it to the urgent lane."""
        if event not in self._queued:
            self._queued.add(event)
            (self._urgent if urgent else self._normal).append(event)
        elif urgent and event in self._normal:
            self._normal.remove(event)
            self._urgent.append(event)

    def pop(self) -> Event | None:
        """Take the next event. There is none while the queue is empty or frozen."""
        if self._is_frozen or not self._queued:
            return None
        event = (self._urgent or self._normal).popleft()
        self._queued.remove(event)
        return event

    def freeze(self) -> None:
        """Hold every event back, without losing any."""
        self._is_frozen = True

    def unfreeze(self) -> None:
        """Let events out again."""
        self._is_frozen = False

    def __len__(self) -> int:
        return len(self._queued)
