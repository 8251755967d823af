"""A dataflow that is running."""

import logging
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rollick.streaming.dataflow._attempt import Attempt, DistributedAttempt, WorkerDiedError
from rollick.streaming.dataflow._checkpoints import Checkpoints
from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._plan import Plan

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OperatorStatistics:
    """One operator, summed over its instances, since the job last started or restarted.

    Attributes:
        records_in: Records that it has taken.
        records_out: Records that it has given.
        rate: Records a second since the last reading: those taken, or for a source those given.
        backpressure: The share of that time, from 0 to 1, for which its chain waited for room.
    """

    records_in: int
    records_out: int
    rate: float
    backpressure: float


class Job:
    """A run of a dataflow, as :meth:`StreamingContext.submit` gives it.

    Attributes:
        restarts: How many times it has gone back to a checkpoint because a process died.
    """

    def __init__(self, plan: Plan, folder: Path | None, interval: float, max_restarts: int) -> None:
        self.restarts = 0
        self._plan, self._folder, self._max_restarts = plan, folder, max_restarts
        self._interval = interval if folder else None
        self._attempt: Attempt | None = None
        self._outcome: Future[None] = Future()
        self._is_cancelled = False
        self._reading: tuple[float, dict[str, list[float]]] = time.monotonic(), {}

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the job to finish.

        Raises:
            JobError: If it has failed or been cancelled.
            TimeoutError: After ``timeout`` seconds. The job goes on.
        """
        self._outcome.result(timeout)

    def cancel(self) -> None:
        """Stop the job and wait until it has stopped. Its last checkpoint is kept."""
        self._is_cancelled = True
        if self._attempt is not None:
            self._attempt.cancel()
        self._outcome.exception()

    def statistics(self) -> dict[str, OperatorStatistics]:
        """Return each operator's counts, rate and backpressure, by its name."""
        totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
        for (index, _), counters in (self._attempt.counters() if self._attempt else {}).items():
            stage = self._plan.stages[index]
            for step, (taken, given, blocked) in zip(stage.steps, counters, strict=True):
                new = taken, given, blocked / stage.parallelism
                totals[step.name] = [a + b for a, b in zip(totals[step.name], new, strict=True)]
        (then, before), self._reading = self._reading, (time.monotonic(), totals)
        seconds, found = max(self._reading[0] - then, 1e-9), {}
        for name, total in totals.items():
            gains = [max(a - b, 0) for a, b in zip(total, before.get(name, [0] * 3), strict=True)]
            rate, waiting = gains[0 if total[0] else 1] / seconds, min(gains[2] / seconds, 1)
            found[name] = OperatorStatistics(int(total[0]), int(total[1]), rate, waiting)
        return found

    def _start(self) -> None:
        def run() -> None:
            try:
                self._run()
            except BaseException as error:
                self._outcome.set_exception(error)
            else:
                self._outcome.set_result(None)

        threading.Thread(target=run, name="rollick-job", daemon=True).start()

    def _run(self) -> Checkpoints:
        """Run in this thread, and return the final checkpoint."""
        with ExitStack() as stack:
            if self._folder is not None:
                _lock(self._folder, stack)
            checkpoints = Checkpoints(self._plan, self._folder)
            is_alone = [stage.parallelism for stage in self._plan.stages] == [1]
            failures, kind = 0, Attempt if is_alone else DistributedAttempt
            while not checkpoints.is_final:
                self._attempt, before = (
                    kind(self._plan, checkpoints, self._interval),
                    checkpoints.number,
                )
                if self._is_cancelled:
                    raise JobError("The job was cancelled.")
                try:
                    self._attempt.run()
                except WorkerDiedError:
                    failures = failures + 1 if checkpoints.number == before else 1
                    self._note_death(failures)
                    checkpoints.restart()
            checkpoints.discard()
            return checkpoints

    def _note_death(self, failures: int) -> None:
        if self._is_cancelled:
            raise JobError("The job was cancelled.") from None
        if failures > self._max_restarts:
            raise JobError(f"A process died {failures} times with no checkpoint between.") from None
        self.restarts += 1
        _log.warning("A process of the job has died. Going back to the last checkpoint.")


def _lock(folder: Path, stack: ExitStack) -> None:
    from filelock import FileLock, Timeout  # It is slow to import, and workers never need it.

    folder.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise JobError(f"Another job is using {folder}.") from None
