"""The replay buffer: uniform or prioritized, of transitions or of sequences."""

import gc
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.execution._memory_limit import available_memory
from rollick.rl.execution._priorities import PriorityTree
from rollick.rl.execution._ring import NONE, Ring
from rollick.rl.policy import Policy

# For a slot's forward link, flag and priority.
_BOOKKEEPING_BYTES = 14
_LEAST_PRIORITY = 1e-6

_buffers: "WeakSet[ReplayBuffer]" = WeakSet()


class ReplayBuffer:
    """Keeps the latest transitions in preallocated arrays, and draws from them.

    Each observation is stored once, in its own dtype, and of a stack of frames only the newest.

    Args:
        capacity: How many observations it holds. An episode has one more than it has transitions.
        policy: Whose transitions it will hold.
        alpha: The power to which priorities are raised. With 0, draws are uniform.
        team: If its rows are those of :class:`TeamFrames`, their ``dtype``.

    Attributes:
        nbytes: The memory that it takes once full.

    Raises:
        rollick.envs.UsageError: If it would not fit in memory once full.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> from rollick.rl import RolloutWorker
        >>> env = EnvFactory("CartPole-v1")(num_envs=2)
        >>> spaces = env.behaviors["default"]
        >>> policy = Policy(spaces.observation_space, spaces.action_space)
        >>> replay = ReplayBuffer(1000, policy)
        >>> replay.add(RolloutWorker(env, policy).sample(100).batches["default"])
        >>> ids = replay.draw(32, np.random.default_rng(0))
        >>> len(replay), replay.transitions(ids, gamma=0.99, steps=3)["next_obs"].shape
        (100, (32, 4))
    """

    def __init__(
        self,
        capacity: int,
        policy: Policy,
        *,
        alpha: float = 0.0,
        team: np.dtype[Any] | None = None,
    ) -> None:
        slots = 1 if team is None else team["present"].shape[0]
        self._ring = ring = Ring(
            capacity,
            policy.observation_space if team is None else None,
            policy.encoder.dtype if team is None else team,
            action_width=slots * policy.head.width,
            mask_width=slots * sum(policy.head.branches),
            state_width=slots * policy.memory_size,
        )
        each = sum(column.nbytes for column in ring.blank(1).values()) + _BOOKKEEPING_BYTES
        self.capacity = capacity
        self.nbytes, free = each * capacity, _unpromised_memory()
        if self.nbytes > free:
            gc.collect()  # Buffers that nobody uses any longer may be among those counted.
            free = _unpromised_memory()
        if self.nbytes > free:
            raise UsageError(
                f"A replay buffer of {capacity:,} needs {self.nbytes / 1e9:,.1f} GB, and "
                f"{free / 1e9:,.1f} GB is free beside any others. "
                f"Set buffer_size below {free // each:,}."
            )
        if capacity < (least := 4 * (ring.depth + 1)):
            raise UsageError(f"buffer_size is {capacity}, but should be at least {least}.")
        ring.allocate()
        _buffers.add(self)
        self._alpha, self._tree = alpha, PriorityTree(capacity) if alpha else None

    @property
    def span(self) -> range:
        """The ids of the slots that it holds. They count every slot ever written."""
        return range(self._ring.oldest, self._ring.written)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._ring.usable))

    def add(self, batch: SampleBatch) -> None:
        """Store a rollout's transitions, at the largest priority that any has now."""
        ring = self._ring
        most = ring.capacity // (2 * ring.depth + 2)
        for start in range(0, len(batch), most):
            part = batch if len(batch) <= most else batch.take(slice(start, start + most))
            self._append(ring.encode(part))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return the ids of transitions, drawn with replacement."""
        ring, ids = self._ring, np.zeros(0, np.int64)
        while (missing := count - len(ids)) > 0:
            if self._tree is None:
                drawn = rng.integers(ring.oldest, ring.written or 1, missing + missing // 8 + 4)
            else:
                drawn = (self._tree.draw(missing, rng) - ring.oldest) % ring.capacity + ring.oldest
            ids = np.concatenate([ids, drawn[ring.is_usable(drawn)]])
            if not len(ids) and not len(self):
                raise UsageError("The replay buffer is empty.")
        return ids[:count]

    def importance(self, ids: NDArray[np.int64], beta: float) -> NDArray[np.float32]:
        """Return weights that undo a share ``beta`` of prioritizing. The largest in a row is 1."""
        if self._tree is None:
            return np.ones(ids.shape, np.float32)
        priorities = self._tree.leaves[ids % self._ring.capacity]
        weights: NDArray[np.float32] = (priorities.min(axis=-1, keepdims=True) / priorities) ** beta
        return weights

    def prioritize(self, ids: NDArray[np.int64], errors: NDArray[Any]) -> None:
        """Set transitions' priorities from their errors, skipping those since overwritten."""
        if self._tree is not None:
            kept = self._ring.is_usable(ids)
            priorities = (np.abs(errors[kept]) + _LEAST_PRIORITY) ** self._alpha
            self._tree.set(ids[kept] % self._ring.capacity, priorities)

    def transitions(
        self,
        ids: NDArray[np.int64],
        *,
        gamma: ArrayLike,
        steps: int = 1,
        rewards: Callable[[SampleBatch], NDArray[Any]] | None = None,
        observations: bool = True,
    ) -> SampleBatch:
        """Return transitions that span up to ``steps`` steps, and stop at any end of an episode.

        Besides a rollout's columns, the batch has ``steps``, how many each row really spans, and
        ``discounts``, gamma to that power. Those and ``rewards`` have a column for each gamma.

        Args:
            ids: Where each starts.
            gamma: The discount per step, or one for each reward signal.
            steps: The most steps to sum rewards over.
            rewards: Gives single steps a reward for each signal. By default, the stored one.
            observations: Whether to include ``obs`` and ``next_obs``.
        """
        ring, gammas = self._ring, np.atleast_1d(np.asarray(gamma, np.float32))

        def earned(at: NDArray[np.int64]) -> NDArray[Any]:
            if rewards is None:
                return ring.get("rewards", at)[:, None]
            return rewards(self._read(at, at, observations=True))

        lasts, spans = ids, np.ones(len(ids), np.int64)
        sums = earned(ids)
        for step in range(1, steps):
            successors = ring.after(lasts)
            goes_on = successors != NONE
            lasts, spans = np.where(goes_on, successors, lasts), spans + goes_on
            sums = sums + earned(lasts) * (goes_on[:, None] * gammas**step)
        discounts = gammas ** spans[:, None].astype(np.float32)
        batch = self._read(ids, lasts, observations)
        return batch.replace(rewards=sums.astype(np.float32), discounts=discounts, steps=spans)

    def sequences(
        self, ids: NDArray[np.int64], *, length: int, burn_in: int, **options: Any
    ) -> SampleBatch:
        """Return a window of consecutive rows around each transition, for a network with memory.

        Episodes are cut into pieces of ``length`` steps, and a window holds the piece that its
        transition lies in. Weigh a piece's rows by one over their number, and every step counts
        alike. Up to ``burn_in`` rows come before the piece to warm memory up, and ``steps`` after.

        The batch is that of :meth:`transitions`, which takes the ``options``. It has no
        ``next_obs``: a row's is the ``obs`` that is ``steps`` rows on. ``ids`` gives each row's
        transition, and ``counts`` is true for the rows of the piece.
        """
        ring = self._ring
        first, before = ids, np.zeros(len(ids), np.int64)
        into_piece = ring.get("t", ids) % length
        for _ in range(length - 1 + burn_in):
            earlier = ring.get("previous", first)
            moves = (before < into_piece + burn_in) & ring.is_usable(earlier)
            first, before = np.where(moves, earlier, first), before + moves
        seen, led_to = [ring.get("previous", first)], []
        for _ in range(burn_in + length + options.get("steps", 1)):
            led_to.append(ring.after(seen[-1]))
            seen.append(np.where(led_to[-1] != NONE, led_to[-1], seen[-1]))
        steps = np.stack(led_to, axis=1)
        place = np.arange(steps.shape[1]) - (before - into_piece)[:, None]
        counts = (steps != NONE) & (place >= 0) & (place < length)
        steps = np.where(counts, steps, first[:, None]).ravel()
        batch = self.transitions(steps, **options, observations=False)
        extra = {
            "obs": ring.observations(np.stack(seen[:-1], axis=1).ravel()),
            "states": ring.get("states", first.repeat(counts.shape[1])),
            "steps": batch["steps"] * counts.ravel(),
        }
        return batch.replace(**extra, ids=steps, counts=counts.ravel())

    def export(self, ids: range) -> dict[str, NDArray[Any]]:
        """Return some slots within :attr:`span` as plain arrays. A slot never changes."""
        chosen = np.arange(ids.start, ids.stop)
        slots = {name: self._ring.get(name, chosen) for name in self._ring.columns}
        return slots | {"frames": slots["frames"].reshape(len(ids), -1).view(np.uint8)}

    def restore(self, start: int, slots: Mapping[str, NDArray[Any]]) -> None:
        """Append what :meth:`export` returned for the ids from ``start`` on."""
        ring = self._ring
        if not ring.written:
            ring.oldest = ring.written = start
        like = ring.columns["frames"]
        frames = slots["frames"].view(like.dtype).reshape(-1, *like.shape[1:])
        for at in range(0, len(frames), ring.capacity):
            columns = {**slots, "frames": frames}.items()
            self._append({name: column[at : at + ring.capacity] for name, column in columns})

    def get_priorities(self) -> NDArray[np.float32]:
        """Return the priority of each slot in :attr:`span`, or nothing if draws are uniform."""
        if self._tree is None:
            return np.zeros(0, np.float32)
        return self._tree.leaves[np.arange(self.span.start, self.span.stop) % self._ring.capacity]

    def set_priorities(self, priorities: NDArray[np.float32]) -> None:
        """Take on what :meth:`get_priorities` returned, for a span that ended where this does."""
        if self._tree is not None:
            ids = np.arange(-len(priorities), 0) + self.span.stop
            kept = self._ring.is_usable(ids) & (priorities > 0)
            self._tree.set(ids[kept] % self._ring.capacity, priorities[kept])

    def _append(self, slots: Mapping[str, NDArray[Any]]) -> None:
        gone, new = self._ring.append(slots)
        if self._tree is not None:
            if len(gone):
                self._tree.set(gone % self._ring.capacity, 0)
            self._tree.set(new % self._ring.capacity, self._tree.largest or 1)

    def _read(
        self, firsts: NDArray[np.int64], lasts: NDArray[np.int64], observations: bool
    ) -> SampleBatch:
        ring = self._ring
        origins = ring.get("previous", firsts)
        columns = {name: ring.get(name, firsts) for name in ("actions", "rewards")}
        columns["terminated"] = ring.get("terminated", lasts)
        if observations:
            columns |= {"obs": ring.observations(origins), "next_obs": ring.observations(lasts)}
        if ring.is_masked:
            columns |= {"masks": ring.get("masks", origins), "next_masks": ring.get("masks", lasts)}
        return SampleBatch(**columns)


def _unpromised_memory() -> int:
    """Return the free memory, less what other buffers will take as they fill."""
    to_come = sum(one.nbytes - one.nbytes * len(one.span) // one.capacity for one in _buffers)
    return max(available_memory() - to_come, 0)
