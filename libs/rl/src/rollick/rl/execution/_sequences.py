"""Minibatches of whole sequences, for a network with memory."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rollick.rl.batch import SampleBatch
from rollick.rl.execution._learner import Learner

_SHORTEST_WINDOW = 8


class Sequences:
    """Steps a learner on sequences that each have a window to themselves.

    Padding has no weight, so a minibatch's windows are only as long as its sequences need.

    Args:
        learner: One whose window is ``length``.
        length: The most rows in a sequence.
        minibatch_size: The rows in a minibatch, if all its sequences are that long.
    """

    def __init__(self, learner: Learner, length: int, minibatch_size: int) -> None:
        self._learner, self._length = learner, length
        self._count = max(minibatch_size // length, 1)
        # The loss tells a window's length from its rows, which it cannot do with a shard of them.
        self._trims = not learner.shares_out(self._count * length)

    def window_of(self, rows: int) -> int:
        """Return the length of the windows, given how many rows the loss has."""
        return rows // self._count if self._trims else self._length

    def padding(self, ends: NDArray[np.bool_]) -> int:
        """Return how many rows would fill out every sequence of a batch with these ``ends``."""
        return len(self._starts(ends)) * self._length - len(ends)

    def learn(
        self,
        batch: SampleBatch,
        ends: NDArray[np.bool_],
        settings: Mapping[str, float],
        *,
        epochs: int,
        room: int,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        """Pass over a batch, as :meth:`Learner.learn` does.

        Args:
            batch: The columns that the loss reads.
            ends: True at each row with which a sequence must end, as the last must.
            settings: Numbers that may change between calls.
            epochs: How many passes to make.
            room: About the most rows that any batch will have.
            rng: What shuffles the sequences.
        """
        self._learner.stage.load(batch, settings, room=max(room, len(batch)) * 3 // 2)
        starts = self._starts(ends)
        lengths, count = np.diff(starts, append=len(batch)), self._count
        for _ in range(epochs):
            # Those left over sit this pass out.
            order = np.resize(rng.permutation(len(starts)), (max(len(starts) // count, 1), count))
            for chosen in order:
                window = max(1 << int(lengths[chosen].max() - 1).bit_length(), _SHORTEST_WINDOW)
                steps = np.arange(min(window, self._length) if self._trims else self._length)
                real = steps < lengths[chosen, None]
                taken = starts[chosen, None] + steps * real
                self._learner.step(taken.ravel(), (real / real.sum()).astype(np.float32).ravel())
        return self._learner.report()

    def _starts(self, ends: NDArray[np.bool_]) -> NDArray[np.intp]:
        rows = np.arange(len(ends))
        places = rows - np.maximum.accumulate(np.where(np.roll(ends, 1), rows, 0))
        return np.flatnonzero(places % self._length == 0)
