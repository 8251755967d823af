"""Whole episodes, out of batches that cut them anywhere."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rollick.envs.spaces import split
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._linking import Linker
from rollick.rl.offline._mixing import join_common


def jumps(batch: SampleBatch) -> NDArray[np.bool_]:
    """Mark each row that the next seems to follow, though that does not see what it led to."""
    differs = np.zeros(len(batch), np.bool_)
    for then, now in zip(split(batch["next_obs"][:-1]), split(batch["obs"][1:]), strict=True):
        unequal = then != now
        if then.dtype.kind == "f" and unequal.any():
            unequal = ~np.isclose(then, now, rtol=1e-6)
        differs[:-1] |= unequal.any(axis=tuple(range(1, now.ndim)))
    return differs & ~batch.trajectory_ends()


def whole_episodes(
    batches: Iterable[SampleBatch], lengths: dict[int, int] | None = None
) -> Iterator[SampleBatch]:
    """Yield each agent's episodes as they end, and lastly those that never do.

    Args:
        batches: One pass over some data.
        lengths: How long the episodes that never end are, by ``agents``, so that they need not be
            held until the last batch.
    """
    linker, lengths = Linker(itertools.count()), lengths or {}
    running: dict[int, list[SampleBatch]] = {}
    for batch in filter(len, batches):
        done = batch["terminated"] | batch["truncated"]
        episodes, _ = linker.link([batch["agents"]], done, batch["t"])
        starts = np.flatnonzero(np.diff(episodes, prepend=-1)).tolist()
        for start, stop in itertools.pairwise([*starts, len(batch)]):
            parts = running.setdefault(number := int(episodes[start]), [])
            parts.append(batch.take(slice(start, stop)))
            length = lengths.get(int(batch["agents"][start]))
            if done[stop - 1] or (length and length == sum(map(len, parts))):
                del running[number]
                yield parts[0] if len(parts) == 1 else join_common(parts)
    yield from map(join_common, running.values())
