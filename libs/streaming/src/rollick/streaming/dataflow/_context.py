"""Where a dataflow starts, and what runs it."""

import glob
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rollick.streaming.dataflow._job import Job
from rollick.streaming.dataflow._plan import Node, make_plan
from rollick.streaming.dataflow._sources import Collection, Source, TextFiles
from rollick.streaming.dataflow._stream import Flow, Stream, checked_count


class StreamingContext:
    """Makes streams, and runs them.

    A job that is one chain with one instance runs in the calling process. In any other, each
    instance of each chain is an actor of the runtime.

    Args:
        parallelism: How many instances each source has, and so the steps after it.
        checkpoint_dir: A folder for checkpoints. A job that finds its own there goes on from it,
            and one that finishes removes it. Without one, a restart is from the beginning.
        checkpoint_seconds: The time between checkpoints.
        max_restarts: How many processes may die with no checkpoint between them.

    Example:
        >>> lines = StreamingContext().from_collection(["to be or", "not to be"])
        >>> lines.flat_map(str.split).key_by(lambda word: word).count().collect()
        [('to', 2), ('be', 2), ('or', 1), ('not', 1)]
    """

    def __init__(
        self,
        *,
        parallelism: int = 1,
        checkpoint_dir: str | PathLike[str] | None = None,
        checkpoint_seconds: float = 5.0,
        max_restarts: int = 10,
    ) -> None:
        if not checkpoint_seconds > 0:
            raise ValueError(f"checkpoint_seconds is {checkpoint_seconds}, but should be positive.")
        self._parallelism = checked_count("parallelism", parallelism)
        self._folder = (
            None if checkpoint_dir is None else Path(checkpoint_dir).expanduser().resolve()
        )
        self._interval, self._max_restarts = checkpoint_seconds, max_restarts
        self._sinks: list[Node] = []

    def from_collection(self, items: Iterable[Any]) -> Stream:
        """Start with some items. Any but a list, tuple or range is read into a list first."""
        listed = items if isinstance(items, list | tuple | range) else list(items)
        return Stream(Flow(self, Node("from_collection", Collection(listed))))

    def read_text(self, *paths: str | PathLike[str]) -> Stream:
        """Start with the lines of UTF-8 files, given as files, folders or glob patterns.

        A folder means every file below it that is not hidden.

        Raises:
            FileNotFoundError: If a path names no file.
        """
        files = [file for path in paths for file in _files_at(Path(path).expanduser())]
        return Stream(Flow(self, Node("read_text", TextFiles(files))))

    def source(self, source: Source) -> Stream:
        """Start with your own :class:`Source`."""
        if not isinstance(source, Source):
            raise TypeError(f"source takes a Source, not {type(source).__name__}.")
        return Stream(Flow(self, Node(f"source({type(source).__name__})", source)))

    def run(self) -> None:
        """Run everything that leads to a sink, until its input ends.

        Raises:
            JobError: If a function fails. It names the operator and the record.
        """
        self._job(self._sinks)._run()

    def submit(self) -> Job:
        """Start what :meth:`run` would run, and return at once."""
        job = self._job(self._sinks)
        job._start()
        return job

    def _job(self, sinks: Sequence[Node]) -> Job:
        if not sinks:
            raise ValueError("There is nothing to run: end a stream with sink or write_text.")
        return Job(
            make_plan(sinks, self._parallelism), self._folder, self._interval, self._max_restarts
        )

    def _add_sink(self, sink: Node) -> None:
        if sink.settings and any(sink.settings == other.settings for other in self._sinks):
            raise ValueError(f"Two sinks cannot write to {sink.settings}. Merge them with union.")
        self._sinks.append(sink)

    def _collect(self, collector: Node) -> list[Any]:
        job = self._job([collector])
        parts = job._run().states_of(*job._plan.places[collector])
        return [record for part in parts for record in part]


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        found = [path / one for one in glob.glob("**", root_dir=path, recursive=True)]  # noqa: PTH207
    elif path.exists():
        found = [path]
    else:
        found = [Path(one) for one in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if files := sorted(one.resolve() for one in found if one.is_file()):
        return files
    raise FileNotFoundError(f"There is no file at {path}.")
