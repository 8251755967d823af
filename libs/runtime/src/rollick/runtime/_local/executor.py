"""Runs users' functions and methods, and reports what came of them."""

import atexit
import gc
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rollick.runtime._link import Message
from rollick.runtime._local import messages
from rollick.runtime._local.calls import CANCELLED, done_with, started_tasks
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.packing import Payload, ids_in, is_error, is_plain, pack_error
from rollick.runtime._options import STREAMING
from rollick.runtime.exceptions import RayTaskError

if TYPE_CHECKING:
    from rollick.runtime._local.concurrency import Runner

_IS_RUNTIME_FRAME = True  # Left out of remote tracebacks.

# A task that takes less than this may have others queued behind it.
_QUICK_SECONDS = 500e-6


class ExitActor(BaseException):
    """Raised by ``exit_actor``."""


class Call:
    """A RUN message, with the handles that keep its arguments in use."""

    __slots__ = ("children", "handles", "is_cancelled", "is_in_user_code", "run")

    def __init__(self, run: Message, handles: object) -> None:
        self.run, self.handles = run, handles
        self.children: list[int] = []
        self.is_cancelled = self.is_in_user_code = False


class Executor:
    """A worker's functions and, if it is an actor, its instance.

    Attributes:
        actor_id: The actor that this worker is, if any.
    """

    def __init__(self, node: Node) -> None:
        self.actor_id: int | None = None
        self._node = node
        self._definitions: dict[int, tuple[Message, object]] = {}
        self._functions: dict[int, Any] = {}
        self._instance: Any = None
        self._concurrency = 1
        self._runner: Runner | None = None

    def define(self, message: Message, ids: Ids) -> None:
        """Keep a pickled function or class. It is loaded by its first call, which can then fail."""
        self._definitions[message[1]] = message, self._node.hold_all(ids)

    def become_actor(self, actor_id: int, concurrency: int) -> None:
        """Take the next call as a constructor."""
        self.actor_id, self._concurrency = actor_id, concurrency

    def execute(self, call: Call) -> None:
        """Run a call, or start it if this is a threaded or async actor."""
        if self._runner is not None:
            self._runner.start(call)
        elif self.actor_id is not None and type(call.run[2]) is int:
            self._construct(call)
        else:
            self.run(call)

    def run(self, call: Call) -> None:
        """Run a call to its end in this thread."""
        began = time.perf_counter()
        try:
            try:
                call.is_in_user_code = True
                if call.is_cancelled:
                    raise KeyboardInterrupt
                result = self.invoke(call)
                if call.run[5] == STREAMING:
                    for position, item in enumerate(result):
                        self.report_item(call, position, item)
                    result = None
            finally:
                call.is_in_user_code = False
            self.report(call, result, time.perf_counter() - began < _QUICK_SECONDS)
        except BaseException as error:
            self.report_failure(call, error)

    def invoke(self, call: Call) -> Any:
        """Unpack a call's arguments and call its target with them."""
        _, _, target, arguments, dependencies, _, _ = call.run
        started_tasks.set(call.children)
        function = (
            getattr(self._instance, target) if type(target) is str else self._function(target)
        )
        if type(arguments) is list and not dependencies:
            return function(*arguments)
        unpack = self._node.unpack
        args, kwargs = (arguments, {}) if type(arguments) is list else unpack(arguments)
        for key, payload in dependencies:
            (args if type(key) is int else kwargs)[key] = unpack(payload)
        return function(*args, **kwargs)

    def report(self, call: Call, result: Any, is_quick: bool = False) -> None:
        """Send what a call returned."""
        returns, verdict = call.run[5], messages.QUICK if is_quick else messages.SLOW
        if returns == 1 and is_plain(result):
            self._send((messages.DONE, call.run[1], (result,), verdict), ())
            return
        results = _split(result, returns) if returns > 1 else [result] if returns else []
        packed = [self._node.pack(one) for one in results]
        payloads = [payload for payload, _ in packed]
        ids = [one for payload in payloads for one in ids_in(payload)]
        self._send((messages.DONE, call.run[1], payloads, verdict), ids)

    def report_item(self, call: Call, position: int, item: Any) -> None:
        """Send something that a generator yielded."""
        payload, _handles = self._node.pack(item)
        self._send((messages.YIELDED, call.run[1], position, payload), ids_in(payload))

    def report_failure(self, call: Call, error: BaseException) -> None:
        """Send what a call raised, or end the process if that is what it asked for."""
        if isinstance(error, ExitActor):
            traceback.clear_frames(error.__traceback__)
            self.shut_down()
            atexit._run_exitfuncs()
            self._die("it called exit_actor")
        if isinstance(error, SystemExit):
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        # A failed dependency is passed on as it is, however long the chain of tasks.
        inherited = next((one for _, one in call.run[4] if is_error(one)), None)
        if call.is_cancelled or inherited:
            self._send(done_with(call.run, CANCELLED if call.is_cancelled else inherited), ())
            return
        done = done_with(call.run, self._packed_error(call, error))
        retriable = call.run[6]
        if retriable and (retriable is True or isinstance(error, pickle.loads(retriable))):
            done = (*done[:3], messages.RETRIABLE)
        self._send(done, ())

    def cancel(self, task_id: int) -> Call | None:
        """Cancel a call that a threaded or async actor has taken on, and return it."""
        return self._runner.cancel(task_id) if self._runner else None

    def shut_down(self) -> None:
        """Let an actor tidy up."""
        with suppress(Exception):
            getattr(self._instance, "__ray_shutdown__", lambda: None)()
        self._instance = None  # Which closes its files.
        gc.collect()

    def _construct(self, call: Call) -> None:
        from rollick.runtime._local.concurrency import make_runner

        try:
            runner = make_runner(self, self._function(call.run[2]), self._concurrency)
            self._instance = runner.construct(call) if runner else self.invoke(call)
        except BaseException as error:
            failure = RayTaskError.from_exception("its constructor", error)
            self._die(str(failure))
        self._runner = runner
        self.report(call, None)

    def _function(self, key: int) -> Any:
        if key not in self._functions:
            (_, _, payload, import_path), _ = self._definitions[key]
            sys.path += [folder for folder in import_path if folder not in sys.path]
            self._functions[key] = self._node.unpack(payload)
        return self._functions[key]

    def _packed_error(self, call: Call, error: BaseException) -> Payload:
        target = call.run[2]
        if type(target) is str:
            name = f"{type(self._instance).__name__}.{target}"
        else:
            name = getattr(self._functions.get(target), "__name__", "Loading the function")
        return pack_error(RayTaskError.from_exception(name, error))

    def _send(self, message: Message, ids: Ids) -> None:
        with self._node.loop:
            self._node.to_hub(message, ids)

    def _die(self, reason: str) -> None:
        self._send((messages.KILL, self.actor_id, True, reason), ())
        threading.Event().wait()


def _split(result: Any, count: int) -> list[Any]:
    parts = list(result) if isinstance(result, Iterator) or hasattr(result, "__len__") else [result]
    if len(parts) != count:
        raise ValueError(f"num_returns is {count}, but the task returned {len(parts)} values.")
    return parts
