"""The storage under a replay buffer: a ring of observations, each with the step that led to it.

A slot is written once and never changed, so a checkpoint only has to add the new ones. It holds one
observation, or only the newest frame of a stack. Each slot links to the one before it in its
episode, which is where a transition finds its ``obs`` and a stack its older frames. An episode's
first observation takes slots that hold no transition.

Slots are known by *id*: the number of slots written before. An id never comes back.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from rollick.envs import EnvError
from rollick.envs.spaces import Layout, Stacked
from rollick.rl._arrays import grown
from rollick.rl.batch import SampleBatch

NONE = -1
"""The link from a slot that has no neighbour on that side."""

_OF_THE_STEP = ("actions", "rewards", "terminated", "t", "states")


class Ring:
    """Preallocated columns, indexed by ``id % capacity``.

    Attributes:
        columns: What is saved: ``frames``, their ``masks``, the ``previous`` link, and the step.
        following: The id of each slot's successor, which follows from ``previous``.
        usable: Whether a slot holds a transition whose frames are all still here.
        oldest: The first id that has not been overwritten.
        written: The next id.
        is_masked: Whether any batch has had masks.
    """

    def __init__(
        self,
        capacity: int,
        space: Space[Any] | None,
        obs_dtype: np.dtype[Any],
        *,
        action_width: int,
        mask_width: int,
        state_width: int,
    ) -> None:
        shape = () if space is None else Layout(space).shape
        self.capacity, self._is_stack = capacity, isinstance(space, Stacked)
        self.depth = shape[0] if self._is_stack else 1
        self._forms: dict[str, tuple[Any, tuple[int, ...]]] = {
            "frames": (obs_dtype, shape[self._is_stack :]),
            "masks": (np.bool_, (mask_width,)),
            "previous": (np.int64, ()),
            "actions": (np.float32, (action_width,)),
            "rewards": (np.float32, ()),
            "terminated": (np.bool_, ()),
            "t": (np.int32, ()),
            "states": (np.float32, (state_width,)),
        }
        self.oldest = self.written = 0
        self.is_masked = False
        # By agent: the id of the observation that it will next act on, plus one.
        self._latest = np.zeros(0, np.int64)

    def blank(self, count: int) -> dict[str, NDArray[Any]]:
        """Return some slots of zeros."""
        return {key: np.zeros((count, *shape), kind) for key, (kind, shape) in self._forms.items()}

    def allocate(self) -> None:
        """Make the columns."""
        self.columns = self.blank(self.capacity)
        self.following = np.zeros(self.capacity, np.int64)
        self.usable = np.zeros(self.capacity, np.bool_)

    def get(self, column: str, ids: NDArray[np.int64]) -> NDArray[Any]:
        """Return a column's entries for some ids."""
        return self.columns[column].take(ids % self.capacity, axis=0)

    def after(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return each slot's successor in its episode, or :data:`NONE`."""
        return self.following[ids % self.capacity]

    def is_usable(self, ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Tell which ids are of transitions that can still be read."""
        usable: NDArray[np.bool_] = (ids >= self.oldest) & self.usable[ids % self.capacity]
        return usable

    def observations(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        """Return the whole observations that end in these slots."""
        if not self._is_stack:
            return self.get("frames", ids)
        chain = [ids]
        for _ in range(self.depth - 1):
            chain.insert(0, self.get("previous", chain[0]))
        return self.get("frames", np.stack(chain, axis=1))

    def encode(self, batch: SampleBatch) -> dict[str, NDArray[Any]]:
        """Return the slots that hold a batch, to be appended next."""
        obs, next_obs, agents = batch["obs"], batch["next_obs"], batch["agents"]
        if self._is_stack and not np.array_equal(obs[:, 1:], next_obs[:, :-1]):
            raise EnvError(
                "The observation is a stack of frames, but a step did not shift it by one. "
                "Make FrameStackObservation the last wrapper."
            )
        ends = batch.trajectory_ends()
        starts = np.flatnonzero(np.roll(ends, 1))
        self._latest = grown(self._latest, agents.max() + 1)
        links = self._latest[agents[starts]] - 1
        resumes = (batch["t"][starts] > 0) & (links >= self.oldest + self.depth)
        resumes[resumes] = _same(self.observations(links[resumes]), obs[starts[resumes]])
        fresh = starts[~resumes]

        sizes = np.ones(len(batch), np.int64)
        sizes[fresh] += self.depth
        places = sizes.cumsum() - 1
        slots = self.blank(places[-1] + 1)
        slots["t"][:], slots["masks"][:] = NONE, True
        for name in _OF_THE_STEP:
            if name in batch:
                slots[name][places] = batch[name]
        openings = places[fresh, None] - np.arange(self.depth, 0, -1)
        slots["frames"][places] = next_obs[:, -1] if self._is_stack else next_obs
        slots["frames"][openings if self._is_stack else openings[:, 0]] = obs[fresh]
        if "next_masks" in batch:
            slots["masks"][places] = batch["next_masks"]
        if "masks" in batch:
            slots["masks"][places[fresh] - 1] = batch["masks"][fresh]
        slots["previous"] = np.arange(places[-1] + 1) + (self.written - 1)
        slots["previous"][openings[:, 0]] = NONE
        slots["previous"][places[starts[resumes]]] = links[resumes]

        self._latest[agents] = 0
        cut = ends & ~batch["terminated"] & ~batch["truncated"]
        self._latest[agents[cut]] = places[cut] + self.written + 1
        return slots

    def append(self, slots: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Write at most ``capacity`` slots. Return the ids that stop, and that start, being usable.

        Cut off at any point, it leaves nothing usable that is not whole.
        """
        ids = np.arange(len(slots["t"])) + self.written
        oldest = max(self.oldest, self.written + len(ids) - self.capacity)
        lost = [np.arange(self.oldest, oldest)]
        for _ in range(self.depth if oldest > self.oldest else 0):
            successors = self.after(lost[-1])
            lost.append(successors[successors != NONE])
        gone = np.concatenate(lost)
        self.usable[gone % self.capacity] = False
        self.oldest, places = oldest, ids % self.capacity
        for name, column in self.columns.items():
            column[places] = slots[name]
        self.following[places] = NONE
        self.written += len(ids)

        links = slots["previous"]
        is_linked = links >= oldest
        self.following[links[is_linked] % self.capacity] = ids[is_linked]
        whole = (slots["t"] != NONE) & is_linked
        for _ in range(self.depth - 1):
            links = self.get("previous", links)
            whole &= links >= oldest
        self.usable[places] = whole
        self.is_masked = self.is_masked or not slots["masks"].all()
        return gone, ids[whole]


def _same(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    equal: NDArray[np.bool_] = (a == b).all(axis=tuple(range(1, a.ndim)))
    return equal
