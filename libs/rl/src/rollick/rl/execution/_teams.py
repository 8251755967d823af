"""Who acted together: a rollout's rows as team steps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.rl.batch import SampleBatch

# Rows whose teammates have not come after so many batches belong to an episode that was abandoned.
_MOST_WAITS = 256


class TeamSteps:
    """Sorts a batch's rows into *steps*: those of one group at one tick.

    Steps are numbered by group, and then in time order.

    Args:
        batch: A rollout with ``groups`` and ``ticks``.

    Attributes:
        of: Each row's step.
        ranks: Each row's place in its step.
        sizes: How many rows each step has.
        firsts: A row of each step.

    Example:
        >>> steps = TeamSteps(SampleBatch(groups=[0, 0, 0], ticks=[1, 2, 1]))
        >>> steps.of.tolist(), steps.sum(np.array([1, 2, 4])).tolist()
        ([0, 1, 0], [5.0, 2.0])
    """

    def __init__(self, batch: SampleBatch) -> None:
        groups, ticks = batch["groups"], batch["ticks"]
        self._order = order = np.lexsort((ticks, groups))
        opens = np.ones(len(order), np.bool_)
        opens[1:] = (np.diff(groups[order]) != 0) | (np.diff(ticks[order]) != 0)
        self._starts = starts = np.flatnonzero(opens)
        self.sizes, self.firsts = np.diff(starts, append=len(order)), order[starts]
        self.of, self.ranks = np.empty((2, len(order)), np.int64)
        self.of[order] = opens.cumsum() - 1
        self.ranks[order] = np.arange(len(order)) - starts.repeat(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def members(self, step: int) -> NDArray[np.int64]:
        """Return the rows of a step."""
        return self._order[self._starts[step] :][: self.sizes[step]]

    def sum(self, column: NDArray[Any]) -> NDArray[np.float64]:
        """Return each step's sum of a column."""
        return np.add.reduceat(column[self._order], self._starts, dtype=np.float64)

    def mean(self, column: NDArray[Any], among: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return each step's mean over the rows ``among``, or over all where it has none."""
        among = among | (self.sum(among) == 0)[self.of]
        weights = among.reshape(-1, *[1] * (column.ndim - 1))
        return self.sum(np.where(weights, column, 0)) / self.sum(weights)

    def rewards(self, batch: SampleBatch) -> NDArray[np.float64]:
        """Return what each step earned: all its members' rewards, and their group's once."""
        total = self.sum(batch["rewards"])
        if "group_rewards" not in batch:
            return total
        # One that leaves between decisions misses the rest of what its group earns.
        return total + self.mean(batch["group_rewards"], ~batch["terminated"])

    def table(self, slots: int, length: int = 1) -> NDArray[np.int64]:
        """Return the rows as windows of ``(slots, length)``, with -1 where there is nobody."""
        table = np.full((-(-len(self) // length), slots, length), -1)
        table[self.of // length, self.ranks, self.of % length] = np.arange(len(self.of))
        return table


class WaitingRoom:
    """Keeps the rows of a team step that a rollout's end cut apart, until the rest have come."""

    def __init__(self) -> None:
        # It need not be saved, since unfinished episodes restart on resuming.
        self._held: list[SampleBatch] = []

    def whole_steps(self, batch: SampleBatch) -> SampleBatch:
        """Return the steps, of this batch and of those held, that have all their rows."""
        batch = batch.replace(waits=np.zeros(len(batch), np.int64))
        if self._held:
            held, self._held = SampleBatch.merge(self._held[::-1]), []
            # An agent's time runs backwards when its worker has been replaced.
            earliest = np.full(max(held["agents"].max(), batch["agents"].max()) + 1, np.inf)
            agents, firsts = np.unique(batch["agents"], return_index=True)
            earliest[agents] = batch["ticks"][firsts]
            is_live = (held["ticks"] < earliest[held["agents"]]) & (held["waits"] < _MOST_WAITS)
            batch = SampleBatch.merge([held.take(is_live), batch])
        steps = TeamSteps(batch)
        is_whole = steps.sizes[steps.of] >= batch["team_sizes"]
        if is_whole.all():
            return batch
        self.hold(batch.take(~is_whole))
        return batch.take(is_whole)

    def hold(self, rows: SampleBatch) -> None:
        """Keep rows that :meth:`whole_steps` returned, to return them again with the next batch."""
        if len(rows):
            self._held.append(rows.replace(waits=rows["waits"] + 1))
