"""How records cross from one stage's instances to the next's."""

import dataclasses
import numbers
import zlib
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from enum import Enum
from itertools import compress, cycle
from pathlib import PurePath
from pickle import PicklingError
from typing import Any, Literal, NamedTuple
from uuid import UUID

import cloudpickle

from rollick.streaming.channels import DataWriter
from rollick.streaming.dataflow._operators import Keyed, Operator

_MOST_CACHED_KEYS = 200_000


class Route(NamedTuple):
    """``any`` instance, ``all`` of them, the one for each record's ``key``, or a ``chosen`` one."""

    kind: Literal["any", "all", "key", "chosen"] = "any"
    choose: Callable[[Any], int] | None = None


class Watermark(NamedTuple):
    """A message that says how far its sender's event time has come."""

    time: float


def stable_hash(key: Any) -> int:
    """Return a hash that is equal for equal keys in every process, as Python's is not for text.

    Raises:
        TypeError: Unless the key is text, bytes, a number, ``None``, a date, an enum, a UUID, a
            path, or a tuple, frozenset or frozen dataclass of those.

    Example:
        >>> stable_hash(("a", 1)) == stable_hash(("a", 1.0))
        True
    """
    if isinstance(key, str):
        data = key.encode(errors="surrogatepass")
    elif isinstance(key, bytes):
        data = key
    elif isinstance(key, numbers.Number) or type(key).__name__ in ("bool", "bool_"):
        # Python's own hash of a number is stable, and equal across the kinds of number.
        data = str(hash(key) if key == key else 0).encode()
    elif isinstance(key, tuple | frozenset):
        parts = map(stable_hash, key)
        data = str(list(parts) if isinstance(key, tuple) else sorted(parts)).encode()
    elif key is None or isinstance(key, Enum | date | UUID | PurePath):
        is_aware = isinstance(key, datetime) and key.tzinfo is not None
        data = str(key.astimezone(UTC) if is_aware else key).encode()  # type: ignore[union-attr]
    elif dataclasses.is_dataclass(key):
        fields = (field for field in dataclasses.fields(key) if field.compare)
        return stable_hash(tuple(getattr(key, field.name) for field in fields))
    else:
        raise TypeError(f"a {type(key).__name__} cannot be a key, as it has no stable hash")
    # CRC-32's low bits are linear in the input, and would send similar keys to one place.
    return zlib.crc32(data) * 0x9E3779B1 >> 20


class _Places(dict[Any, int]):
    def __init__(self, count: int) -> None:
        self._count = count

    def __missing__(self, key: Any) -> int:
        if len(self) > _MOST_CACHED_KEYS:
            self.clear()
        place = self[key] = stable_hash(key) % self._count
        return place


class Exit(Operator):
    """The end of a chain: it writes batches to the channels of one edge."""

    def __init__(
        self, name: str, route: Route, writer: DataWriter, channels: Sequence[int]
    ) -> None:
        super().__init__()
        self.name, self.channels, self._route, self._writer = name, channels, route, writer
        self._turns, self._places = cycle(channels), _Places(len(channels))
        self._watermark: float | None = None

    def process(self, batch: Any) -> None:
        """Send each record where its route says."""
        kind, choose = self._route
        if kind == "all" or len(self.channels) == 1:
            for channel in self.channels:
                self._write(batch, channel)
        elif kind == "any":
            self._write(batch, next(self._turns))
        elif choose is None:
            places = self.over(batch.keys, lambda each: list(map(self._places.__getitem__, each)))
            for channel, mask in self._masks(places):
                self._write(Keyed(*(list(compress(column, mask)) for column in batch)), channel)
        else:
            count = len(self.channels)
            places = self.over(
                batch, lambda each: [choose(one).__index__() % count for one in each]
            )
            for channel, mask in self._masks(places):
                self._write(list(compress(batch, mask)), channel)

    def advance(self, watermark: float) -> None:
        """Tell every receiver."""
        if self._watermark is None or watermark > self._watermark:
            self._watermark = watermark
            for channel in self.channels:
                self._writer.write(Watermark(watermark), channel)

    def _masks(self, places: list[int]) -> list[tuple[int, list[bool]]]:
        return [(self.channels[place], list(map(place.__eq__, places))) for place in set(places)]

    def _write(self, batch: Any, channel: int) -> None:
        try:
            self._writer.write(batch, channel)
        except (TypeError, AttributeError, PicklingError):
            records = batch.records if type(batch) is Keyed else batch
            self.over(records, lambda each: list(map(cloudpickle.dumps, each)))
            raise
