"""The thin shell that gives the writer's state machine its I/O and its threads."""

import pickle
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self

from rollick.streaming.channels._channel import Channel, ChannelBrokenError, Connections
from rollick.streaming.channels._packets import Barrier, Window
from rollick.streaming.channels._sending import Lane, Sending

# Messages that come further apart than this are each sent by the call that writes them. Closer
# ones are left to the writer's thread, and whatever piles up until it runs goes as one bundle.
_BURST_SECONDS = 30e-6

# The most bytes between two turns of the event loop while the user writes without a pause.
_STRIDE = 64 << 10

_SCALARS = frozenset({type(None), bool, int, float, str})


@dataclass(frozen=True)
class ChannelStatistics:
    """One channel, as its writer sees it.

    Attributes:
        sent: Messages sent so far.
        bundles: How many bundles they went in.
        in_flight: Messages sent that the reader has not reported as read.
        buffered: Messages written and not yet sent.
        blocked_seconds: How long writes have waited for room, the current one included.
    """

    sent: int
    bundles: int
    in_flight: int
    buffered: int
    blocked_seconds: float


class _Outlet(Lane):
    """A lane, with what lets most writes do nothing but append.

    Attributes:
        allowance: Bytes that may be written before the buffer's bounds are looked at again.
        toll: Bytes that each message is charged on top, so that one number keeps both bounds.
        is_asleep: Whether nothing will look at the buffer unless it is told to.
    """

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self.allowance, self.toll = 0, -(-min(window.bytes, _STRIDE) // window.messages)
        self.is_asleep, self.is_broken = True, False
        self.sent_at = self.blocked_seconds = 0.0
        self.blocked_since: float | None = None

    def is_all_read(self) -> bool:
        """Tell whether the reader has reported every message."""
        return not self.buffer and self.reported == self.sent

    def is_over(self) -> bool:
        """Tell whether the channel has ended or broken."""
        return self.has_ended or self.is_broken

    def room(self) -> int:
        """Return a new allowance, which is not positive if the buffer is full."""
        by_bytes = self.window.bytes - sum(map(len, self.buffer))
        return min(by_bytes, (self.window.messages - len(self.buffer)) * self.toll, _STRIDE)


class DataWriter:
    """Writes messages to any number of channels. One thread at a time may use it.

    As a context manager it closes on success, and otherwise aborts, as it does if it is dropped.

    Args:
        channels: The channels, which are then known by their index.

    Example:
        >>> from rollick.streaming.channels import DataReader, MemoryTransport
        >>> channel = Channel(transport=MemoryTransport())
        >>> writer, reader = DataWriter([channel]), DataReader([channel])
        >>> writer.write({"step": 1})
        >>> reader.read()
        {'step': 1}
        >>> writer.abort()
    """

    def __init__(self, channels: Iterable[Channel] = ()) -> None:
        self._state, self._lock = Sending(), threading.Lock()
        self._lanes: list[_Outlet] = []
        self._bell: SimpleQueue[bool] = SimpleQueue()
        self._connections = Connections(self, 0, self._bell)
        self._is_closed = False
        self._failure: Exception | None = None
        for channel in channels:
            self.add(channel)
        arguments = weakref.WeakMethod(self._turn_in_background), self._bell
        threading.Thread(target=_serve, args=arguments, name="rollick-writer", daemon=True).start()

    def add(self, channel: Channel) -> int:
        """Take on another channel, and return its index."""
        with self._lock:
            lane = _Outlet(channel.window)
            self._lanes.append(lane)
            self._state.lanes.append(lane)
            return self._connections.add(channel)

    def write(self, message: Any, channel: int = 0) -> None:
        """Queue a copy of a message, and wait only if that fills the channel's buffer.

        Raises:
            ChannelBrokenError: If the channel's reader has gone.
        """
        lane = self._lanes[channel]
        if (kind := type(message)) in _SCALARS:
            message = bytearray(pickle.dumps(message, 5))
        elif kind is not bytes:
            message = self._connections.transport.freeze(message)
        lane.buffer.append(message)
        lane.allowance -= len(message) + lane.toll
        if lane.is_asleep or lane.allowance <= 0:
            self._attend(channel % len(self._lanes))

    def write_barrier(self, number: int) -> None:
        """Put a barrier into every channel, without waiting. Numbers should rise.

        Raises:
            ChannelBrokenError: If a reader has gone. The others get the barrier all the same.
        """
        for lane in self._lanes:
            lane.buffer.append(Barrier(number))
        self._turn(self._state.wrote)
        for channel in range(len(self._lanes)):
            self._check(channel)

    def has_room(self, channel: int = 0) -> bool:
        """Tell whether a channel's buffer is empty, so that its reader is not holding it back."""
        self._turn()
        self._check(channel)
        return not self._lanes[channel].buffer

    def wait_for_credit(self, channel: int = 0, timeout: float | None = None) -> None:
        """Wait until the buffer is empty, and the window has room for another message.

        Raises:
            TimeoutError: After ``timeout`` seconds.
        """
        lane = self._lanes[channel]

        def has_credit() -> bool:
            in_flight = (sent - read for sent, read in zip(lane.sent, lane.reported, strict=True))
            return not lane.buffer and all(
                n < most for n, most in zip(in_flight, lane.window, strict=True)
            )

        self._wait(channel, has_credit, timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the readers have read everything.

        Raises:
            TimeoutError: After ``timeout`` seconds on any one channel.
        """
        self._turn(self._state.ask_for_receipt)
        for channel, lane in enumerate(self._lanes):
            self._wait(channel, lane.is_all_read, timeout)

    def freeze(self) -> None:
        """Stop sending. Writes go on until a buffer is full, and nothing is lost."""
        with self._lock:
            self._state.events.freeze()

    def unfreeze(self) -> None:
        """Start sending again. Another thread may call this."""
        with self._lock:
            self._state.events.unfreeze()
        self._bell.put(True)

    def statistics(self, channel: int = 0) -> ChannelStatistics:
        """Return a channel's counters. Another thread may call this."""
        lane, now = self._lanes[channel], time.monotonic()
        blocked = lane.blocked_seconds + now - (lane.blocked_since or now)
        sent = lane.sent[0]
        return ChannelStatistics(
            sent, lane.bundles, sent - lane.reported[0], len(lane.buffer), blocked
        )

    def close(self, timeout: float | None = None) -> None:
        """End every channel, and wait until its reader has read to the end.

        Raises:
            ChannelBrokenError: If a reader has gone. The other channels are ended first.
            TimeoutError: After ``timeout`` seconds on any one channel.
        """
        if self._is_closed:
            return
        try:
            self.unfreeze()
            self._turn(self._state.close)
            for channel, lane in enumerate(self._lanes):
                self._wait(channel, lane.is_over, timeout)
            for channel in range(len(self._lanes)):
                self._check(channel)
        finally:
            self.abort()

    def abort(self) -> None:
        """Leave at once. Readers get what was sent, and then an error."""
        with self._lock:
            self._is_closed = True
            for lane in self._lanes:
                lane.is_asleep = True
                lane.buffer.clear()
            self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        (self.close if kind is None else self.abort)()

    def _attend(self, channel: int) -> None:
        """The slow part of a write."""
        lane = self._lanes[channel]
        self._check(channel)
        lane.is_asleep = False
        if lane.allowance > 0 and time.perf_counter() - lane.sent_at < _BURST_SECONDS:
            self._bell.put(True)
            return
        self._turn()
        if (room := lane.room()) <= 0:
            self._wait(channel, lambda: lane.room() > 0, None)
            room = lane.room()
        lane.allowance, lane.sent_at = room, time.perf_counter()

    def _wait(self, channel: int, condition: Callable[[], bool], timeout: float | None) -> None:
        lane, arrived = self._lanes[channel], self._connections.arrived
        self._connections.is_watched, lane.blocked_since = True, (began := time.monotonic())
        try:
            self._turn()
            while not condition():
                self._check(channel)
                left = None if timeout is None else began + timeout - time.monotonic()
                if left is not None and left < 0:
                    raise TimeoutError(f"The reader of channel {channel} has not caught up.")
                self._connections.transport.wait_until(lambda: arrived or condition(), left)
                self._turn()
        finally:
            self._connections.is_watched, lane.blocked_since = False, None
            lane.blocked_seconds += time.monotonic() - began
            if arrived:
                self._bell.put(True)

    def _check(self, channel: int) -> None:
        lane = self._lanes[channel]
        if self._is_closed or lane.is_broken or self._failure:
            lane.buffer.clear()
            if self._is_closed:
                raise ValueError("The writer is closed.")
            raise self._failure or ChannelBrokenError(channel)

    def _turn(self, for_each_channel: Callable[[int], None] | None = None) -> None:
        """Tell the state machine all that has happened, and send what it says."""
        state, connections = self._state, self._connections
        with self._lock:
            for channel, packet in connections.collect():
                lane = self._lanes[channel]
                if packet is not None:
                    state.receive(channel, packet)
                elif not lane.has_ended:
                    lane.is_broken = lane.is_asleep = True
            for channel, lane in enumerate(self._lanes):
                if for_each_channel is not None:
                    for_each_channel(channel)
                # Set before the buffer is looked at, so that a write in between is not missed.
                lane.is_asleep = lane.is_broken or not lane.is_blocked
                if lane.buffer:
                    state.wrote(channel)
            for channel, packet in state.run():
                connections.send(channel, packet)

    def _turn_in_background(self) -> None:
        try:
            self._turn()
        except Exception as error:  # The runtime has stopped, say. The next write tells.
            self._failure = error
            for lane in self._lanes:
                lane.is_asleep = True


def _serve(turn: weakref.WeakMethod[Callable[[], None]], bell: SimpleQueue[bool]) -> None:
    """The writer's thread. It holds the writer only while it works, so that one can be dropped."""
    while bell.get():
        if bell.empty():
            (turn() or bool)()
