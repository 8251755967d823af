"""A policy's experience, kept until its algorithm has enough to learn from."""

import numpy as np
from numpy.typing import NDArray

from rollick.rl.algorithms import Config
from rollick.rl.batch import SampleBatch

# Rollouts shrink as an update nears, but to no less than this share of what it needs.
_LEAST_SHARE = 1 / 32


class Backlog:
    """Holds rollouts for a number of rounds or, with ``update_every``, up to a number of rows.

    It need not be saved, since unfinished episodes restart on resuming.

    Attributes:
        is_before_first_update: Whether it is gathering towards ``update_every`` for the first time.
    """

    def __init__(self, config: Config) -> None:
        self._wanted: int | None = getattr(config, "update_every", None)
        self._horizon: int | None = getattr(config, "time_horizon", None)
        is_padded = getattr(config, "pad_sequences", False) and config.model.memory
        self._padded_to = config.model.sequence_length if is_padded else 1
        self._batches: list[SampleBatch] = []
        self._count, self._density = 0, 1.0
        self.is_before_first_update = self._wanted is not None

    @property
    def shortfall(self) -> float:
        """About how many more decisions it takes to make an update due."""
        if self._wanted is None:
            return np.inf
        return max(self._wanted - self._count, self._wanted * _LEAST_SHARE) * self._density

    def add(self, batch: SampleBatch, rounds: int) -> SampleBatch | None:
        """Take in a rollout, and return what to learn from if an update is due.

        Args:
            batch: The rollout.
            rounds: How many rollouts make an update, unless ``update_every`` decides.
        """
        self._batches.append(batch)
        if self._wanted is not None and len(batch):
            self._count += self._size_of(batch)
        if len(self._batches) < rounds if self._wanted is None else self._count < self._wanted:
            return None
        batch, self._batches = SampleBatch.merge(self._batches), []
        if self._wanted is not None and self._horizon is not None:
            rows, agents = np.arange(len(batch)), batch["agents"]
            last_end = np.full(agents.max() + 1, -1)
            ends = self._piece_ends(batch)
            np.maximum.at(last_end, agents[ends], rows[ends])
            is_whole = rows <= last_end[agents]
            batch, self._batches = batch.take(is_whole), [batch.take(~is_whole)]
        self.is_before_first_update = False
        self._count, self._density = 0, min(len(batch) / max(self._count, 1), 1)
        return batch if len(batch) else None

    def _size_of(self, batch: SampleBatch) -> int:
        """Return the rows, with any padding, of the pieces that a rollout finishes."""
        if self._horizon is None:
            return len(batch)
        lengths = batch["t"][self._piece_ends(batch)] % self._horizon + 1
        return int((lengths + -lengths % self._padded_to).sum())

    def _piece_ends(self, batch: SampleBatch) -> NDArray[np.bool_]:
        is_cut = (batch["t"] + 1) % self._horizon == 0
        ends: NDArray[np.bool_] = batch["terminated"] | batch["truncated"] | is_cut
        return ends
