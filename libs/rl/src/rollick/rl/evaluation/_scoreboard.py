"""Each policy's score in each game, put together from episodes that may end rollouts apart."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TypeAlias

from rollick.rl.evaluation._episodes import Episodes

_Game: TypeAlias = Mapping[str, tuple[float, float]]

GAME_STAT = "the game"
"""The stat under which endings carry their game's number to a scoreboard."""


class Scoreboard:
    """Holds episodes until their games are over."""

    def __init__(self) -> None:
        self._open: dict[int, dict[str, list[tuple[float, float]]]] = {}
        self._closed: list[_Game] = []

    def clear(self) -> None:
        """Forget the running games."""
        self._open.clear()

    def note(self, policy_id: str, episodes: Episodes) -> Episodes:
        """Take in a policy's episodes, and return them without their games' numbers.

        An episode that has no number counts as a game of its own.
        """
        stats = dict(episodes.stats)
        scores = zip(episodes.returns.tolist(), episodes.final_rewards.tolist(), strict=True)
        if (numbers := stats.pop(GAME_STAT, None)) is None:
            self._closed += [{policy_id: score} for score in scores]
            return episodes
        for number, score in zip(numbers.astype(int).tolist(), scores, strict=True):
            self._open.setdefault(number, defaultdict(list))[policy_id].append(score)
        return dataclasses.replace(episodes, stats=stats)

    def close(self, numbers: Iterable[int]) -> list[_Game]:
        """Return the games that are over, which now include these."""
        for sides in filter(None, (self._open.pop(number, None) for number in numbers)):
            means = {k: (fmean(a for a, _ in v), fmean(b for _, b in v)) for k, v in sides.items()}
            self._closed.append(means)
        games, self._closed = self._closed, []
        return games
