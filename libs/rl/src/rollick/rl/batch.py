"""Experience as columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["SampleBatch"]


class SampleBatch:
    """Transitions as named arrays of equal length, one row each.

    In a batch from a rollout, each agent's rows are together and in time order. It has these
    columns:

    ============== ==================================================================
    ``obs``        What the agent saw.
    ``masks``      The actions that it was allowed, if the env gives masks.
    ``states``     What it remembered until then, if the policy has memory.
    ``actions``    The raw action: what the policy drew, before scaling and clipping.
    ``log_probs``  The log-probability of each part of that draw.
    ``rewards``    What the agent earned until its next decision or its ending.
    ``next_obs``   What it saw then: at an ending, the final observation.
    ``next_masks`` What it was allowed then, if the env gives masks.
    ``terminated`` Whether the episode reached a true end.
    ``truncated``  Whether the episode was cut short, by a time limit for instance.
    ``agents``     The agent's id.
    ``t``          How many decisions the agent had made in this episode before.
    ============== ==================================================================

    Args:
        **columns: The arrays, by name.

    Example:
        >>> batch = SampleBatch(rewards=[1.0, 0.0, 2.0], actions=[0, 1, 1])
        >>> len(batch), batch.take(batch["actions"] == 1)["rewards"].tolist()
        (3, [0.0, 2.0])
    """

    def __init__(self, **columns: ArrayLike) -> None:
        self._columns = {name: np.asarray(column) for name, column in columns.items()}
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"Columns must have one length, but these have {lengths}.")
        self._length = max(lengths.values(), default=0)

    @classmethod
    def concat(cls, batches: Sequence["SampleBatch"]) -> "SampleBatch":
        """Join batches that have the same columns, end to end."""
        names = {frozenset(batch) for batch in batches}
        if len(names) != 1:
            raise ValueError(f"Batches must share their columns, but have {[*map(sorted, names)]}.")
        return cls(**{name: np.concatenate([b[name] for b in batches]) for name in batches[0]})

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        """The arrays, by name."""
        return self._columns

    def take(self, rows: slice | ArrayLike) -> "SampleBatch":
        """Return the rows that a slice, a mask or an array of indices selects."""
        index: Any = rows
        return SampleBatch(**{name: column[index] for name, column in self._columns.items()})

    def replace(self, **columns: ArrayLike) -> "SampleBatch":
        """Return a batch with these columns added, or in place of those of the same name."""
        return SampleBatch(**{**self._columns, **columns})

    def select(self, *names: str) -> "SampleBatch":
        """Return a batch with only those of the named columns that this one has."""
        return SampleBatch(**{name: self[name] for name in names if name in self})

    def trajectory_ends(self) -> NDArray[np.bool_]:
        """Mark each row whose next step is not the next row, as when its episode ends."""
        ends: NDArray[np.bool_] = self["terminated"] | self["truncated"]
        agents, t = self["agents"], self["t"]
        ends[:-1] |= (agents[1:] != agents[:-1]) | (t[1:] != t[:-1] + 1)
        ends[-1:] = True
        return ends

    def first_episodes(self, agents: ArrayLike) -> "SampleBatch":
        """Return these agents' rows, up to the first ending of each."""
        done = self["terminated"] | self["truncated"]
        before = np.cumsum(done) - done
        _, firsts, owners = np.unique(self["agents"], return_index=True, return_inverse=True)
        return self.take(np.isin(self["agents"], agents) & (before == before[firsts][owners]))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"SampleBatch({len(self)} rows of {', '.join(self)})"
