"""Dataflows: sources, operators and sinks, in one process or many, with exactly-once state."""

from rollick.streaming.dataflow._context import StreamingContext
from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._job import Job, OperatorStatistics
from rollick.streaming.dataflow._routing import stable_hash
from rollick.streaming.dataflow._sinks import Sink
from rollick.streaming.dataflow._sources import Source
from rollick.streaming.dataflow._stream import KeyedStream, Stream, WindowedStream
from rollick.streaming.dataflow._windows import Span

__all__ = [
    "Job",
    "JobError",
    "KeyedStream",
    "OperatorStatistics",
    "Sink",
    "Source",
    "Span",
    "Stream",
    "StreamingContext",
    "WindowedStream",
    "stable_hash",
]
