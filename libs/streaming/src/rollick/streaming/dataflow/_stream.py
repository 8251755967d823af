"""The objects on which a dataflow is written, one step after another."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self

from rollick.streaming.dataflow import _operators as operators
from rollick.streaming.dataflow._operators import Function, Operator
from rollick.streaming.dataflow._plan import Node
from rollick.streaming.dataflow._routing import Route
from rollick.streaming.dataflow._sinks import Collector, FunctionSink, Sink, TextSink
from rollick.streaming.dataflow._windows import CountWindows, EventTime, Fold, TimeWindows


class Owner(Protocol):
    """What a stream needs of its context."""

    def _add_sink(self, sink: Node) -> None: ...
    def _collect(self, collector: Node) -> list[Any]: ...


@dataclass(frozen=True)
class Flow:
    """Where a stream's records come from, how they travel to the next step, and their clock."""

    owner: Owner
    node: Node
    route: Route = Route()  # noqa: RUF009 (a tuple)
    time_of: Function | None = None

    def then(
        self, label: str, work: Any, settings: object = None, *, keeps_time: bool = False
    ) -> "Flow":
        """Return the flow out of a new step that this one feeds."""
        node = Node(label, work, [(self.node, self.route)], settings=settings)
        return Flow(self.owner, node, time_of=self.time_of if keeps_time else None)

    def apply(
        self,
        label: str,
        kind: Callable[..., Operator],
        function: Function,
        *,
        keeps_time: bool = False,
    ) -> "Flow":
        """Return the flow out of a new step that calls a user's function."""
        return self.then(_labelled(label, function), partial(kind, function), keeps_time=keeps_time)


class Stream:
    """Records on their way through a dataflow. Each method adds a step, and nothing runs yet.

    A step has as many instances as the one before it, unless :meth:`set_parallelism` says
    otherwise. Functions must not change the records that they are given.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def map(self, function: Callable[[Any], Any]) -> "Stream":
        """Replace each record by ``function(record)``."""
        return Stream(self._flow.apply("map", operators.Map, function))

    def flat_map(self, function: Callable[[Any], Iterable[Any]]) -> "Stream":
        """Replace each record by the items of ``function(record)``."""
        return Stream(self._flow.apply("flat_map", operators.FlatMap, function))

    def filter(self, function: Callable[[Any], object]) -> "Stream":
        """Keep the records for which ``function`` is true."""
        return Stream(self._flow.apply("filter", operators.Filter, function, keeps_time=True))

    def map_batches(self, function: Callable[[list[Any]], Iterable[Any]]) -> "Stream":
        """Replace each list of records, of any length, by the items that ``function`` gives."""
        return Stream(self._flow.apply("map_batches", operators.MapBatches, function))

    def union(self, *others: "Stream") -> "Stream":
        """Merge streams. Each keeps its own order, and they interleave in any way."""
        flows = [self._flow, *(other._flow for other in others)]
        if any(flow.owner is not self._flow.owner for flow in flows):
            raise ValueError("Only streams of one context can be merged.")
        node = Node("union", Operator, [(flow.node, flow.route) for flow in flows])
        clocks = {flow.time_of for flow in flows}
        return Stream(
            Flow(self._flow.owner, node, time_of=clocks.pop() if len(clocks) == 1 else None)
        )

    def key_by(self, function: Callable[[Any], Any]) -> "KeyedStream":
        """Group records by ``function(record)``. Equal keys go to the same instance."""
        return KeyedStream(self._flow.apply("key_by", operators.KeyBy, function, keeps_time=True))

    def with_event_time(
        self, time_of: Callable[[Any], float], *, max_delay: float = 0, drop_late: bool = False
    ) -> "Stream":
        """Say when each record happened, for :meth:`KeyedStream.window`.

        Only ``filter``, ``union``, routing and ``key_by`` may come between this and the window.

        Args:
            time_of: Gives a record's time, as a number.
            max_delay: How far a record may be behind the latest that its instance has seen.
            drop_late: Whether a record that is further behind is dropped, or fails the job.
        """
        if not max_delay >= 0:
            raise ValueError(f"max_delay is {max_delay}, but should not be negative.")
        work = partial(EventTime, time_of, max_delay, drop_late)
        return Stream(
            replace(self._flow.then(_labelled("with_event_time", time_of), work), time_of=time_of)
        )

    def broadcast(self) -> "Stream":
        """Send every record to every instance of the next step."""
        return Stream(replace(self._flow, route=Route("all")))

    def partition_by(self, function: Callable[[Any], int]) -> "Stream":
        """Send each record to the next step's instance ``function(record) % parallelism``."""
        return Stream(replace(self._flow, route=Route("chosen", function)))

    def set_parallelism(self, instances: int) -> Self:
        """Set how many instances the last step has. A sink has as many as the step before it."""
        self._flow.node.own_parallelism = checked_count("parallelism", instances)
        return self

    def sink(self, sink: Sink | Callable[[Any], object]) -> None:
        """End in a :class:`Sink`, or in a function, which may see a record again on a restart."""
        label = (
            f"sink({type(sink).__name__})" if isinstance(sink, Sink) else _labelled("sink", sink)
        )
        work = sink if isinstance(sink, Sink) else FunctionSink(sink)
        self._flow.owner._add_sink(self._flow.then(label, work).node)

    def write_text(self, folder: str | PathLike[str], to_line: Callable[[Any], str] = str) -> None:
        """End in files ``part-*.txt``, a line for each record, which show each exactly once."""
        path = Path(folder).expanduser().resolve()
        self._flow.owner._add_sink(
            self._flow.then("write_text", TextSink(path, to_line), path).node
        )

    def collect(self) -> list[Any]:
        """Run the steps that lead here, and return the records.

        Raises:
            JobError: If a function fails. It names the operator and the record.
        """
        return self._flow.owner._collect(self._flow.then("collect", Collector()).node)


class KeyedStream:
    """Records grouped by key, as :meth:`Stream.key_by` gives them."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def reduce(self, function: Callable[[Any, Any], Any], *, running: bool = False) -> Stream:
        """Fold each key's records with ``function``, and give ``(key, result)``.

        Results come when the input ends or, with ``running``, after every record.
        """
        work = partial(operators.Reduce, function, running)
        return Stream(_by_key(self._flow).then(_labelled("reduce", function), work, running))

    def count(self, *, running: bool = False) -> Stream:
        """Give ``(key, count)``, when the input ends or, with ``running``, after every record."""
        counted = self._flow.then(
            "partial count", operators.Ones if running else operators.PartialCount
        )
        return Stream(
            _by_key(counted).then(
                "count", partial(operators.Reduce, operator.add, running), running
            )
        )

    def window(self, size: float, slide: float | None = None) -> "WindowedStream":
        """Group by event time, in windows of ``size`` that start at each multiple of ``slide``.

        Without ``slide`` they tumble. A window is given once every instance of
        :meth:`Stream.with_event_time` has seen a time ``max_delay`` past its end.
        """
        if self._flow.time_of is None:
            raise ValueError("window needs with_event_time before key_by, and after any map.")
        slide = size if slide is None else slide
        if not (0 < size < float("inf") and 0 < slide < float("inf")):
            raise ValueError(f"size and slide are {size} and {slide}, but should be positive.")
        return WindowedStream(
            self._flow, partial(TimeWindows, self._flow.time_of, size, slide), (size, slide)
        )

    def count_window(self, size: int, slide: int | None = None) -> "WindowedStream":
        """Group each key's records in windows of ``size``, one starting at every ``slide`` records.

        Without ``slide`` they tumble. At the end, records that no full window held come in a short
        one.
        """
        sizes = (
            checked_count("size", size),
            checked_count("slide", size if slide is None else slide),
        )
        return WindowedStream(self._flow, partial(CountWindows, *sizes), sizes)


class WindowedStream:
    """Keyed records in windows. Each method gives ``(key, span, result)`` for each window."""

    def __init__(self, flow: Flow, make: Callable[[Fold], Operator], sizes: object) -> None:
        self._flow, self._make, self._sizes = flow, make, sizes

    def reduce(self, function: Callable[[Any, Any], Any]) -> Stream:
        """Fold each window's records with ``function``."""
        return self._folded(_labelled("window.reduce", function), Fold(_same, function, _same))

    def count(self) -> Stream:
        """Count each window's records."""
        return self._folded("window.count", Fold(lambda _: 1, lambda count, _: count + 1, _same))

    def apply(self, function: Callable[[list[Any]], Any]) -> Stream:
        """Call ``function`` with the list of each window's records."""
        fold = Fold(lambda one: [one], _appended, function)
        return self._folded(_labelled("window.apply", function), fold)

    def _folded(self, label: str, fold: Fold) -> Stream:
        return Stream(_by_key(self._flow).then(label, partial(self._make, fold), self._sizes))


def checked_count(name: str, count: int) -> int:
    """Return a whole number that is at least 1."""
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{name} is {count!r}, but should be a whole number of at least 1.")
    return count


def _by_key(flow: Flow) -> Flow:
    return replace(flow, route=Route("key"))


def _appended(records: list[Any], record: Any) -> list[Any]:
    records.append(record)
    return records


def _same(value: Any) -> Any:
    return value


def _labelled(kind: str, function: Any) -> str:
    if not callable(function):
        raise TypeError(f"{kind} takes a function, not {type(function).__name__}.")
    name = getattr(function, "__name__", type(function).__name__)
    return kind if name == "<lambda>" else f"{kind}({name})"
