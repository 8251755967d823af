"""Finished episodes, as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Episodes:
    """Finished episodes, one row each.

    Attributes:
        agents: Who played each.
        returns: Its sum of raw rewards.
        lengths: Its number of decisions.
        stats: The numbers in its last ``info``, NaN where it had none under that name.
        final_rewards: Its last reward and its group's together, or NaN if it was cut short.
    """

    agents: NDArray[np.int64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    stats: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    final_rewards: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def none(cls) -> "Episodes":
        """Return no episodes."""
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def interleave(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """Join lists from the same stretch of time, so that the last are the latest of each."""
        if len(parts) < 2:
            return parts[0] if parts else cls.none()
        places = np.concatenate([np.arange(1, len(part) + 1) / (len(part) + 1) for part in parts])
        return cls.concat(parts).take(np.argsort(places, kind="stable"))

    @classmethod
    def concat(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """Join lists of episodes, end to end."""
        names = dict.fromkeys(name for part in parts for name in part.stats)
        return cls(
            np.concatenate([part.agents for part in parts]),
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            {
                name: np.concatenate([p.stats.get(name, np.full(len(p), np.nan)) for p in parts])
                for name in names
            },
            np.concatenate([part.final_rewards for part in parts]),
        )

    def take(self, rows: NDArray[Any] | list[int]) -> "Episodes":
        """Return the episodes that a mask or an array of indices selects."""
        stats = {name: column[rows] for name, column in self.stats.items()}
        columns = self.agents[rows], self.returns[rows], self.lengths[rows]
        return Episodes(*columns, stats, self.final_rewards[rows])

    def stat_means(self) -> dict[str, float]:
        """Return the mean of each stat, over the episodes that have a finite one."""
        finite = {name: column[np.isfinite(column)] for name, column in self.stats.items()}
        return {name: float(values.mean()) for name, values in finite.items() if len(values)}

    def __len__(self) -> int:
        return len(self.agents)
