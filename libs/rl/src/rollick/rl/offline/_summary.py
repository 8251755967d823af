"""Counts and spaces, from one pass over some data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple
from numpy.typing import NDArray

from rollick.envs.spaces import MASK_KEY, split
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._assembly import Part
from rollick.rl.offline._errors import DataError
from rollick.rl.offline._reader import Description, InputReader

_MOST_ROWS_TO_TELL_SPACES = 20_000_000


@dataclass
class Summary:
    """What one policy's data holds.

    Attributes:
        steps: How many transitions there are.
        episodes: How many episodes they belong to, finished or not.
        terminated: How many episodes reach a true end.
        truncated: How many are cut short, as by a time limit.
        reward_sum: The sum of all rewards.
        columns: The columns that every batch has.
        stated: What the data says of itself.
    """

    steps: int = 0
    episodes: int = 0
    terminated: int = 0
    truncated: int = 0
    reward_sum: float = 0.0
    columns: list[str] = field(default_factory=list)
    stated: Description = field(default_factory=Description)
    _extremes: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False)
    _latest: int = field(default=-1, init=False, repr=False)
    _whole_actions: bool = field(default=True, init=False, repr=False)
    _mask_size: int = field(default=0, init=False, repr=False)

    def add(self, batch: SampleBatch) -> None:
        """Count a :class:`DatasetReader`'s next batch."""
        self.columns = [name for name in batch if name in self.columns or not self.steps]
        self.steps += len(batch)
        # Episodes are numbered in order of first appearance.
        self.episodes += len(np.unique(batch["agents"][batch["agents"] > self._latest]))
        self._latest = max(self._latest, int(batch["agents"].max()))
        self.terminated += int(batch["terminated"].sum())
        self.truncated += int(batch["truncated"].sum())
        self.reward_sum += float(batch["rewards"].sum())
        self._mask_size = batch["masks"].shape[1] if "masks" in batch else self._mask_size
        # Some tools write every number with a point.
        self._whole_actions &= batch["actions"].ndim == 1 and not batch["actions"].dtype.names
        self._whole_actions = self._whole_actions and not (batch["actions"] % 1).any()
        for name, column in (("obs", "obs"), ("obs", "next_obs"), ("actions", "actions")):
            extremes = _extremes(batch[column])
            earlier = self._extremes.get(name, extremes)
            self._extremes[name] = _extremes(np.concatenate([earlier, extremes]))

    @property
    def action_range(self) -> tuple[float, float]:
        """The least and the greatest number in any action."""
        leaves = [leaf for leaf in split(self._extremes["actions"]) if leaf.size]
        return float(min(one.min() for one in leaves)), float(max(one.max() for one in leaves))

    @property
    def description(self) -> Description:
        """What the data states, with spaces that it does not state worked out from its values.

        Whole numbers count as choices, from 0 to the greatest. Continuous actions are bounded by
        ±1 if they all lie within that, and otherwise by their extremes.
        """
        stated = self.stated
        if stated.observation_space is None:
            stated = replace(stated, observation_space=_space(self._extremes["obs"], None))
        if stated.action_space is None:
            extremes = self._extremes["actions"]
            extremes = extremes.astype(np.int64) if self._whole_actions else extremes
            space = _space(extremes, stated.action_units or "env")
            if isinstance(space, Discrete) and self._mask_size:
                space = Discrete(self._mask_size)
            stated = replace(stated, action_space=space)
        return stated


def summarize(parts: Iterable[Part]) -> dict[str, Summary]:
    """Return a summary for each policy.

    Args:
        parts: What :meth:`DatasetReader.parts` returns.
    """
    summaries: dict[str, Summary] = {}
    for _ in counted(parts, summaries):
        pass
    return summaries


def find_spaces(
    readers: Sequence[InputReader], observation_space: Any, action_space: Any
) -> tuple[Any, Any]:
    """Return the spaces given, or else those that the data states, or else those that it shows."""
    stated = readers[0].description
    summary = Summary(
        stated=replace(
            stated,
            observation_space=stated.observation_space
            if observation_space is None
            else observation_space,
            action_space=stated.action_space if action_space is None else action_space,
        )
    )
    if summary.stated.observation_space is None or summary.stated.action_space is None:
        for reader in readers:
            for batch in reader:
                # A user's reader may never end.
                if summary.steps > _MOST_ROWS_TO_TELL_SPACES:
                    break
                try:
                    summary.add(batch)
                except (ValueError, TypeError):
                    raise DataError(f"{reader!r} has other shapes than {readers[0]!r}.") from None
        if not summary.steps:
            raise DataError(f"{readers[0]!r} holds no transitions.")
    return summary.description.observation_space, summary.description.action_space


def counted(parts: Iterable[Part], summaries: dict[str, Summary]) -> Iterator[Part]:
    """Pass parts on, adding each to its policy's summary."""
    for part in parts:
        summaries.setdefault(part.policy_id, Summary(stated=part.description)).add(part.batch)
        yield part


def _extremes(column: NDArray[Any]) -> NDArray[Any]:
    """Return two rows: each number's least value, and its greatest."""
    both = np.empty((2, *column.shape[1:]), column.dtype)
    for out, leaf in zip(split(both), split(column), strict=True):
        out[0], out[1] = leaf.min(axis=0), leaf.max(axis=0)
    return both


def _space(extremes: NDArray[Any], action_units: str | None) -> Space[Any]:
    if names := extremes.dtype.names:
        parts: Mapping[str, Space[Any]] = {
            name: _space(extremes[name], action_units) for name in names if name != MASK_KEY
        }
        if set(names) == set(map(str, range(len(names)))):
            return Tuple([parts[str(index)] for index in range(len(names))])
        return Dict(dict(parts))
    (low, high), shape, whole = extremes, extremes.shape[1:], extremes.dtype.kind != "f"
    if whole and not shape:
        return Discrete(int(high) - min(int(low), 0) + 1, start=min(int(low), 0))
    if action_units is None:
        if whole and (extremes.dtype == np.uint8 or _is_image(extremes)):
            return Box(0, 255, shape, np.uint8)
        return Box(-np.inf, np.inf, shape, np.float32)
    if whole:
        start = np.minimum(low.astype(np.int64), 0)
        return MultiDiscrete(high - start + 1, start=start)
    if action_units == "normalized" or np.abs(extremes).max(initial=0) <= 1:
        return Box(-1, 1, shape, np.float32)
    flat = low == high
    return Box(np.float32(low - flat), np.float32(high + flat), shape, np.float32)


def _is_image(extremes: NDArray[Any]) -> bool:
    return extremes.ndim == 4 and extremes.min() >= 0 and 1 < extremes.max() <= 255
