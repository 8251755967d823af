"""A channel's description, and the connections of a reader or writer."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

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
        if min(self.window) < 1:
            raise ValueError(f"A window must allow at least one message and one byte: {window}.")
        self.transport = transport or RuntimeTransport()
        self._ends = self.transport.pipe()


class Connections:
    """The open ends of one reader or writer.

    Attributes:
        arrived: The index of a channel for each arrival that has not been collected.
    """

    def __init__(self, side: int, on_arrival: Callable[[int], object] = lambda _: None) -> None:
        self.arrived: deque[int] = deque()
        self.transport: Transport = RuntimeTransport()
        self._side, self._on_arrival = side, on_arrival
        self._open: list[Connection | None] = []

    def add(self, channel: Channel) -> int:
        """Open an end of a channel, and return its index."""
        index = len(self._open)
        if index and channel.transport != self.transport:
            raise ValueError("The channels of one reader or writer must share a transport.")

        def note() -> None:
            self.arrived.append(index)
            self._on_arrival(index)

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
