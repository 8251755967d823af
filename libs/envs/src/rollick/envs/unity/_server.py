"""The gRPC server that one player calls."""

import errno
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

from rollick.envs._imports import import_extra
from rollick.envs.unity._errors import UnityLaunchException, UnityWorkerInUseException
from rollick.envs.unity._messages import CLOSING, METHOD, SERVICE, UnityMessage

FAREWELL: bytes = UnityMessage(header={"status": CLOSING}).SerializeToString()

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # Otherwise two programs could listen on one port, and share its player's calls.
    ("grpc.so_reuseport", 0),
]
_BUSY = (errno.EADDRINUSE, errno.EACCES)


class Server:
    """Passes on each of a player's calls, and holds it open until :meth:`answer`.

    Args:
        host: The address to listen on. ``None`` is loopback, under IPv4 and IPv6.
        port: The port, or 0 for any that is free.
        on_call: Given each request, on another thread.
    """

    def __init__(self, host: str | None, port: int, on_call: Callable[[bytes], None]) -> None:
        grpc = import_extra("grpc", "unity")
        self._on_call, self._answers = on_call, SimpleQueue[bytes]()
        self._worker = _Worker()
        addresses, self.port = _find_addresses(host, port)
        handlers = {METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        service = grpc.method_handlers_generic_handler(SERVICE, handlers)
        self._server = grpc.server(self._worker, [service], options=_OPTIONS)
        try:
            for address in addresses:
                self._server.add_insecure_port(address)
        except RuntimeError:
            # gRPC lets go of the addresses that it did get only if it has been started.
            self._server.start()
            self._server.stop(0).wait()
            raise _in_use(self.port) from None
        self._worker.start()
        self._server.start()

    def answer(self, response: bytes) -> None:
        """Answer the open call, or else the next."""
        self._answers.put(response)

    def close(self) -> None:
        """Tell a player that is waiting to quit, and free the port."""
        self.answer(FAREWELL)
        self._server.stop(0.5).wait()
        self._worker.calls.put(None)

    def _exchange(self, request: bytes, _: object) -> bytes:
        self._on_call(request)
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


def _find_addresses(host: str | None, port: int) -> tuple[list[str], int]:
    """Try the port first, since gRPC would not say why it cannot listen."""
    if not 0 <= port <= 65535:
        raise UnityLaunchException(f"There is no port {port}. Choose another base_port.")
    addresses, chosen = [], port
    with ExitStack() as held:
        # Unity dials `localhost`, which may mean either.
        for one in [host] if host else ["127.0.0.1", "::1"]:
            family = socket.AF_INET6 if ":" in one else socket.AF_INET
            try:
                trial = held.enter_context(socket.create_server((one, chosen), family=family))
            except OSError as error:
                if error.errno in _BUSY and chosen:
                    if port:
                        raise _in_use(port) from None
                    return _find_addresses(host, port)
                if addresses:
                    break  # This machine has no IPv6.
                raise UnityLaunchException(f"Cannot listen on {one}: {error.strerror}.") from None
            chosen = trial.getsockname()[1]
            addresses.append(f"[{one}]:{chosen}" if ":" in one else f"{one}:{chosen}")
    return addresses, chosen


def _in_use(port: int) -> UnityWorkerInUseException:
    return UnityWorkerInUseException(
        f"Port {port} is in use. Close the environment or trainer that holds it, or choose "
        "another base_port or worker_id."
    )
