"""Experience as columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["MultiAgentBatch", "SampleBatch"]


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

    If the env pays groups, ``group_rewards`` holds what the agent's earned. For an algorithm that
    trains teams, agents with the same ``groups`` and ``ticks`` acted together, ``team_sizes`` tells
    how many did, and ``world_states`` and ``next_world_states`` hold any global state.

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

    @classmethod
    def merge(cls, batches: Sequence["SampleBatch"]) -> "SampleBatch":
        """Join rollouts' batches, oldest first, so that each agent's rows are still together.

        A batch from before the env first gave masks or group rewards gets neutral ones.
        """
        full = [batch for batch in batches if len(batch)]
        if len(full) < 2:
            return (full or batches)[0]
        for name, neutral in (("masks", True), ("next_masks", True), ("group_rewards", 0.0)):
            for like in [batch[name] for batch in full if name in batch][:1]:
                full = [
                    one
                    if name in one
                    else one.replace(**{name: np.full((len(one), *like.shape[1:]), neutral)})
                    for one in full
                ]
        joined, seen = cls.concat(full), [np.unique(batch["agents"]) for batch in full]
        if len(np.unique(np.concatenate(seen))) == sum(map(len, seen)):
            return joined
        return joined.take(np.argsort(joined["agents"], kind="stable"))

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

    def renumbered(self, count: int, index: int) -> "SampleBatch":
        """Return the batch with ids that those from ``count - 1`` other sources cannot share."""
        ids = self.select("agents", "groups").columns if count > 1 else {}
        return self.replace(**{name: column * count + index for name, column in ids.items()})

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


class MultiAgentBatch(Mapping[str, SampleBatch]):
    """A :class:`SampleBatch` for each policy, by id.

    Args:
        batches: The batches.

    Example:
        >>> batch = MultiAgentBatch({"a": SampleBatch(t=[0, 1]), "b": SampleBatch(t=[0])})
        >>> list(batch), batch.rows
        (['a', 'b'], 3)
    """

    def __init__(self, batches: Mapping[str, SampleBatch]) -> None:
        self._batches = dict(batches)

    @classmethod
    def merge(cls, parts: Sequence[Mapping[str, SampleBatch]]) -> "MultiAgentBatch":
        """Join each policy's batches with :meth:`SampleBatch.merge`."""
        ids = dict.fromkeys(name for part in parts for name in part)
        return cls({name: SampleBatch.merge([p[name] for p in parts if name in p]) for name in ids})

    @property
    def rows(self) -> int:
        """The number of transitions, of all policies."""
        return sum(map(len, self._batches.values()))

    def __getitem__(self, policy_id: str) -> SampleBatch:
        return self._batches[policy_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def __repr__(self) -> str:
        return f"MultiAgentBatch({self._batches})"
