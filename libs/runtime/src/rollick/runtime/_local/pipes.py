"""Pipes: the hub's switchboard, and a node's open ends."""

from collections import deque
from collections.abc import Callable
from typing import Any

from rollick.runtime import _backend
from rollick.runtime._link import Message
from rollick.runtime._local import messages
from rollick.runtime._local.handles import Handle
from rollick.runtime._local.ids import HUB, NEXT_RESULT
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.packing import Payload, ids_in, size_of
from rollick.runtime._refs import Connection, Frozen


def _other(end: int) -> int:
    return end ^ NEXT_RESULT


class _End:
    def __init__(self) -> None:
        self.node: int | None = None
        self.backlog: list[tuple[Message, Ids, object]] = []


class Switchboard:
    """The ends that are not closed, and where each is."""

    def __init__(self, node: Node, send: Callable[[int, Message, Ids], None]) -> None:
        self._node, self._send = node, send
        self._ends: dict[int, _End] = {}

    def create(self, end: int) -> None:
        """Register both ends of a pipe."""
        self._ends |= {end: _End(), _other(end): _End()}

    def open(self, end_id: int, node: int) -> None:
        """Bind an end to a node, and pass on what has waited for it."""
        end = self._ends.get(end_id)
        if end is None or end.node is not None:
            raise ValueError("This end of the pipe has been opened before.")
        end.node = node
        while end.backlog:
            message, ids, _handles = end.backlog.pop(0)
            self._send(node, message, ids)

    def forward(self, message: Message, ids: Ids) -> None:
        """Pass on a message, or keep it until its end is opened."""
        if (end := self._ends.get(message[1])) is None:
            return
        if end.node is None:
            end.backlog.append((message, ids, self._node.hold_all(ids)))
        else:
            self._send(end.node, message, ids)

    def close(self, end_id: int) -> None:
        """Forget an end, and tell the other."""
        if self._ends.pop(end_id, None):
            self.forward((messages.PIPED, _other(end_id)), ())

    def node_died(self, node: int) -> None:
        """Close a dead node's ends."""
        for end_id in [end_id for end_id, end in self._ends.items() if end.node == node]:
            self.close(end_id)


class LocalFrozen(Frozen):
    """A payload, with the handles that it needs."""

    __slots__ = ("_handles", "_payload", "_size")

    def __init__(self, payload: Payload, handles: Any, size: int = 0) -> None:
        self._payload, self._handles, self._size = payload, handles, size or size_of(payload)

    def thaw(self) -> Any:
        """Return the value."""
        backend: Any = _backend.active
        return backend.node.unpack(self._payload)

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalFrozen, (self._payload, self._handles, self._size)


class LocalConnection(Connection):
    """An open end. Its inbox holds payloads, which are unpickled by whoever reads them."""

    def __init__(self, ends: "OpenEnds", handle: Handle, on_arrival: Callable[[], object]) -> None:
        self.inbox: deque[tuple[Payload, object]] = deque()
        self.on_arrival, self.peer_is_gone = on_arrival, False
        self._ends, self._handle = ends, handle

    def send(self, message: Any) -> None:
        """Send a value."""
        node = self._ends.node
        payload, _handles = node.pack(message)
        with node.loop:
            node.to_hub((messages.PIPED, _other(self._handle.id), payload), ids_in(payload))

    def is_ready(self) -> bool:
        """Tell whether there is anything to receive."""
        return bool(self.inbox) or self.peer_is_gone

    def receive(self) -> list[Any]:
        """Return what has arrived."""
        if self.peer_is_gone and not self.inbox:
            raise EOFError
        parcels = [self.inbox.popleft() for _ in range(len(self.inbox))]
        return [self._ends.node.unpack(payload) for payload, _ in parcels]

    def close(self) -> None:
        """Close this end."""
        self.inbox.clear()
        self._ends.close(self._handle.id)


class OpenEnds:
    """The ends that one node has made or opened."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._open: dict[int, LocalConnection] = {}
        node.handlers[messages.PIPED] = self._on_piped

    def make(self) -> tuple[Handle, Handle]:
        """Return the tokens of a new pipe's ends."""
        node = self.node
        with node.loop:
            end = node.new_id()
            node.to_hub((messages.NEW_PIPE, end), ())
            node.on_unused[end] = node.on_unused[_other(end)] = self.close
            return node.create(end), node.create(_other(end))

    def open(self, token: Handle, on_arrival: Callable[[], object]) -> LocalConnection:
        """Bind an end to this node."""
        connection = LocalConnection(self, token, on_arrival)
        if self._open.setdefault(token.id, connection) is not connection:
            raise ValueError("This end of the pipe has been opened before.")
        try:
            self.node.ask(HUB, "open_pipe", token.id, self.node.number)
        except BaseException:
            del self._open[token.id]
            raise
        return connection

    def close(self, end: int) -> None:
        """Close an end. Once the runtime has stopped, it is closed already."""
        self._open.pop(end, None)
        if getattr(_backend.active, "node", None) is self.node:
            with self.node.loop:
                self.node.to_hub((messages.CLOSE_PIPE, end), ())

    def _on_piped(self, message: Message, ids: Ids) -> None:
        if (connection := self._open.get(message[1])) is None:
            return
        if len(message) == 2:
            connection.peer_is_gone = True
        else:
            connection.inbox.append((message[2], ids and self.node.hold_all(ids)))
        connection.on_arrival()
