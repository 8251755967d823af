"""Which episode each row belongs to, and where in it the row is."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.envs.spaces import split

# Some files never mark an ending, so their episodes must be forgotten for memory to stay flat.
_MOST_RUNNING = 2**16


class Seams(NamedTuple):
    """What tells an episode that goes on in another file from a new one with the same id.

    Attributes:
        files: A number for each row's file.
        obs: Each row's observation.
        next_obs: What it led to.
    """

    files: NDArray[np.int64]
    obs: NDArray[Any]
    next_obs: NDArray[Any]


class Linker:
    """Numbers episodes in order of first appearance, across the batches of one pass."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._running: OrderedDict[tuple[Any, ...], tuple[int, int, Any]] = OrderedDict()

    def link(
        self,
        keys: Sequence[NDArray[Any]],
        done: NDArray[np.bool_],
        t: NDArray[np.int64] | None,
        seams: Seams | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each row's episode and step.

        Args:
            keys: Columns that together tell apart the episodes that run at one time.
            done: Whether the row ends its episode.
            t: The steps, if they are known. An episode then starts at each 0.
            seams: If given, an episode goes on in another file only from where it stopped.
        """
        opens = np.empty(len(done), np.bool_)
        opens[0], opens[1:] = True, done[:-1]
        for key in [*keys, seams.files] if seams else keys:
            opens[1:] |= key[1:] != key[:-1]
        if t is not None:
            opens |= t == 0
        starts = np.flatnonzero(opens)
        sizes = np.diff(starts, append=len(done))
        names = zip(*(key[starts].tolist() for key in keys), strict=True) if keys else None
        restarts = (t[starts] == 0) if t is not None else np.zeros(len(starts), np.bool_)

        running, episodes, before = self._running, [], []
        for name, start, size, restart, ends in zip(
            names or [()] * len(starts),
            starts.tolist(),
            sizes.tolist(),
            restarts.tolist(),
            done[starts + sizes - 1].tolist(),
            strict=True,
        ):
            known = running.pop(name, None)
            if known and seams and known[2][0] != seams.files[start]:
                restart = known[2][1] != _digest(seams.obs, start)
            episode, steps = (next(self._numbers), 0) if restart or not known else known[:2]
            if not ends:
                last = seams and (seams.files[start], _digest(seams.next_obs, start + size - 1))
                running[name] = episode, steps + size, last
            episodes.append(episode)
            before.append(steps)
        while len(running) > _MOST_RUNNING:
            running.popitem(last=False)
        if t is None:
            t = np.arange(len(done)) + np.repeat(np.array(before) - starts, sizes)
        return np.repeat(episodes, sizes), t


def _digest(column: NDArray[Any], row: int) -> int:
    """Return a number that is the same for equal observations, whatever type holds them."""
    leaves = split(column[row : row + 1])
    return hash(b"".join([leaf.astype(np.float32).tobytes() for leaf in leaves]))
