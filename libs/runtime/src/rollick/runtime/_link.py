"""Messages over a socket that never blocks."""

import pickle
import socket
from collections.abc import Callable
from typing import Any, TypeAlias

Message: TypeAlias = tuple[Any, ...]

_HEADER = 8
_READ_SIZE = 65_536


class Link:
    """One end of a connection. A frame is a length and a pickled list of messages.

    Attributes:
        queued: Messages that have not been framed yet.
        on_message: Called with each message that arrives.
        on_close: Called once the other end has gone, after its last message.
    """

    def __init__(
        self,
        connection: socket.socket,
        on_message: Callable[[Message], None] = lambda _: None,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        connection.setblocking(False)
        self.connection, self.fd = connection, connection.fileno()
        self.on_message, self.on_close = on_message, on_close
        self.queued: list[Message] = []
        self.unsent, self._unread = bytearray(), bytearray()

    def flush(self) -> bool:
        """Write as much as the socket takes, and tell whether that was everything."""
        unsent = self.unsent
        if self.queued:
            frame = pickle.dumps(self.queued, 5)
            self.queued.clear()
            unsent += len(frame).to_bytes(_HEADER) + frame
        try:
            del unsent[: self.connection.send(unsent)]
        except BlockingIOError:
            return False
        except OSError:  # The reading side reports a death, once it has had the last messages.
            unsent.clear()
        return not unsent

    def read(self) -> list[Message] | None:
        """Return the messages that one read completes, or ``None`` if nothing was there to read.

        Raises:
            EOFError: If the other end has gone.
        """
        try:
            data = self.connection.recv(_READ_SIZE)
        except BlockingIOError:
            return None
        except OSError:
            raise EOFError from None
        if not data:
            raise EOFError
        unread = self._unread
        if not unread and int.from_bytes(data[:_HEADER]) == len(data) - _HEADER:
            return pickle.loads(data[_HEADER:])  # type: ignore[no-any-return]
        unread += data
        messages, start = [], _HEADER
        while (end := start + int.from_bytes(unread[start - _HEADER : start])) <= len(unread):
            messages += pickle.loads(unread[start:end])
            start = end + _HEADER
        del unread[: start - _HEADER]
        return messages
