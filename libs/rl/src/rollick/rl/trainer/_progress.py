"""How far a run has come."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from rollick.rl.evaluation import Episodes

# `stop_return` and `return_mean` look at this many of the latest training episodes.
WINDOW = 20


@dataclass
class Progress:
    """The counters that a checkpoint carries over."""

    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    recent_lengths: list[float] = field(default_factory=list)
    eval_return: float | None = None
    evaluated_at: int = 0
    evaluation_steps: int = 0
    lessons: dict[str, int] = field(default_factory=dict)
    lesson_returns: dict[str, list[float]] = field(default_factory=dict)
    lesson_measures: dict[str, float] = field(default_factory=dict)

    @property
    def return_mean(self) -> float | None:
        """The mean return of the latest episodes, or ``None`` before the first has ended."""
        return _mean(self.recent_returns)

    @property
    def length_mean(self) -> float | None:
        """The mean length of the latest episodes, or ``None`` before the first has ended."""
        return _mean(self.recent_lengths)

    def advance(self, steps: int, seconds: float, episodes: Episodes) -> None:
        """Count an iteration."""
        self.seconds += seconds
        self.steps += steps
        self.episodes += len(episodes)
        self.recent_returns = _latest(self.recent_returns, episodes.returns)
        self.recent_lengths = _latest(self.recent_lengths, episodes.lengths)

    def has_reached(self, goal: float | None) -> bool:
        """Tell whether a full window of episodes averages ``goal``."""
        full = len(self.recent_returns) == WINDOW
        return goal is not None and full and math.fsum(self.recent_returns) / WINDOW >= goal


def _latest(old: Sequence[float], new: NDArray[Any]) -> list[float]:
    return [*old, *new[-WINDOW:].tolist()][-WINDOW:]


def _mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None
