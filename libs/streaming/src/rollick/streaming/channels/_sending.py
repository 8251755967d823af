"""The writer's side of flow control, as a state machine without I/O."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from rollick.streaming.channels._events import Event, EventKind, EventQueue
from rollick.streaming.channels._packets import BUNDLE, CONSUMED, END, PROBE, Packet, Window

# Small enough to travel inline, and to let other channels have their turn.
_BUNDLE_BYTES = 64 << 10


class Lane:
    """One channel, as its writer sees it. Positions are pairs of a message count and a byte count.

    Attributes:
        buffer: Messages that have not been sent. Anyone may append, and then tell the state.
        sent: How far the writer has sent.
        consumed: How far the reader had read when the writer last looked.
        reported: How far the reader has said that it has read.
        wants_receipt: Whether to ask the reader to report once it has read everything.
    """

    def __init__(self, window: Window) -> None:
        self.window = window
        self.buffer: list[Any] = []
        self.sent = self.consumed = self.reported = (0, 0)
        self.probed = self.bundles = 0
        self.is_blocked = self.wants_receipt = False
        self.is_closing = self.end_is_sent = self.has_ended = False

    def next_bundle(self) -> tuple[int, int]:
        """Return the size of the largest bundle that the cached position allows."""
        messages, size = self.sent[0] - self.consumed[0], self.sent[1] - self.consumed[1]
        room = self.window.bytes - size
        sizes = list(map(len, self.buffer[: self.window.messages - messages]))
        if (total := sum(sizes)) <= min(room, _BUNDLE_BYTES):
            return len(sizes), total
        totals = list(accumulate(sizes))
        count = bisect_right(totals, min(room, _BUNDLE_BYTES))
        if not count and totals and (totals[0] <= room or not messages):
            count = 1
        return count, totals[count - 1] if count else 0


class Sending:
    """Any number of lanes and one event queue. Methods take news, and :meth:`run` gives packets."""

    def __init__(self) -> None:
        self.lanes: list[Lane] = []
        self.events = EventQueue()

    def wrote(self, channel: int) -> None:
        """Note that a lane's buffer has grown."""
        if not self.lanes[channel].is_blocked:
            self.events.push(Event(EventKind.USER, channel))

    def ask_for_receipt(self, channel: int) -> None:
        """Have the reader report once it has read all that has been written."""
        self.lanes[channel].wants_receipt = True
        self.wrote(channel)

    def close(self, channel: int) -> None:
        """End a lane, after its buffer."""
        self.lanes[channel].is_closing = True
        self.wrote(channel)

    def receive(self, channel: int, packet: Packet) -> None:
        """Note what a reader has said."""
        lane = self.lanes[channel]
        if packet[0] != CONSUMED:
            lane.has_ended, lane.reported = True, lane.sent
        elif packet[1] > lane.reported[0]:
            lane.reported = packet[1:]
            if lane.is_blocked:
                lane.is_blocked = False
                # With a whole window in the buffer, the user is waiting.
                is_full = len(lane.buffer) >= lane.window.messages
                self.events.push(Event(EventKind.FLOW, channel), urgent=is_full)

    def run(self) -> Iterator[tuple[int, Packet]]:
        """Handle the queued events, yielding each packet to send with its channel."""
        while (event := self.events.pop()) is not None:
            handle = self._on_idle if event.kind is EventKind.IDLE else self._on_data
            if (packet := handle(event.channel)) is not None:
                yield event.channel, packet

    def _on_data(self, channel: int) -> Packet | None:
        """Send one bundle: all that has piled up and fits, however little that is."""
        lane, packet = self.lanes[channel], None
        if lane.buffer:
            count, size = lane.next_bundle()
            if count < len(lane.buffer) and lane.consumed != lane.reported:
                lane.consumed = lane.reported  # The window is spent, as far as the lane knew.
                count, size = lane.next_bundle()
            lane.is_blocked = not count
            if count:
                packet = BUNDLE, lane.sent[0], lane.buffer[:count], size
                del lane.buffer[:count]
                lane.sent, lane.bundles = (
                    (lane.sent[0] + count, lane.sent[1] + size),
                    lane.bundles + 1,
                )
        if lane.buffer and not lane.is_blocked:
            self.events.push(Event(EventKind.USER, channel))
        elif lane.is_blocked or lane.wants_receipt or lane.is_closing:
            self.events.push(Event(EventKind.IDLE, channel), urgent=True)
        return packet

    def _on_idle(self, channel: int) -> Packet | None:
        lane = self.lanes[channel]
        if lane.end_is_sent:
            return None
        if lane.is_closing and not lane.buffer:
            lane.end_is_sent = True
            return (END,)
        lane.wants_receipt = lane.wants_receipt and bool(lane.buffer)
        # A reader reports by itself only every half window, which may never come.
        if lane.sent[0] > max(lane.probed, lane.reported[0]):
            lane.probed = lane.sent[0]
            return (PROBE,)
        return None
