"""One-way, ordered streams of messages, in which a writer never gets far ahead of its reader."""

from rollick.streaming.channels._channel import Channel, ChannelBrokenError
from rollick.streaming.channels._events import Event, EventKind, EventQueue
from rollick.streaming.channels._memory import MemoryTransport
from rollick.streaming.channels._packets import Barrier, Window
from rollick.streaming.channels._reader import DataReader
from rollick.streaming.channels._transport import RuntimeTransport, Transport
from rollick.streaming.channels._writer import ChannelStatistics, DataWriter

__all__ = [
    "Barrier",
    "Channel",
    "ChannelBrokenError",
    "ChannelStatistics",
    "DataReader",
    "DataWriter",
    "Event",
    "EventKind",
    "EventQueue",
    "MemoryTransport",
    "RuntimeTransport",
    "Transport",
    "Window",
]
