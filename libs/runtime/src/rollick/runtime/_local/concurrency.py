"""Actors that run several calls at once, on threads or on an event loop."""

import inspect
import threading
from abc import ABC, abstractmethod
from typing import Any, Protocol

from rollick.runtime._options import STREAMING
from rollick.runtime._signatures import is_async

_IS_RUNTIME_FRAME = True  # Left out of remote tracebacks.


class _Executor(Protocol):
    def run(self, call: Any) -> None: ...
    def invoke(self, call: Any) -> Any: ...
    def report(self, call: Any, result: Any) -> None: ...
    def report_item(self, call: Any, position: int, item: Any) -> None: ...
    def report_failure(self, call: Any, error: BaseException) -> None: ...


class Runner(ABC):
    """Starts an actor's calls without waiting for them."""

    def __init__(self, executor: _Executor) -> None:
        self._executor = executor
        self._calls: dict[int, Any] = {}

    def construct(self, call: Any) -> Any:
        """Return the actor's instance."""
        return self._executor.invoke(call)

    @abstractmethod
    def start(self, call: Any) -> None:
        """Run a call when there is room."""

    def cancel(self, task_id: int) -> Any:
        """Keep a call from starting, if it has not, and return it if it is not over."""
        if call := self._calls.get(task_id):
            call.is_cancelled = True
        return call


def make_runner(executor: _Executor, cls: type, concurrency: int) -> Runner | None:
    """Return what runs the calls of this class, or ``None`` if the main thread does."""
    if is_async(cls):
        return _AsyncRunner(executor, concurrency)
    return _ThreadRunner(executor, concurrency) if concurrency > 1 else None


class _ThreadRunner(Runner):
    def __init__(self, executor: _Executor, concurrency: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        super().__init__(executor)
        self._threads = ThreadPoolExecutor(concurrency)

    def start(self, call: Any) -> None:
        self._calls[call.run[1]] = call
        self._threads.submit(self._run, call)

    def _run(self, call: Any) -> None:
        self._executor.run(call)
        task_id = call.run[1]
        if self._calls.get(task_id) is call:  # A retry may have taken its place.
            del self._calls[task_id]


class _AsyncRunner(Runner):
    def __init__(self, executor: _Executor, concurrency: int) -> None:
        import asyncio

        super().__init__(executor)
        self._loop, self._room = asyncio.new_event_loop(), asyncio.Semaphore(concurrency)
        self._started: dict[int, asyncio.Task[None]] = {}
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def construct(self, call: Any) -> Any:
        import asyncio

        async def build() -> Any:
            return self._executor.invoke(call)

        return asyncio.run_coroutine_threadsafe(build(), self._loop).result()

    def start(self, call: Any) -> None:
        self._calls[call.run[1]] = call
        self._loop.call_soon_threadsafe(self._begin, call)

    def cancel(self, task_id: int) -> Any:
        call = super().cancel(task_id)
        self._loop.call_soon_threadsafe(self._interrupt, task_id)
        return call

    def _begin(self, call: Any) -> None:
        self._started[call.run[1]] = self._loop.create_task(self._run(call))

    def _interrupt(self, task_id: int) -> None:
        # A task that is cancelled before its first step would never report.
        if task_id in self._started and self._calls[task_id].is_in_user_code:
            self._started[task_id].cancel()

    async def _run(self, call: Any) -> None:
        executor, outcome = self._executor, None
        try:
            call.is_in_user_code = True
            if call.is_cancelled:
                raise KeyboardInterrupt
            async with self._room:
                outcome = await self._complete(call, executor.invoke(call))
        except BaseException as error:
            self._forget(call)
            executor.report_failure(call, error)
            return
        self._forget(call)
        try:
            executor.report(call, outcome)
        except Exception as error:
            executor.report_failure(call, error)

    async def _complete(self, call: Any, result: Any) -> Any:
        if call.run[5] != STREAMING:
            return await result if inspect.iscoroutine(result) else result
        if inspect.isasyncgen(result):
            position = 0
            async for item in result:
                self._executor.report_item(call, position, item)
                position += 1
        else:
            for position, item in enumerate(result):
                self._executor.report_item(call, position, item)
        return None

    def _forget(self, call: Any) -> None:
        del self._calls[call.run[1]], self._started[call.run[1]]
