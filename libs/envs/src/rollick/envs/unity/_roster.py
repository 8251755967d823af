"""Small, reusable ids for agents and groups, whose ids in Unity only ever grow."""

import heapq
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


class SmallIds:
    """Hands out the smallest number that is free."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._next = 0

    def take(self) -> int:
        """Return a free id."""
        if self._free:
            return heapq.heappop(self._free)
        self._next += 1
        return self._next - 1

    def release(self, ids: Iterable[int]) -> None:
        """Free some."""
        for one in ids:
            heapq.heappush(self._free, one)


class Roster:
    """The agents of one behaviour in one player that are in the middle of an episode.

    Attributes:
        live: The small id of each, by its id in Unity.
        groups: Unity's id for the group of each that has had one.
    """

    def __init__(self, ids: SmallIds) -> None:
        self._ids = ids
        self.live: dict[int, int] = {}
        self.groups: dict[int, int] = {}

    def update(self, ended: list[int], deciding: list[int]) -> tuple[list[int], list[int]]:
        """Return both lists as small ids. One that ends without ever having decided gets -1."""
        live, endings = self.live, [self.live.pop(one, -1) for one in ended]
        if ended:
            restarted = set(deciding)
            for one, small in zip(ended, endings, strict=True):
                self.groups.pop(one, None)
                if small >= 0 and one in restarted:
                    live[one] = small
                elif small >= 0:
                    self._ids.release([small])
        for one in deciding:
            if one not in live:
                live[one] = self._ids.take()
        return endings, list(map(live.__getitem__, deciding))

    def clear(self) -> None:
        """Forget every agent."""
        self._ids.release(self.live.values())
        self.live, self.groups = {}, {}


class GroupRoster:
    """The groups of one player, which may span its behaviours."""

    def __init__(self, ids: SmallIds) -> None:
        self._ids, self._small = ids, {0: -1}

    def translate(self, groups: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return the small id of each group, and -1 for none."""
        listed = groups.tolist()
        for one in sorted(set(listed) - self._small.keys()):
            self._small[one] = self._ids.take()
        return np.array(list(map(self._small.__getitem__, listed)), np.int64)

    def keep_only(self, groups: set[int]) -> None:
        """Free the ids of all other groups."""
        self._ids.release([self._small.pop(one) for one in self._small.keys() - groups - {0}])
