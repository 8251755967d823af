"""Drawing slots in proportion to their priorities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# A wide tree has few levels, and NumPy's cost is by the level rather than by the number.
_FAN = 32


class PriorityTree:
    """A priority for each slot, under a tree of sums and a tree of maxima.

    Nodes are always recomputed from their children, so no rounding error builds up.

    Attributes:
        leaves: The priorities, which start at zero. Change them with :meth:`set`.
    """

    def __init__(self, slots: int) -> None:
        counts = [-(-slots // _FAN)]
        while counts[-1] > 1:
            counts.append(-(-counts[-1] // _FAN))
        bottom = np.zeros((counts[0], _FAN), np.float32)
        self._sums = [bottom, *(np.zeros((count, _FAN), np.float32) for count in counts[1:])]
        self._maxima = [bottom, *(np.zeros((count, _FAN), np.float32) for count in counts[1:])]
        self.leaves = bottom.reshape(-1)[:slots]

    @property
    def largest(self) -> float:
        """The largest priority that any slot has now."""
        return float(self._maxima[-1].max())

    def set(self, slots: NDArray[np.int64], priorities: Any) -> None:
        """Change some slots' priorities."""
        self.leaves[slots] = priorities
        for level in range(1, len(self._sums)):
            slots = np.unique(slots // _FAN)
            self._sums[level].reshape(-1)[slots] = self._sums[level - 1][slots].sum(axis=1)
            self._maxima[level].reshape(-1)[slots] = self._maxima[level - 1][slots].max(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return slots drawn with replacement. One whose priority is zero is never among them."""
        nodes = np.zeros(count, np.int64)
        for level in reversed(self._sums):
            ends = level[nodes].cumsum(axis=1, dtype=np.float64)
            # A fresh draw at each level is always below that node's own total.
            point = rng.random(count, np.float32) * ends[:, -1]
            nodes = nodes * _FAN + (ends > point[:, None]).argmax(axis=1)
        return nodes
