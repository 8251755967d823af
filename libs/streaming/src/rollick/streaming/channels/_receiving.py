"""The reader's side of flow control, and barrier alignment, as a state machine without I/O."""

from collections import deque
from typing import Any

from rollick.streaming.channels._packets import (
    BUNDLE,
    CONSUMED,
    END,
    ENDED,
    Barrier,
    Packet,
    Window,
)

# Put in a channel's queue when its writer is gone, behind all that the writer sent.
_BROKEN = -1


class _Input:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.packets: deque[Packet] = deque()
        self.received = 0
        self.consumed = self.reported = (0, 0)
        self.barrier: Barrier | None = None
        self.is_open = True


class Receiving:
    """Takes packets from any number of channels, and gives runs of messages in turn.

    Attributes:
        outbox: Packets to send, each with its channel.
        ended: Channels that have ended, in order.
        broken: Channels whose writer has gone without an ending, once all that it sent is taken.
    """

    def __init__(self) -> None:
        self.outbox: list[tuple[int, Packet]] = []
        self.ended: list[int] = []
        self.broken: list[int] = []
        self._inputs: list[_Input] = []
        # The channels that have packets and are not waiting at a barrier.
        self._ready: deque[int] = deque()
        self._open = self._waiting = 0

    @property
    def has_ended(self) -> bool:
        """Whether no channel is open."""
        return not self._open

    def add(self, window: Window) -> None:
        """Take on another channel."""
        self._inputs.append(_Input(window))
        self._open += 1

    def receive(self, channel: int, packet: Packet) -> None:
        """Queue a packet from a writer. A bundle that comes a second time is dropped."""
        source = self._inputs[channel]
        if packet[0] == BUNDLE:
            if packet[1] < source.received:
                return
            if packet[1] > source.received:
                packet = (_BROKEN,)
            else:
                source.received += len(packet[2])
        if source.is_open:
            if not source.packets and source.barrier is None:
                self._ready.append(channel)
            source.packets.append(packet)

    def writer_gone(self, channel: int) -> None:
        """Note that nothing more will come on a channel."""
        self.receive(channel, (_BROKEN,))

    def abandon(self, channel: int) -> None:
        """Drop whatever a channel still holds, and count it as closed."""
        if self._inputs[channel].is_open:
            self._finish(channel, False)
            self.broken.remove(channel)
            self._ready = deque(one for one in self._ready if one != channel)

    def take(self) -> tuple[int, list[Any], int] | Barrier | None:
        """Return the next channel with some of its messages and their bytes, or an aligned barrier.

        Call :meth:`consumed` once the messages have been read. ``None`` means that there is nothing
        yet, or that a channel has just ended or broken.
        """
        while self._ready and self._waiting < self._open:
            channel = self._ready.popleft()
            source = self._inputs[channel]
            packet, run = source.packets.popleft(), None
            if packet[0] == BUNDLE:
                run = self._split(channel, packet)
            elif packet[0] in (END, _BROKEN):
                self._finish(channel, packet[0] == END)
                return None
            else:
                self._report(channel)
            if source.packets and source.barrier is None:
                self._ready.append(channel)
            if run is not None:
                return run
        return self._release() if self._waiting and self._waiting == self._open else None

    def consumed(self, channel: int, count: int, size: int) -> None:
        """Note that messages have been read, and give credit every half window."""
        source = self._inputs[channel]
        source.consumed = messages, total = source.consumed[0] + count, source.consumed[1] + size
        window, reported = source.window, source.reported
        if (
            2 * (messages - reported[0]) >= window.messages
            or 2 * (total - reported[1]) >= window.bytes
        ):
            self._report(channel)

    def _split(self, channel: int, bundle: Packet) -> tuple[int, list[Any], int] | None:
        """Return a bundle's messages up to its first barrier, or stop at one that heads it."""
        _, _, messages, size = bundle
        source = self._inputs[channel]
        if Barrier not in set(map(type, messages)):
            return channel, messages, size
        cut = max([type(one) for one in messages].index(Barrier), 1)
        head, head_size = messages[:cut], sum(map(len, messages[:cut]))
        if rest := messages[cut:]:
            source.packets.appendleft((BUNDLE, 0, rest, size - head_size))
        if type(head[0]) is not Barrier:
            return channel, head, head_size
        source.barrier = head[0]
        self._waiting += 1
        self.consumed(channel, 1, 0)
        return None

    def _release(self) -> Barrier:
        """Give the lowest barrier at which channels wait, and let those channels go on."""
        barrier = min(
            (one.barrier for one in self._inputs if one.barrier is not None),
            key=lambda one: one.number,
        )
        for channel, source in enumerate(self._inputs):
            if source.barrier == barrier:
                source.barrier = None
                self._waiting -= 1
                if source.packets:
                    self._ready.append(channel)
        return barrier

    def _finish(self, channel: int, is_clean: bool) -> None:
        source = self._inputs[channel]
        source.is_open = False
        source.packets.clear()
        self._open -= 1
        (self.ended if is_clean else self.broken).append(channel)
        if is_clean:
            self.outbox.append((channel, (ENDED,)))

    def _report(self, channel: int) -> None:
        source = self._inputs[channel]
        if source.consumed != source.reported:
            source.reported = source.consumed
            self.outbox.append((channel, (CONSUMED, *source.consumed)))
