"""One try at running a plan from its latest checkpoint: in this process, or in actors."""

import dataclasses
import traceback
from contextlib import suppress
from functools import partial
from typing import Any

import rollick.runtime as rt
from rollick.runtime.exceptions import RayActorError, RayError
from rollick.streaming.channels import Channel, ChannelBrokenError, DataReader, DataWriter, Window
from rollick.streaming.dataflow._checkpoints import Checkpoints, TaskId
from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._plan import Plan
from rollick.streaming.dataflow._sources import Source
from rollick.streaming.dataflow._task import Assignment, Saved, Task

# Each message is a batch. A short window keeps barriers from queueing behind much data.
_WINDOW = Window(messages=8, bytes=4 << 20)


class WorkerDiedError(Exception):
    """An attempt has lost a process. Another may succeed."""


class Attempt:
    """Runs a plan of one task in the calling thread, with no runtime."""

    def __init__(self, plan: Plan, checkpoints: Checkpoints, interval: float | None) -> None:
        self._plan, self._checkpoints, self._interval = plan, checkpoints, interval
        self._task: Task | None = None
        self._is_cancelled = False

    def run(self) -> None:
        """Return once the job has finished."""
        self._task = Task(self._assignment((0, 0)), partial(self._checkpoints.add, (0, 0)))
        self._task.is_cancelled = self._is_cancelled
        self._task.run()

    def counters(self) -> dict[TaskId, list[tuple[int, int, float]]]:
        """Return each task's counters. Another thread may call this."""
        return {(0, 0): self._task.counters()} if self._task else {}

    def cancel(self) -> None:
        """Make :meth:`run` raise soon. Another thread may call this."""
        self._is_cancelled = True
        if self._task:
            self._task.is_cancelled = True

    def _assignment(self, task: TaskId) -> Assignment:
        stage, checkpoints = self._plan.stages[task[0]], self._checkpoints
        head, *rest = stage.steps
        if isinstance(head.work, Source):
            head = dataclasses.replace(head, work=head.work._share(task[1], stage.parallelism))
        stage = dataclasses.replace(stage, steps=[head, *rest])
        saved = checkpoints.latest.get(task)
        return Assignment(stage, task[1], [], [], saved, checkpoints.number + 1, self._interval)


class _Host:
    """The actor around a task. It has a second thread, to answer for its counters."""

    def open(self, assignment: Assignment, reports: Channel) -> None:
        self._reports = DataWriter([reports])
        self._task = Task(assignment, self._reports.write)

    def run(self) -> None:
        with self._reports:
            try:
                self._task.run()
            except ChannelBrokenError:
                pass  # The neighbour's own report, or its death, says why.
            except Exception as error:
                cause = "".join(traceback.format_exception(error.__cause__ or error))
                self._reports.write((str(error), cause))

    def counters(self) -> list[tuple[int, int, float]]:
        return self._task.counters()


_RemoteHost = rt.remote(max_concurrency=2)(_Host)


class DistributedAttempt(Attempt):
    """Runs each task in an actor of its own, joined to its neighbours by channels."""

    def __init__(self, plan: Plan, checkpoints: Checkpoints, interval: float | None) -> None:
        super().__init__(plan, checkpoints, interval)
        self._hosts: dict[TaskId, Any] = {}
        self._last_counters: dict[TaskId, list[tuple[int, int, float]]] = {}

    def run(self) -> None:
        """Return once the job has finished.

        Raises:
            JobError: If a user's code fails.
            WorkerDiedError: If a process does.
        """
        assignments = self._wired()
        tasks, reports = list(assignments), [Channel() for _ in assignments]
        self._hosts = {task: _RemoteHost.remote() for task in tasks}
        try:
            with DataReader(reports) as reader:
                self._start(assignments, reports)
                for report in reader:
                    if not isinstance(report, Saved):
                        error = JobError(report[0])
                        error.add_note(report[1])
                        raise error
                    self._checkpoints.add(tasks[reader.channel], report)
            if not self._checkpoints.is_final:
                raise WorkerDiedError
            self.counters()
        except (ChannelBrokenError, RayActorError) as error:
            raise WorkerDiedError from error
        finally:
            self.cancel()

    def counters(self) -> dict[TaskId, list[tuple[int, int, float]]]:
        """Return each task's counters, as last heard."""
        with suppress(RayError, AttributeError):  # It is starting, or has just died.
            asked = {task: host.counters.remote() for task, host in self._hosts.items()}
            self._last_counters |= dict(
                zip(asked, rt.get([*asked.values()], timeout=5), strict=True)
            )
        return self._last_counters

    def cancel(self) -> None:
        """End the actors."""
        hosts, self._hosts, self._is_cancelled = self._hosts, {}, True
        for host in hosts.values():
            rt.kill(host)

    def _start(self, assignments: dict[TaskId, Assignment], reports: list[Channel]) -> None:
        hosts = list(self._hosts.values())
        if self._is_cancelled:
            raise WorkerDiedError
        try:
            calls = zip(hosts, assignments.values(), reports, strict=True)
            opening = [host.open.remote(*arguments) for host, *arguments in calls]
        except TypeError as error:
            raise JobError(f"A parallel job's functions and data must pickle. {error}") from error
        # A death is seen on a channel only once that is open.
        rt.get(opening)
        for host in hosts:
            host.run.remote()

    def _wired(self) -> dict[TaskId, Assignment]:
        stages = self._plan.stages
        tasks = [
            (index, part) for index, one in enumerate(stages) for part in range(one.parallelism)
        ]
        assignments = {task: self._assignment(task) for task in tasks}
        for (index, part), assignment in assignments.items():
            for edge in stages[index].edges:
                width = stages[edge.target].parallelism
                # Starting at its own number, so that senders do not all favour the same receiver.
                first = part % width if edge.route.kind == "any" else 0
                channels = [Channel(_WINDOW) for _ in range(width)]
                assignment.outputs.append(channels[first:] + channels[:first])
                for receiver, channel in enumerate(channels):
                    assignments[edge.target, receiver].inputs.append(channel)
        return assignments
