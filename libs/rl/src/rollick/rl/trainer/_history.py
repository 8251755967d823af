"""A run's metrics over time."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from rollick.rl.evaluation import Episodes

Metrics: TypeAlias = dict[str, float]

# A row must be this fraction of the run so far after the one before. So every iteration of a short
# run is logged, and a run of a billion steps has some thousands of rows.
_ROW_SPACING = 1 / 500
# Algorithms whose iterations are a few dozen steps would spend a fifth of their time logging.
_EARLY_SPACING, _EARLY_STEPS = 1 / 50, 1000


class History:
    """Rows of metrics, thinned as the run grows.

    Attributes:
        rows: The rows so far.
    """

    def __init__(self, rows: list[Metrics]) -> None:
        self.rows = rows
        self._unlogged: list[Episodes] = []

    def add(
        self, metrics: Mapping[str, float | None], episodes: Episodes, *, keep: bool
    ) -> tuple[Metrics, bool]:
        """Return an iteration's row, and whether it was kept, as it always is with ``keep``.

        Numbers that do not exist yet are left out. The ``info/`` ones are means over the episodes
        since the last row that was kept.
        """
        if episodes.stats:
            self._unlogged = [Episodes.concat([*self._unlogged, episodes])]
        stats = self._unlogged[0].stat_means() if self._unlogged else {}
        numbers = {**metrics, **{f"info/{name}": mean for name, mean in stats.items()}}
        row = {key: n for key, n in numbers.items() if n is not None and math.isfinite(n)}
        last = self.rows[-1]["steps"] if self.rows else 0
        gap = max(last * _ROW_SPACING, min(last * _EARLY_SPACING, _EARLY_STEPS))
        if kept := keep or row["steps"] >= last + gap:
            self.rows.append(row)
            self._unlogged = []
        return row, kept
