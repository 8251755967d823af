"""Operators. Each works on a whole batch, so that the loops over records run in C."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

from rollick.streaming.channels import ChannelBrokenError
from rollick.streaming.dataflow._errors import JobError, blame

Function: TypeAlias = Callable[..., Any]

_MOST_PARTIAL_COUNTS = 100_000
_BATCH = 4096


class Keyed(NamedTuple):
    """A batch of records, with the key of each."""

    keys: list[Any]
    records: list[Any]


class Operator:
    """One parallel instance of a step. This base class passes everything on.

    Attributes:
        name: What errors and statistics call it.
        outputs: The operators that follow it in this process.
    """

    name = ""

    def __init__(self) -> None:
        self.outputs: list[Operator] = []
        self.records_in = self.records_out = 0

    def process(self, batch: Any) -> None:
        """Take a batch: a list, or a :class:`Keyed` one."""
        self.emit(batch)

    def advance(self, watermark: float) -> None:
        """Learn that no record with an earlier time will come."""
        for output in self.outputs:
            output.advance(watermark)

    def snapshot(self) -> Any:
        """Return the state to save. Operators are asked in order, so one may still emit here."""

    def restore(self, state: Any) -> None:
        """Start from saved state, or from ``None`` on a first run."""

    def finish(self) -> None:
        """Emit what is left, now that the input has ended."""

    def emit(self, batch: Any) -> None:
        """Pass a batch on."""
        if count := len(batch.records if type(batch) is Keyed else batch):
            self.records_out += count
            for output in self.outputs:
                output.records_in += count
                output.process(batch)

    def emit_all(self, records: Iterable[Any]) -> None:
        """Pass on any number of records, in batches."""
        remaining = iter(records)
        while batch := list(islice(remaining, _BATCH)):
            self.emit(batch)

    def over(
        self,
        items: Sequence[Any],
        work: Callable[[Iterator[Any]], Any],
        records: Sequence[Any] = (),
    ) -> Any:
        """Return ``work(iter(items))``. If it raises, name the last item taken, or its record."""
        remaining = iter(items)
        try:
            return work(remaining)
        except (JobError, ChannelBrokenError):
            raise
        except (Exception, SystemExit) as error:
            raise blame(
                self.name, (records or items)[-length_hint(remaining) - 1], error
            ) from error


class _WithFunction(Operator):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function = function

    def _results(self, records: Sequence[Any]) -> list[Any]:
        # Not `map`, which would take a StopIteration from the function for the end of the batch.
        function = self._function
        return self.over(records, lambda each: [function(one) for one in each])  # type: ignore[no-any-return]


class Map(_WithFunction):
    """One record for each."""

    def process(self, batch: Any) -> None:
        """Apply the function to each record."""
        self.emit(self._results(batch))


class FlatMap(_WithFunction):
    """Any number of records for each."""

    def process(self, batch: Any) -> None:
        """Apply the function to each record, and pass on what it gives a batch at a time."""
        function = self._function
        self.over(
            batch, lambda each: self.emit_all(chain.from_iterable(function(one) for one in each))
        )


class Filter(_WithFunction):
    """The records for which a function is true."""

    def process(self, batch: Any) -> None:
        """Keep some records."""
        function = self._function
        self.emit(self.over(batch, lambda each: [one for one in each if function(one)]))


class MapBatches(_WithFunction):
    """Any records for each list of records."""

    def process(self, batch: Any) -> None:
        """Apply the function to a copy of the list, which other operators may be reading."""
        self.emit(self.over([batch], lambda each: list(self._function(list(next(each))))))


class KeyBy(_WithFunction):
    """The same records, with their keys."""

    def process(self, batch: Any) -> None:
        """Find each record's key."""
        self.emit(Keyed(self._results(batch), batch))


class PartialCount(Operator):
    """Counts before a shuffle, so that each key crosses once and not each record."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[Any] = Counter()

    def process(self, batch: Any) -> None:
        """Count the keys."""
        self.over(batch.keys, self._counts.update, batch.records)
        if len(self._counts) > _MOST_PARTIAL_COUNTS:
            self.finish()

    def snapshot(self) -> None:
        """Hand the counts on, which leaves nothing to save."""
        self.finish()

    def finish(self) -> None:
        """Hand the counts on."""
        counts, self._counts = self._counts, Counter()
        self.emit(Keyed(list(counts), list(counts.values())))


class Reduce(_WithFunction):
    """Folds each key's records into one."""

    def __init__(self, function: Function, running: bool) -> None:
        super().__init__(function)
        self._running = running
        self._table: dict[Any, Any] = {}

    def process(self, batch: Any) -> None:
        """Fold the records in, and emit each step if the results are running ones."""
        table, function, steps = self._table, self._function, []

        def fold(records: Iterator[Any]) -> None:
            for key, record in zip(batch.keys, records, strict=True):
                table[key] = result = function(table[key], record) if key in table else record
                if self._running:
                    steps.append((key, result))

        self.over(batch.records, fold)
        self.emit(steps)

    def snapshot(self) -> Any:
        """Return the table."""
        return self._table

    def restore(self, state: Any) -> None:
        """Take the table back."""
        self._table = state or {}

    def finish(self) -> None:
        """Emit each key's result."""
        if not self._running:
            self.emit_all(self._table.items())
        self._table = {}


class Ones(Operator):
    """The number 1 in place of each keyed record."""

    def process(self, batch: Any) -> None:
        """Replace the records."""
        self.emit(Keyed(batch.keys, [1] * len(batch.keys)))
