"""What crosses a channel. Packets are plain tuples that start with their kind.

A message on the wire is ``bytes``, a ``bytearray`` that holds a pickled scalar, a barrier or a
frozen value. Its ``len`` is its size.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Packet: TypeAlias = tuple[Any, ...]

# From the writer.
BUNDLE = 0  # how many messages came before, the messages, their bytes
PROBE = 1  # (report your position when you get here)
END = 2

# From the reader.
CONSUMED = 3  # messages, bytes
ENDED = 4


class Window(NamedTuple):
    """How much a writer may have sent that its reader has not read.

    Attributes:
        messages: The most messages.
        bytes: The most bytes. A single message that is larger passes once all before it are read.
    """

    messages: int = 8192
    bytes: int = 8 << 20


@dataclass(frozen=True)
class Barrier:
    """A mark in the stream, which a reader gives once every open channel has reached it.

    Attributes:
        number: What the writers called it.
    """

    number: int

    def __len__(self) -> int:
        return 0
