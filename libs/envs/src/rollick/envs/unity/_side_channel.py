"""Side channels: messages that travel beside the steps."""

import logging
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from rollick.envs.unity._errors import (
    UnityCommunicationException,
    UnityEnvironmentException,
    UnitySideChannelException,
)

_log = logging.getLogger(__name__)
_FRAME = struct.Struct("<16si")


class IncomingMessage:
    """A message being read. Past its end, each method returns its ``default_value``.

    Args:
        buffer: The message.
        offset: Where to start.
    """

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset

    def read_bool(self, default_value: bool = False) -> bool:
        """Read a flag."""
        return bool(self._read("<?", default_value))

    def read_int32(self, default_value: int = 0) -> int:
        """Read an integer."""
        return self._read("<i", default_value)  # type: ignore[no-any-return]

    def read_float32(self, default_value: float = 0.0) -> float:
        """Read a float."""
        return self._read("<f", default_value)  # type: ignore[no-any-return]

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        """Read a list of floats."""
        if (data := self._read_sized(4)) is None:
            return [] if default_value is None else default_value
        return list(struct.unpack_from(f"<{len(data) // 4}f", data))

    def read_string(self, default_value: str = "") -> str:
        """Read ASCII text."""
        data = self._read_sized(1)
        return default_value if data is None else data.decode("ascii", "replace")

    def get_raw_bytes(self) -> bytearray:
        """Return a copy of the whole message."""
        return bytearray(self.buffer)

    def _read(self, form: str, default: Any) -> Any:
        start, self.offset = self.offset, self.offset + struct.calcsize(form)
        if self.offset > len(self.buffer):
            return default
        return struct.unpack_from(form, self.buffer, start)[0]

    def _read_sized(self, item_size: int) -> bytes | None:
        if (count := self.read_int32(-1)) < 0:
            return None
        start, self.offset = self.offset, self.offset + count * item_size
        return self.buffer[start : self.offset]


class OutgoingMessage:
    """A message being written.

    Attributes:
        buffer: What has been written.
    """

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        """Add a flag."""
        self._write("<?", b)

    def write_int32(self, i: int) -> None:
        """Add an integer."""
        self._write("<i", i)

    def write_float32(self, f: float) -> None:
        """Add a float."""
        self._write("<f", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        """Add a list of floats."""
        self._write(f"<i{len(float_list)}f", len(float_list), *float_list)

    def write_string(self, s: str) -> None:
        """Add text, which must be ASCII."""
        if not s.isascii():
            raise UnitySideChannelException(f"Unity reads only ASCII text, which {s!r} is not.")
        self._write(f"<i{len(s)}s", len(s), s.encode())

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replace the whole message."""
        self.buffer = bytearray(buffer)

    def _write(self, form: str, *values: Any) -> None:
        try:
            self.buffer += struct.pack(form, *values)
        except (struct.error, OverflowError) as error:
            raise UnitySideChannelException(f"Cannot send {values[-1]!r:.80}: {error}.") from None


class SideChannel(ABC):
    """The base of every side channel. What is queued travels with the next step or reset.

    Args:
        channel_id: The id that the channel's C# half has.
    """

    def __init__(self, channel_id: UUID) -> None:
        self._channel_id = channel_id
        self.message_queue: list[bytearray] = []

    @property
    def channel_id(self) -> UUID:
        """The channel's id."""
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Queue a message for Unity."""
        self.message_queue.append(msg.buffer)

    @abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Handle a message from Unity."""


class SideChannelManager:
    """Joins several channels' messages into the bytes of one exchange, and parts them again.

    Args:
        side_channels: Channels with distinct ids.
    """

    def __init__(self, side_channels: Iterable[SideChannel] | None = None) -> None:
        self._channels: dict[bytes, SideChannel] = {}
        self._unknown: set[bytes] = set()
        for channel in side_channels or ():
            if channel.channel_id.bytes_le in self._channels:
                raise UnityEnvironmentException(
                    f"Two side channels have the id {channel.channel_id}. Pass only one."
                )
            self._channels[channel.channel_id.bytes_le] = channel

    def generate_side_channel_messages(self) -> bytes:
        """Empty every channel's queue."""
        frames = []
        for key, channel in self._channels.items():
            if queued := channel.message_queue:
                channel.message_queue = []
                frames += [_FRAME.pack(key, len(one)) + one for one in queued]
        return b"".join(frames)

    def process_side_channel_message(self, data: bytes) -> None:
        """Hand each message to its channel. A channel that is missing is logged, once."""
        for key, message in _frames(data):
            if (channel := self._channels.get(key)) is not None:
                channel.on_message_received(IncomingMessage(message))
            elif key not in self._unknown:
                self._unknown.add(key)
                _log.warning("Ignoring the unknown side channel %s.", UUID(bytes_le=key))


def _frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = 0
    while end < len(data):
        start = end + _FRAME.size
        key, size = _FRAME.unpack_from(data, end) if start <= len(data) else (b"", -1)
        if size < 0 or (end := start + size) > len(data):
            raise UnityCommunicationException(
                "The player sent a side-channel message that is cut off. "
                "Check the C# side channels of its project."
            )
        yield key, data[start:end]
