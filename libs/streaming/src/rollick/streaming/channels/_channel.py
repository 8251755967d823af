"""A channel's description, and the connections of a reader or writer."""

import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from rollick.runtime.exceptions import RayError
from rollick.runtime.pipes import Connection
from rollick.streaming.channels._packets import Packet, Window
from rollick.streaming.channels._transport import RuntimeTransport, Transport


class ChannelBrokenError(ConnectionError):
    """The other end of a channel has died, or has left without the closing handshake.

    Args:
        channel: The channel's index at this end.
    """

    def __init__(self, channel: int) -> None:
        super().__init__(channel)
        self.channel = channel

    def __str__(self) -> str:
        return f"The other end of channel {self.channel} has died or left."


class Channel:
    """A stream from one writer to one reader. Make it anywhere, and pass it to both.

    Args:
        window: How far the writer may get ahead. Its buffer holds as much again.
        transport: What carries it. By default, the runtime.
    """

    def __init__(self, window: Window | None = None, transport: Transport | None = None) -> None:
        self.window = window or Window()
        if not isinstance(self.window, Window) or min(self.window) < 1:
            raise ValueError(f"{window!r} is not a Window of at least one message and one byte.")
        self.transport = transport or RuntimeTransport()
        self._ends = self.transport.pipe()


class Connections:
    """The open ends of one reader or writer.

    Attributes:
        arrived: The index of a channel for each arrival that has not been collected.
        is_watched: Whether a thread is waiting for arrivals, so that the bell need not ring.
    """

    def __init__(self, owner: object, side: int, bell: SimpleQueue[bool] | None = None) -> None:
        self.is_watched = False
        self.arrived: deque[int] = deque()
        self.transport: Transport = RuntimeTransport()
        self._side, self._bell = side, bell
        # A reader or writer that is dropped, as by an exception, must not leave its peer waiting.
        weakref.finalize(owner, _abandoned(os.getpid()).put, self).atexit = False
        self._open: list[Connection | None] = []

    def add(self, channel: Channel) -> int:
        """Open an end of a channel, and return its index."""
        index = len(self._open)
        if index and channel.transport != self.transport:
            raise ValueError("The channels of one reader or writer must share a transport.")

        def note() -> None:
            self.arrived.append(index)
            if self._bell is not None and not self.is_watched:
                self._bell.put(True)

        self.transport = channel.transport
        self._open.append(channel._ends[self._side].open(note))
        return index

    def collect(self) -> Iterator[tuple[int, Packet | None]]:
        """Yield what has arrived, with its channel. ``None`` means that the other end has gone."""
        while self.arrived:
            index = self.arrived.popleft()
            if (connection := self._open[index]) is None:
                continue
            try:
                while connection.is_ready():
                    yield from ((index, packet) for packet in connection.receive())
            except EOFError:
                self.close(index)
                yield index, None

    def send(self, index: int, packet: Any) -> None:
        """Send a packet, unless the channel is closed."""
        if (connection := self._open[index]) is not None:
            connection.send(packet)

    def close(self, *indices: int) -> None:
        """Close some ends, or all."""
        for index in indices or range(len(self._open)):
            connection, self._open[index] = self._open[index], None
            if connection is not None:
                connection.close()
        if self._bell is not None and not indices:
            self._bell.put(False)


@functools.cache
def _abandoned(_process: int) -> SimpleQueue[Connections]:
    """Return the queue of a thread that closes connections, which a finalizer cannot safely do."""
    queue: SimpleQueue[Connections] = SimpleQueue()

    def close_each() -> None:
        while True:
            with suppress(RayError):
                queue.get().close()

    threading.Thread(target=close_each, name="rollick-closer", daemon=True).start()
    return queue
