"""Where records end up."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._operators import Function, Operator


class Sink(ABC):
    """Takes records out of a job. Subclass it for your own.

    Each parallel part gets a shallow copy, so set up buffers and connections in :meth:`open`.
    After a failure, the records since the last checkpoint come again. To show each exactly once,
    keep them out of sight until :meth:`commit`.
    """

    def open(self, part: int, state: Any) -> None:  # noqa: B027 (optional to override)
        """Get ready, with what :meth:`prepare` returned for the last checkpoint, or ``None``."""

    @abstractmethod
    def write(self, records: list[Any]) -> None:
        """Take some records."""

    def prepare(self) -> Any:  # noqa: B027
        """Make what has been written durable, and return what a checkpoint should hold for it."""

    def commit(self, state: Any) -> None:  # noqa: B027
        """Publish what :meth:`prepare` set aside, now that its checkpoint is safe.

        It is called on the original object, in the process that runs the job, and may be repeated.
        """


class SinkOperator(Operator):
    """Runs a sink."""

    def __init__(self, sink: Sink, part: int) -> None:
        super().__init__()
        self._sink, self._part = sink, part

    def process(self, batch: Any) -> None:
        """Write a batch."""
        if isinstance(self._sink, _RecordSink):
            self.over(batch, self._sink.write)
        else:
            self.over([batch], lambda each: self._sink.write(next(each)))

    def snapshot(self) -> Any:
        """Have the sink prepare."""
        return self._sink.prepare()

    def restore(self, state: Any) -> None:
        """Open the sink."""
        self._sink.open(self._part, state)


class _RecordSink(Sink):
    """A sink that goes through its records in order, so that a failure can name one."""

    @abstractmethod
    def write(self, records: Any) -> None:
        """Take an iterator of records."""


class FunctionSink(_RecordSink):
    """Calls a function with each record."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def write(self, records: Any) -> None:
        """Call the function."""
        for record in records:
            self._function(record)


class Collector(Sink):
    """Keeps its records as its state, from which the job's last checkpoint gives them."""

    def open(self, part: int, state: Any) -> None:
        """Take back the records so far."""
        self._records: list[Any] = state or []

    def write(self, records: list[Any]) -> None:
        """Keep the records."""
        self._records += records

    def prepare(self) -> Any:
        """Return the records so far."""
        return self._records


class TextSink(_RecordSink):
    """Writes lines to hidden files, and renames each when its checkpoint is safe."""

    def __init__(self, folder: Path, to_line: Callable[[Any], str]) -> None:
        self._folder, self._to_line = folder, to_line
        self._file: BinaryIO | None = None
        self._part = self._number = 0

    def open(self, part: int, state: Any) -> None:
        """Clear away what a failed attempt wrote after the last checkpoint."""
        self._part, self._number = part, state[1] if state else 0
        self._folder.mkdir(parents=True, exist_ok=True)
        if state is None and any(self._folder.glob("part-*.txt")):
            raise JobError(
                f"{self._folder} holds the output of another job. Choose another folder."
            )
        for stale in self._folder.glob(f".part-{part:03}-*.pending"):
            stale.unlink()

    def write(self, records: Any) -> None:
        """Append a line for each record."""
        data = b"".join([self._to_line(record).encode() + b"\n" for record in records])
        if self._file is None:
            self._file = self._paths(self._part, self._number)[0].open("wb")
        self._file.write(data)

    def prepare(self) -> Any:
        """Seal the current file. The state is the part, and how many files it has sealed."""
        if self._file is not None:
            with self._file as file:
                file.flush()
                os.fsync(file.fileno())
            self._file, self._number = None, self._number + 1
        return self._part, self._number

    def commit(self, state: Any) -> None:
        """Give the last sealed file its real name. Earlier checkpoints did so for the others."""
        pending, final = self._paths(state[0], state[1] - 1)
        if pending.exists():
            pending.replace(final)

    def _paths(self, part: int, number: int) -> tuple[Path, Path]:
        name = f"part-{part:03}-{number:08}"
        return self._folder / f".{name}.pending", self._folder / f"{name}.txt"
