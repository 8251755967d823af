"""The switchboard on gRPC's completion queue, at a third of the threaded one's cost.

That layer of grpcio is private. So it is tried out first, and losing it would cost only speed.
"""

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from rollick.envs._imports import import_extra
from rollick.envs.unity._messages import METHOD, SERVICE
from rollick.envs.unity._ports import find_addresses
from rollick.envs.unity._switchboard import (
    FAREWELL,
    OPTIONS,
    Line,
    Switchboard,
    ThreadedSwitchboard,
)

_log = logging.getLogger(__name__)
_PATH = f"/{SERVICE}/{METHOD}".encode()
_PATIENCE_SECONDS = 5


def new_switchboard() -> Switchboard:
    """Return the fastest kind that works with the grpcio that is installed."""
    return DirectSwitchboard() if _direct_works() else ThreadedSwitchboard()


@functools.cache
def _direct_works() -> bool:
    grpc = import_extra("grpc", "unity")
    (address,), _ = find_addresses("127.0.0.1", 0)
    try:
        board = DirectSwitchboard()
        line: Any = board.listen([address])
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            call = channel.unary_unary(_PATH.decode()).future(b"trial", _PATIENCE_SECONDS)
            request = board.receive(_PATIENCE_SECONDS)
            line.answer(b"answer")
            works: bool = request == (line, b"trial") and call.result() == b"answer"
        line.close()
    except Exception as error:
        _log.info("Using gRPC's slower, public server with grpcio %s: %r", grpc.__version__, error)
        return False
    return works


class DirectSwitchboard(Switchboard):
    """Does the servers' work in the thread that calls :meth:`receive`. Tags are callbacks."""

    def __init__(self) -> None:
        self.core: Any = import_extra("grpc._cython.cygrpc", "unity")
        self.queue = self.core.CompletionQueue()
        self.requests = deque[tuple[Line, bytes]]()
        self._events = deque[Any]()

    def listen(self, addresses: Sequence[str]) -> Line | None:
        line = _DirectLine(self)
        return line if line.start(addresses) else None

    def receive(self, timeout: float) -> tuple[Line, bytes] | None:
        self.work_until(self.requests.__len__, timeout)
        return self.requests.popleft() if self.requests else None

    def work_until(self, is_done: Callable[[], object], timeout: float) -> None:
        """Handle events, for at most ``timeout`` seconds."""
        deadline = (time.time() + timeout,)
        while not is_done():
            if not self._events:
                # Stored before Python can raise a Ctrl-C that came during the wait.
                self._events.extend(map(self.queue.poll, deadline))
            event = self._events.popleft()
            if event.tag is None:
                return
            event.tag(event)


class _DirectLine(Line):
    def __init__(self, board: DirectSwitchboard) -> None:
        self._board, self._core = board, board.core
        options = tuple((key.encode(), value) for key, value in OPTIONS)
        self._server = self._core.Server(options, False)
        self._server.register_completion_queue(board.queue)
        self._call: Any = None
        self._is_closing = self._is_down = False

    def start(self, addresses: Sequence[str]) -> bool:
        is_bound = all(self._server.add_http2_port(one.encode()) for one in addresses)
        self._server.start()
        if is_bound:
            self._accept()
        else:
            self.close()
        return is_bound

    def answer(self, response: bytes) -> None:
        call, self._call = self._call, None
        self._finish(call, self._core.StatusCode.ok, self._core.SendMessageOperation(response, 0))

    def close(self) -> None:
        self._is_closing = True
        if self._call is not None:
            self.answer(FAREWELL)
        self._server.shutdown(self._board.queue, self._on_down)
        # Gently at first, so that the farewell arrives and the client logs no error.
        self._board.work_until(lambda: self._is_down, 0.5)
        if not self._is_down:
            self._server.cancel_all_calls()
            self._board.work_until(lambda: self._is_down, _PATIENCE_SECONDS)
        if self._is_down:
            self._server.destroy()

    def _accept(self) -> None:
        self._server.request_call(self._board.queue, self._board.queue, self._on_call)

    def _finish(self, call: Any, status: int, *message: Any) -> None:
        core = self._core
        operations = (
            core.SendInitialMetadataOperation(None, 0),
            *message,
            core.SendStatusFromServerOperation(None, status, b"", 0),
            core.ReceiveCloseOnServerOperation(0),
        )
        call.start_server_batch(operations, _ignore)

    def _on_call(self, event: Any) -> None:
        if not event.success or self._is_closing:
            return
        if event.call_details.method == _PATH:
            on_request = functools.partial(self._on_request, event.call)
            event.call.start_server_batch((self._core.ReceiveMessageOperation(0),), on_request)
        else:
            self._finish(event.call, self._core.StatusCode.unimplemented)
        self._accept()

    def _on_request(self, call: Any, event: Any) -> None:
        request = event.batch_operations[0].message()
        if request is not None and not self._is_closing:
            self._call = call
            self._board.requests.append((self, request))

    def _on_down(self, _: object) -> None:
        self._is_down = True


def _ignore(_: object) -> None:
    """An answer that fails to arrive shows as a player that is lost."""
