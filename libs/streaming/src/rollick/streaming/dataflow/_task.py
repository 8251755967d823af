"""One instance of a stage: its operators, its channels and its checkpoints."""

import copy
import math
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollick.streaming.channels import Barrier, Channel, ChannelBrokenError, DataReader, DataWriter
from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._operators import Keyed, Operator
from rollick.streaming.dataflow._plan import Stage
from rollick.streaming.dataflow._routing import Exit, Watermark
from rollick.streaming.dataflow._sinks import Sink, SinkOperator
from rollick.streaming.dataflow._sources import Source
from rollick.streaming.dataflow._state import dump_state

_SECONDS_PER_BATCH = 0.01
_MOST_RECORDS = 4096


class Saved(NamedTuple):
    """A task's part of a checkpoint: for each step, its pickled state.

    With no ``number``, the task has finished, and this is its part of every later checkpoint.
    """

    number: int | None
    states: list[bytes]


@dataclass
class Assignment:
    """All that a task needs.

    Attributes:
        outputs: For each of the stage's edges, a channel to each instance that it leads to.
        interval: Seconds between a source's barriers, or ``None`` for no checkpoints.
    """

    stage: Stage
    part: int
    inputs: list[Channel]
    outputs: list[list[Channel]]
    saved: Saved | None
    next_barrier: int
    interval: float | None


class _Position(Operator):
    """Stands for a source. Its state is the source's position, and the records read beyond it."""

    position: Any = None

    def snapshot(self) -> Any:
        return self.position

    def restore(self, state: Any) -> None:
        self.position = state


class _Pace:
    """Sizes batches to take some milliseconds each, wherever the work on them is done.

    Few slow records must still be shared among instances, and leave room for barriers between them.
    """

    def __init__(self, channels: int) -> None:
        self.size = 1
        # Only once the channels are full does an emit wait for, and so measure, later stages.
        self._period = 4 + 32 * channels
        self._count, self._seconds = 0, 0.0
        self._size_before, self._seconds_before = 1, 0.0

    def emit(self, head: Operator, records: list[Any]) -> None:
        began = time.monotonic()
        head.emit(records)
        self._count += bool(records)
        self._seconds += time.monotonic() - began
        if self._count == self._period:
            self._resize(max(self._seconds / self._count, 1e-9))
            self._count, self._seconds = 0, 0.0

    def _resize(self, seconds: float) -> None:
        size, growth = self.size, self.size / self._size_before
        fitting = size * _SECONDS_PER_BATCH / seconds
        # On a cluster even one record may take too long, and only larger batches help. That shows
        # as a time that hardly follows the size, so the size must keep moving.
        if growth == 1:
            fitting = max(fitting, 2)
        elif math.log(seconds / self._seconds_before, growth) < 0.5:
            fitting = 4 * size
        self._size_before, self._seconds_before = size, seconds
        self.size = max(1, size // 4, int(min(fitting, 4 * size, _MOST_RECORDS)))


class Task:
    """Opens its channels when it is made, and then runs once.

    Args:
        assignment: What to run.
        report: Takes its part of each checkpoint.
    """

    def __init__(self, assignment: Assignment, report: Callable[[Saved], None]) -> None:
        self.is_cancelled = False
        self._assignment, self._report = assignment, report
        stage = assignment.stage
        self._reader, self._writer = DataReader(assignment.inputs), DataWriter()
        self._operators = [self._make(step.work, step.name) for step in stage.steps]
        for step, operator in zip(stage.steps, self._operators, strict=True):
            if step.parent is not None:
                self._operators[step.parent].outputs.append(operator)
        self._exits = []
        for edge, channels in zip(stage.edges, assignment.outputs, strict=True):
            indices = [self._writer.add(channel) for channel in channels]
            sender = self._operators[edge.step]
            self._exits.append(
                Exit(f"Sending from {sender.name}", edge.route, self._writer, indices)
            )
            sender.outputs.append(self._exits[-1])

    def run(self) -> None:
        """Process the whole input, and end the outputs.

        Raises:
            JobError: If a user's code fails.
            ChannelBrokenError: If a neighbour has gone.
        """
        saved, head = self._assignment.saved, self._assignment.stage.steps[0].work
        with self._reader, self._writer:
            if saved and saved.number is None:
                list(self._reader)  # Those that feed it have finished too, and only say so.
                return
            for index, operator in enumerate(self._operators):
                self._guarded(
                    operator, operator.restore, saved and pickle.loads(saved.states[index])
                )
            if isinstance(head, Source):
                self._read_source(head)
            else:
                self._read_channels()
            for operator in self._operators:
                operator.finish()
            self._report(self._save(None))

    def counters(self) -> list[tuple[int, int, float]]:
        """Return each step's records in and out, and the seconds that its chain has waited."""
        channels = (channel for one in self._exits for channel in one.channels)
        blocked = sum(self._writer.statistics(channel).blocked_seconds for channel in channels)
        return [(one.records_in, one.records_out, blocked) for one in self._operators]

    def _make(self, work: Any, name: str) -> Operator:
        if isinstance(work, Source):
            operator: Operator = _Position()
        else:
            is_sink = isinstance(work, Sink)
            operator = SinkOperator(copy.copy(work), self._assignment.part) if is_sink else work()
        operator.name = name
        return operator

    def _read_source(self, source: Source) -> None:
        assignment, head = self._assignment, self._operators[0]
        assert isinstance(head, _Position)
        position, skip = head.position or (None, 0)
        batches = self._guarded(
            head, lambda: iter(source.read(assignment.part, assignment.stage.parallelism, position))
        )
        number, interval = assignment.next_barrier, assignment.interval or math.inf
        due = time.monotonic() + interval
        pace = _Pace(sum(len(one.channels) for one in self._exits))
        while (batch := self._guarded(head, _next_batch, batches)) is not None:
            records, after = batch
            start = min(skip, len(records))
            skip -= start
            while True:
                piece = records[start : start + pace.size]
                start += len(piece)
                pace.emit(head, piece)
                head.position = (position, start) if start < len(records) else (after, skip)
                if self.is_cancelled:
                    raise JobError("The job was cancelled.")
                if time.monotonic() >= due:
                    self._checkpoint(number)
                    number, due = number + 1, time.monotonic() + interval
                if start == len(records):
                    break
            position = after

    def _read_channels(self) -> None:
        head, reader = self._operators[0], self._reader
        watermarks = dict.fromkeys(range(len(self._assignment.inputs)), -math.inf)
        for message in reader:
            if type(message) is Barrier:
                self._checkpoint(message.number)
            elif type(message) is Watermark:
                watermarks[reader.channel] = message.time
                watermarks |= dict.fromkeys(reader.ended, math.inf)
                head.advance(min(watermarks.values()))
            else:
                head.records_in += len(message.records if type(message) is Keyed else message)
                head.process(message)

    def _checkpoint(self, number: int) -> None:
        saved = self._save(number)
        self._writer.write_barrier(number)
        self._report(saved)

    def _save(self, number: int | None) -> Saved:
        def pickled(operator: Operator) -> bytes:
            return dump_state(operator.snapshot())

        return Saved(number, [self._guarded(one, pickled, one) for one in self._operators])

    @staticmethod
    def _guarded(operator: Operator, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except (JobError, ChannelBrokenError):
            raise
        except Exception as error:
            raise JobError(f"{operator.name} failed: {type(error).__name__}: {error}") from error


def _next_batch(batches: Any) -> tuple[list[Any], Any] | None:
    for records, position in batches:
        return list(records), position
    return None
