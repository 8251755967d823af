"""Windows by count and by event time, and the watermarks that close the latter."""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollick.streaming.dataflow._operators import Function, Operator


class Span(NamedTuple):
    """What a window covers: times, or positions among its key's records.

    Attributes:
        start: The first that is inside.
        end: The first that is beyond.
    """

    start: float
    end: float


class Fold(NamedTuple):
    """How a window's records become its result."""

    first: Function
    add: Function
    result: Function


class EventTime(Operator):
    """Follows records' times, and tells the operators after it how far time has come.

    Lateness is judged here, record by record, so it does not depend on batches or on scheduling.
    """

    def __init__(self, time_of: Function, max_delay: float, drop_late: bool) -> None:
        super().__init__()
        self._time_of, self._max_delay, self._drop_late = time_of, _exact(max_delay), drop_late
        self._latest = -math.inf

    def process(self, batch: Any) -> None:
        """Pass on the records that are on time, and then the watermark."""
        self.emit(self.over(batch, lambda each: [one for one in each if self._is_on_time(one)]))
        super().advance(self._latest - self._max_delay)

    def advance(self, watermark: float) -> None:
        """Ignore earlier watermarks, which are of another clock."""

    def snapshot(self) -> Any:
        """Return the latest time."""
        return self._latest

    def restore(self, state: Any) -> None:
        """Take the latest time back."""
        self._latest = -math.inf if state is None else state

    def _is_on_time(self, record: Any) -> bool:
        time = self._time_of(record)
        if not math.isfinite(time):
            raise ValueError(f"its time is {time}")
        self._latest = max(self._latest, time)
        is_on_time = bool(self._latest - time <= self._max_delay)
        if is_on_time or self._drop_late:
            return is_on_time
        raise ValueError(
            f"its time is {self._latest - time:g} behind an earlier record's. "
            "Raise max_delay, or pass drop_late=True"
        )


class TimeWindows(Operator):
    """Windows of event time. Window ``n`` starts at ``n * slide``."""

    def __init__(self, time_of: Function, size: float, slide: float, fold: Fold) -> None:
        super().__init__()
        self._time_of, self._size, self._slide, self._fold = (
            time_of,
            _exact(size),
            _exact(slide),
            fold,
        )
        self._open: dict[int, dict[Any, Any]] = {}
        self._order: list[int] = []

    def process(self, batch: Any) -> None:
        """Fold each record into every window that holds it."""
        self.over(batch.records, lambda records: self._add(batch.keys, records))

    def advance(self, watermark: float) -> None:
        """Emit the windows that no record can join any more."""
        while self._order and (span := self._span(self._order[0])).end <= watermark:
            table = self._open.pop(heapq.heappop(self._order))
            results = self.over(
                list(table.values()), lambda each: [self._fold.result(one) for one in each]
            )
            self.emit_all((key, span, result) for key, result in zip(table, results, strict=True))

    def snapshot(self) -> Any:
        """Return the open windows."""
        return self._open

    def restore(self, state: Any) -> None:
        """Take the open windows back."""
        self._open = state or {}
        self._order = sorted(self._open)

    def finish(self) -> None:
        """Emit every window."""
        self.advance(math.inf)

    def _span(self, number: int) -> Span:
        start = number * self._slide
        # So that rounding leaves neither a gap nor an overlap between tumbling windows.
        return Span(
            start, (number + 1) * self._slide if self._size == self._slide else start + self._size
        )

    def _add(self, keys: list[Any], records: Iterator[Any]) -> None:
        first, add, _ = self._fold
        for key, record in zip(keys, records, strict=True):
            time = self._time_of(record)
            number = int(time // self._slide) + 1
            while (span := self._span(number)).end > time:
                if span.start <= time:
                    if (table := self._open.get(number)) is None:
                        table = self._open[number] = {}
                        heapq.heappush(self._order, number)
                    table[key] = add(table[key], record) if key in table else first(record)
                number -= 1


class CountWindows(Operator):
    """Windows of each key's records. Window ``n`` starts at record ``n * slide``."""

    def __init__(self, size: int, slide: int, fold: Fold) -> None:
        super().__init__()
        self._size, self._slide, self._fold = size, slide, fold
        # For each key: how many records it has had, and each open window's start and value.
        self._keys: dict[Any, tuple[int, deque[list[Any]]]] = {}

    def process(self, batch: Any) -> None:
        """Fold each record in, and emit the windows that it fills."""
        self.emit(self.over(batch.records, lambda records: list(self._add(batch.keys, records))))

    def snapshot(self) -> Any:
        """Return the open windows."""
        return self._keys

    def restore(self, state: Any) -> None:
        """Take the open windows back."""
        self._keys = state or {}

    def finish(self) -> None:
        """Emit each key's oldest open window, if it has records that no full one had."""
        for key, (seen, windows) in self._keys.items():
            start, value = windows[0] if windows else (0, None)
            if windows and (start == 0 or seen > start - self._slide + self._size):
                result = self.over([value], lambda each: self._fold.result(next(each)))
                self.emit([(key, Span(start, seen), result)])
        self._keys = {}

    def _add(self, keys: list[Any], records: Iterator[Any]) -> Iterator[Any]:
        first, add, result = self._fold
        for key, record in zip(keys, records, strict=True):
            seen, windows = self._keys.get(key) or (0, deque())
            for window in windows:
                window[1] = add(window[1], record)
            if seen % self._slide == 0:
                windows.append([seen, first(record)])
            self._keys[key] = seen + 1, windows
            if windows and windows[0][0] + self._size == seen + 1:
                start, value = windows.popleft()
                yield key, Span(start, seen + 1), result(value)


def _exact(length: float) -> float:
    """Return a whole length as an int, since a float would round times in nanoseconds."""
    return int(length) if math.isfinite(length) and length == int(length) else length
