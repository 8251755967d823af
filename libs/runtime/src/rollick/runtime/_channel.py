"""Requests and replies between a parent and one child."""

import socket
from typing import Any

from rollick.runtime._link import Link
from rollick.runtime._platform import READABLE, WRITABLE, make_poller, poll


class Channel:
    """Sends and receives pickled values over a socket, with a few microseconds of delay.

    Args:
        connection: An end of the socket that :func:`start_python` makes.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._link, self._arrived = Link(connection), list[Any]()
        self._readable, self._writable = make_poller(), make_poller()
        self._readable.register(connection.fileno(), READABLE)
        self._writable.register(connection.fileno(), WRITABLE)

    def send(self, value: Any) -> None:
        """Send a value. If the other end has gone, :meth:`receive` will say so."""
        self._link.queued.append(value)
        while not self._link.flush():
            poll(self._writable, None, spin=False)

    def receive(self) -> Any:
        """Wait for the next value.

        Raises:
            EOFError: If the other end has gone.
        """
        while not self._arrived:
            poll(self._readable, None, spin=True)
            self._arrived += self._link.read() or ()
        return self._arrived.pop(0)

    def close(self) -> None:
        """Close this end."""
        self._link.connection.close()
