"""gRPC servers, one for each player, whose calls all come out in one thread."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

from rollick.envs._imports import import_extra
from rollick.envs.unity._messages import CLOSING, METHOD, SERVICE, UnityMessage

FAREWELL: bytes = UnityMessage(header={"status": CLOSING}).SerializeToString()
OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Otherwise two programs could listen on one port, and share its player's calls.
    ("grpc.so_reuseport", 0),
)


class Line(ABC):
    """One player's server. A call stays open until it is answered."""

    @abstractmethod
    def answer(self, response: bytes) -> None:
        """Answer the open call."""

    @abstractmethod
    def close(self) -> None:
        """Tell a player that is waiting to quit, and free the port."""


class Switchboard(ABC):
    """Listens for several players at once."""

    @abstractmethod
    def listen(self, addresses: Sequence[str]) -> Line | None:
        """Start a server, or return ``None`` if one of the addresses is taken."""

    @abstractmethod
    def receive(self, timeout: float) -> tuple[Line, bytes] | None:
        """Return the next request and its line, or ``None`` if none comes in time."""


class ThreadedSwitchboard(Switchboard):
    """Built on gRPC's public API, in which each call passes through three threads."""

    def __init__(self) -> None:
        self._requests = SimpleQueue[tuple[Line, bytes]]()

    def listen(self, addresses: Sequence[str]) -> Line | None:
        line = _ThreadedLine(self._requests)
        return line if line.start(addresses) else None

    def receive(self, timeout: float) -> tuple[Line, bytes] | None:
        try:
            return self._requests.get(timeout=timeout)
        except Empty:
            return None


class _ThreadedLine(Line):
    def __init__(self, requests: SimpleQueue[tuple[Line, bytes]]) -> None:
        grpc = import_extra("grpc", "unity")
        self._requests, self._answers = requests, SimpleQueue[bytes]()
        self._worker = _Worker()
        handlers = {METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        service = grpc.method_handlers_generic_handler(SERVICE, handlers)
        self._server = grpc.server(self._worker, [service], options=OPTIONS)

    def start(self, addresses: Sequence[str]) -> bool:
        self._worker.start()
        try:
            for address in addresses:
                self._server.add_insecure_port(address)
        except RuntimeError:
            # A server lets go of the addresses that it did get only if it has been started.
            self._server.start()
            self.close()
            return False
        self._server.start()
        return True

    def answer(self, response: bytes) -> None:
        self._answers.put(response)

    def close(self) -> None:
        self.answer(FAREWELL)
        self._server.stop(0.5).wait()
        self._worker.calls.put(None)

    def _exchange(self, request: bytes, _: object) -> bytes:
        self._requests.put((self, request))
        response = self._answers.get()
        if response is FAREWELL:
            self.answer(FAREWELL)
        return response


class _Worker(threading.Thread):
    """gRPC's executor. Python would wait at exit for a ``ThreadPoolExecutor``'s open call."""

    def __init__(self) -> None:
        super().__init__(name="unity-exchange", daemon=True)
        self.calls = SimpleQueue[tuple[Future[None], Callable[..., None], Any] | None]()

    def submit(self, function: Callable[..., None], *arguments: Any) -> Future[None]:
        future: Future[None] = Future()
        self.calls.put((future, function, arguments))
        return future

    def run(self) -> None:
        for future, function, arguments in iter(self.calls.get, None):
            future.set_result(function(*arguments))
