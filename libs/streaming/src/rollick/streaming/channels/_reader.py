"""The thin shell that gives the reader's state machine its I/O."""

import pickle
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from rollick.runtime.exceptions import ObjectLostError
from rollick.streaming.channels._channel import Channel, ChannelBrokenError, Connections
from rollick.streaming.channels._packets import Barrier
from rollick.streaming.channels._receiving import Receiving


class DataReader:
    """Reads any number of channels, taking turns among those that have messages.

    One thread at a time may use it. Iterating gives every message up to the end. As a context
    manager, it closes.

    Args:
        channels: The channels, which are then known by their index.

    Attributes:
        channel: The index of the channel that the last message came from.
    """

    def __init__(self, channels: Iterable[Channel] = ()) -> None:
        self.channel = 0
        self._state, self._connections = Receiving(), Connections(self, 1)
        # The messages of the run in hand but its last, which is kept apart with the run's size:
        # handing that one out is what gives the writer credit.
        self._ready: deque[Any] = deque()
        self._last: tuple[Any, int, int] | None = None
        for channel in channels:
            self.add(channel)

    @property
    def ended(self) -> list[int]:
        """The channels that have been read to their end."""
        return self._state.ended

    def add(self, channel: Channel) -> int:
        """Take on another channel, and return its index."""
        index = self._connections.add(channel)
        self._state.add(channel.window)
        return index

    def read(self, timeout: float | None = None) -> Any:
        """Return the next message, or a :class:`Barrier` once every open channel has reached it.

        Arrays are read-only. Large ones are views of shared memory.

        Raises:
            EOFError: Once every channel has ended.
            ChannelBrokenError: Once for each writer that has gone, after its last message. The
                other channels can still be read.
            TimeoutError: After ``timeout`` seconds.
        """
        if self._ready:
            message = self._ready.popleft()
            return message if type(message) is bytes else self._thaw(message)
        if self._last is None:
            run = self._next_run(timeout)
            if isinstance(run, Barrier):
                return run
            self.channel, messages, size = run
            self._last = messages[-1], len(messages), size
            self._ready.extend(messages[:-1])
            return self.read()
        (message, count, size), self._last = self._last, None
        self._state.consumed(self.channel, count, size)
        self._answer()
        return message if type(message) is bytes else self._thaw(message)

    def close(self) -> None:
        """Stop reading. A writer whose channel has not ended gets an error."""
        self._ready.clear()
        self._state, self._last = Receiving(), None
        self._connections.close()

    def __iter__(self) -> Iterator[Any]:
        while True:
            try:
                message = self.read()
            except EOFError:
                return
            yield message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _thaw(self, message: Any) -> Any:
        if type(message) is bytearray:
            return pickle.loads(message)
        try:
            return message.thaw()
        except ObjectLostError as error:
            # On Ray, a message is lost with its writer.
            self._ready.clear()
            self._last = None
            self._state.abandon(self.channel)
            raise ChannelBrokenError(self.channel) from error

    def _next_run(self, timeout: float | None) -> tuple[int, list[Any], int] | Barrier:
        state, connections = self._state, self._connections
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            for channel, packet in connections.collect():
                if packet is None:
                    state.writer_gone(channel)
                else:
                    state.receive(channel, packet)
            finished = len(state.ended)
            run = state.take()
            self._answer()
            if run is not None:
                return run
            if state.broken:
                raise ChannelBrokenError(state.broken.pop())
            if state.has_ended:
                raise EOFError("Every channel has ended.")
            if len(state.ended) == finished:
                left = None if deadline is None else max(deadline - time.monotonic(), 0)
                if not connections.transport.wait_until(connections.arrived.__len__, left):
                    raise TimeoutError(f"No message came within {timeout} s.")

    def _answer(self) -> None:
        outbox = self._state.outbox
        while outbox:
            self._connections.send(*outbox.pop(0))
