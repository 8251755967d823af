"""A worker process: it takes calls from the hub, in order, and has an executor run them."""

import gc
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable
from functools import partial

from rollick.runtime import _backend
from rollick.runtime._link import Link, Message
from rollick.runtime._local import messages
from rollick.runtime._local.backend import LocalBackend
from rollick.runtime._local.executor import Call, Executor, ExitActor
from rollick.runtime._local.ids import HUB, owner_of
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.store import Store
from rollick.runtime._platform import interrupt_main_thread


class WorkerBackend(LocalBackend):
    """The back end that a worker's tasks see, and the loop that feeds them to the executor."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._executor = Executor(node)
        self._queue: deque[Call] = deque()
        self._running: Call | None = None
        self._is_retiring = False
        self._waits = 0
        node.handlers |= {
            messages.RUN: self._on_run,
            messages.DEFINE: self._executor.define,
            messages.BECOME_ACTOR: lambda message, _: self._executor.become_actor(*message[1:]),
            messages.ASSIGN: self._on_assign,
            messages.INTERRUPT: self._on_interrupt,
            messages.RECALL: lambda *_: self._return(list(self._queue)),
            messages.RETIRE: lambda *_: setattr(self, "_is_retiring", True),
        }
        signal.signal(signal.SIGINT, self._raise_if_cancelled)

    def serve(self) -> None:
        """Run calls until the hub retires this worker and nothing depends on it."""
        loop, queue, execute = self.node.loop, self._queue, self._executor.execute
        while True:
            if not queue:
                loop.run_until(lambda: queue or self._is_retiring)
            with loop:
                call = self._running = queue.popleft() if queue else None
            if call is not None:
                execute(call)
                call = self._running = None
            elif self._is_retiring:
                break
        if self._executor.actor_id is None:
            gc.collect()
            loop.run_until(self._owns_nothing)
        self._executor.shut_down()

    def exit_actor(self) -> None:
        """End this actor."""
        if self._executor.actor_id is None:
            super().exit_actor()
        raise ExitActor

    def shutdown(self) -> None:
        """Do nothing: the runtime is the driver's to stop."""

    def _block(self, is_done: Callable[[], object], timeout: float | None) -> None:
        if self._executor.actor_id is not None or timeout == 0 or is_done():
            super()._block(is_done, timeout)
            return
        self._count_wait(+1)
        try:
            super()._block(is_done, timeout)
        finally:
            self._count_wait(-1)

    def _count_wait(self, change: int) -> None:
        with self.node.loop:
            self._waits += change
            self.node.to_hub((messages.BLOCKED, self._waits > 0), ())

    def _owns_nothing(self) -> bool:
        owned = (one for one in self.node.ledger.uses if owner_of(one) == self.node.number)
        return self.caller.is_idle and next(owned, None) is None

    def _on_run(self, message: Message, ids: Ids) -> None:
        self._queue.append(Call(message, ids and self.node.hold_all(ids)))

    def _on_assign(self, message: Message, _: Ids) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(message[1])
        self.gpus = [int(name) if name.isdecimal() else name for name in message[1]]

    def _on_interrupt(self, message: Message, _: Ids) -> None:
        _, task_id, recursive = message
        if queued := [call for call in self._queue if call.run[1] == task_id]:
            self._return(queued)
            return
        call = self._executor.cancel(task_id) or self._running
        if call is not None and call.run[1] == task_id:
            call.is_cancelled = True
            for child in list(call.children) if recursive else ():
                self.caller.cancel(child, False, True)
            if self._executor.actor_id is None:
                interrupt_main_thread()

    def _return(self, calls: list[Call]) -> None:
        for call in calls:
            self._queue.remove(call)
        self.node.to_hub((messages.RETURNED, [call.run[1] for call in calls]), ())

    def _raise_if_cancelled(self, *_: object) -> None:
        call = self._running
        if call is not None and call.is_cancelled and call.is_in_user_code:
            call.is_in_user_code = False
            raise KeyboardInterrupt


def main(
    connection: socket.socket, memory: int, disk: int, capacity: int, number: int, session: int
) -> None:
    """Serve the hub at the other end of ``connection``."""
    node = Node(number, session, Store(memory, disk, capacity))
    link = Link(connection, partial(node.receive, HUB, node.handle), partial(os._exit, 1))
    node.to_hub = partial(node.transmit, link, HUB)
    backend = _backend.active = WorkerBackend(node)
    node.loop.add(link)
    node.to_hub((messages.RETURNED, ()), ())
    node.loop.start()
    backend.serve()
    node.loop.run_until(lambda: not link.unsent)
    sys.exit()
