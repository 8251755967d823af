"""Readers made of other readers, and the reader that a config's ``input`` stands for."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollick.envs import UsageError, import_object
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._assembly import Columns
from rollick.rl.offline._checks import checked
from rollick.rl.offline._dataset import DatasetReader, Paths
from rollick.rl.offline._errors import Unreadable, located
from rollick.rl.offline._fitting import Fitting, fit_actions, take_masks
from rollick.rl.offline._reader import Description, InputReader, IOContext

Source: TypeAlias = Paths | InputReader | Callable[[IOContext], InputReader] | Mapping[Any, float]
"""What :func:`open_input` takes."""

SAMPLER = "sampler"
"""The name of the source that is live experience."""

_NEEDED = ("obs", "actions", "rewards", "next_obs", "terminated", "truncated", "agents", "t")


def open_input(source: Source, context: IOContext | None = None) -> InputReader:
    """Return the reader for a source.

    Args:
        source: Paths; ``"sampler"``; a mapping of sources to weights; a reader; or a class or
            function that makes a reader from the context, itself or as ``module:name`` or
            ``file.py:name``.
        context: The settings, the shard, and the spaces to fit.
    """
    context = context or IOContext()
    if isinstance(source, Mapping):
        return MixedInput(source, context)
    if isinstance(source, str) and source == SAMPLER:
        return _SamplerInput(context)
    if isinstance(source, str) and source.startswith("<"):
        raise UsageError(f"A checkpoint cannot hold the input {source}. Pass it again.")
    if isinstance(source, str) and names_code(source):
        source = import_object(source)
    if callable(source):
        source = source(context)
        if not isinstance(source, InputReader):
            raise UsageError(f"The input's factory returned {source!r:.60}, not an InputReader.")
    if isinstance(source, InputReader):
        return _CheckedInput(source, context)
    return DatasetReader(source, context)


def names_code(source: str) -> bool:
    """Tell ``module:name`` and ``file.py:name`` from a path or a URL."""
    home, _, name = source.rpartition(":")
    is_module = len(home) > 1 and all(map(str.isidentifier, home.split(".")))
    is_code = name.isidentifier() and (is_module or home.endswith(".py"))
    return is_code and home != "minari" and not os.path.exists(source)  # noqa: PTH110


class MixedInput(InputReader):
    """Takes rows from several sources in proportion to their weights, without end.

    The source that is furthest behind its share goes next, so the shares are exact however the
    sources' batches differ in size. A source that runs out starts again.

    Args:
        weights: Each source, as :func:`open_input` takes it, and its weight. Only the ratios
            matter. The source ``"sampler"`` is the context's live experience.
        context: For every source.
        rows: The most rows in one batch.
    """

    def __init__(
        self, weights: Mapping[Any, float], context: IOContext | None = None, *, rows: int = 1024
    ) -> None:
        numbers = all(isinstance(one, int | float) and one >= 0 for one in weights.values())
        if not numbers or not 0 < sum(weights.values()) < math.inf:
            raise UsageError(f"The weights {dict(weights)} should be 0 or more, and not all 0.")
        self._rows = rows
        self._weights = np.array([weight for weight in weights.values() if weight])
        self._readers = [open_input(one, context) for one, weight in weights.items() if weight]

    def __repr__(self) -> str:
        return ", ".join(map(repr, self._readers))

    @property
    def description(self) -> Description:
        """That of the first source that knows its spaces."""
        known = [reader.description for reader in self._readers]
        return next((one for one in known if one.action_space is not None), known[0])

    def __iter__(self) -> Iterator[SampleBatch]:
        count = len(self._readers)
        served, rests = np.zeros(count), [SampleBatch()] * count
        while True:
            index = int(np.argmin(served / self._weights))
            rest = rests[index] or self._readers[index].next()
            batch, rests[index] = rest.take(slice(self._rows)), rest.take(slice(self._rows, None))
            served[index] += len(batch)
            # Each source numbers its agents by itself.
            yield SampleBatch(**{**batch.columns, "agents": batch["agents"] * count + index})


class ShuffledInput(InputReader):
    """Gives a reader's rows in a random order: each once in a pass, and differently each pass.

    Args:
        reader: The source.
        rows: How many rows to hold. A row moves about this far.
        seed: For the order.
    """

    def __init__(self, reader: InputReader, rows: int = 100_000, seed: int | None = None) -> None:
        self._reader, self._rows, self._rng = reader, rows, np.random.default_rng(seed)

    def __repr__(self) -> str:
        return repr(self._reader)

    @property
    def description(self) -> Description:
        """That of the source."""
        return self._reader.description

    def __iter__(self) -> Iterator[SampleBatch]:
        held: list[SampleBatch] = []
        for batch in self._reader:
            held.append(batch)
            if sum(map(len, held)) > self._rows:
                pool = self._shuffled(held)
                held = [pool.take(slice(self._rows // 2))]
                yield pool.take(slice(self._rows // 2, None))
        if sum(map(len, held)):
            yield self._shuffled(held)

    def _shuffled(self, batches: list[SampleBatch]) -> SampleBatch:
        pool = join_common(batches)
        return pool.take(self._rng.permutation(len(pool)))


def join_common(batches: Sequence[SampleBatch]) -> SampleBatch:
    """Join batches by the columns that they all have. Rows that had no masks allow everything."""
    columns: dict[str, NDArray[Any]] = {}
    for name in dict.fromkeys(name for batch in batches for name in batch):
        having = [batch[name] for batch in batches if name in batch]
        if len(having) == len(batches):
            columns[name] = np.concatenate(having)
        elif name in ("masks", "next_masks"):
            width = having[0].shape[1]
            columns[name] = np.concatenate(
                [one[name] if name in one else np.ones((len(one), width), bool) for one in batches]
            )
    return SampleBatch(**columns)


class _SamplerInput(InputReader):
    def __init__(self, context: IOContext) -> None:
        if context.sampler is None:
            raise UsageError(f"The input '{SAMPLER}' is live experience, and there is none here.")
        self._sample = context.sampler

    def __repr__(self) -> str:
        return SAMPLER

    def __iter__(self) -> Iterator[SampleBatch]:
        while True:
            yield self._sample()


class _CheckedInput(InputReader):
    """Holds a user's reader to what a file is held to."""

    def __init__(self, reader: InputReader, context: IOContext) -> None:
        self._reader, self._context = reader, context

    def __repr__(self) -> str:
        plain = type(self._reader).__repr__ is object.__repr__
        return type(self._reader).__name__ if plain else repr(self._reader)

    @property
    def description(self) -> Description:
        return self._reader.description

    def __iter__(self) -> Iterator[SampleBatch]:
        spaces = self._context.observation_space, self._context.action_space
        obs, actions = (None if space is None else Fitting(space) for space in spaces)
        units = self.description.action_units or self._context.config.action_units
        for number, batch in enumerate(self._reader, 1):
            with located(f"{self}, batch {number:,}"):
                columns = self._columns(batch)
                for name in ("obs", "next_obs") if obs and len(batch) else ():
                    columns[name] = obs.fit(columns[name], name)  # type: ignore[union-attr]
                if actions and len(batch):
                    if units is None and list(actions.scaled(actions.fit(batch["actions"], ""))):
                        raise Unreadable("set input_config.action_units to env or to normalized")
                    fit_actions(columns, actions, units or "env")
            if len(batch):
                yield SampleBatch(**columns)

    def _columns(self, batch: SampleBatch) -> Columns:
        if not isinstance(batch, SampleBatch):
            raise Unreadable(f"a reader should give SampleBatch objects, not {batch!r:.60}")
        if missing := [name for name in _NEEDED if name not in batch]:
            raise Unreadable(f"the columns {missing} are missing")
        columns = checked(batch.columns)
        columns["agents"] = columns["agents"].astype(np.int64)
        take_masks(columns)
        return columns
