"""Replay of logged data, alone or blended with live experience."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.spaces import Stacked
from rollick.rl.batch import SampleBatch
from rollick.rl.execution._replay import ReplayBuffer
from rollick.rl.offline import SAMPLER, DataError, InputConfig, InputReader, open_input
from rollick.rl.offline._episodes import jumps
from rollick.rl.offline._mixing import join_common
from rollick.rl.offline._raw import context_for, for_learning
from rollick.rl.policy import Policy

# How many times a row is drawn, on average, while a data set too large to hold streams past.
_DRAWS_PER_ROW = 4
# The buffer keeps a table by agent. It checks that a trajectory really goes on, so ids may collide.
_MOST_AGENTS = 2**20
# The buffer adds a large batch in parts, each of which may take slots for a first observation.
_SPARE = 64


class _Logged:
    """One reader's transitions in a buffer: all of them if they fit, or else a moving window."""

    def __init__(self, reader: InputReader, policy: Policy, most: int, normalizes: bool) -> None:
        self._reader, self._policy = reader, policy
        space = policy.observation_space
        depth = space.shape[0] if isinstance(space, Stacked) else 1
        slots, self._fits = 0, True
        for batch in reader:
            if normalizes:
                policy.encoder.update(batch["obs"])
            slots += len(batch) + depth * int((batch.trajectory_ends() | jumps(batch)).sum())
            if slots > most:
                self._fits = False
                break
        if not slots:
            raise DataError(f"{reader!r} holds no transitions.")
        self.buffer = ReplayBuffer(min(slots, most) + _SPARE * depth, policy)
        self._first, self._read = min(slots, most), 0
        self._stream = self._endless(most // 8 + 1)
        for batch in reader if self._fits else ():
            self._add(batch)
        self.advance(0)

    def advance(self, draws: float) -> None:
        """Move the window to where it belongs after so many draws, in a resumed run too."""
        while not self._fits and self._read < self._first + draws / _DRAWS_PER_ROW:
            self._add(next(self._stream))

    def _endless(self, rows: int) -> Iterator[SampleBatch]:
        while True:
            batch = self._reader.next()
            yield from (batch.take(slice(at, at + rows)) for at in range(0, len(batch), rows))

    def _add(self, batch: SampleBatch) -> None:
        batch = for_learning(batch, self._policy)
        self.buffer.add(batch.replace(agents=batch["agents"] % _MOST_AGENTS))
        self._read += len(batch)


class ReplayMix:
    """Draws from logged sources, and from a live buffer, in proportion to their weights.

    It reads as a :class:`ReplayBuffer` does. Logged rows are drawn uniformly.

    Args:
        sources: What :func:`~rollick.rl.offline.open_input` takes. Of a mapping, each source gets a
            buffer of its own, and ``"sampler"`` stands for ``live``.
        policy: Whose spaces the data must fit.
        config: How to read it.
        capacity: The most observations to hold of each source. A larger one streams through.
        live: The buffer of live experience.
        normalizes: Whether the data goes into the policy's observation statistics.

    Raises:
        rollick.rl.offline.DataError: If the data cannot be read or does not fit.
    """

    def __init__(
        self,
        sources: Any,
        policy: Policy,
        config: InputConfig,
        *,
        capacity: int,
        live: ReplayBuffer | None = None,
        normalizes: bool = False,
    ) -> None:
        weights = sources if isinstance(sources, Mapping) else {sources: 1}
        weights = {source: weight for source, weight in weights.items() if weight}
        self._shares = np.array([*weights.values()]) / sum(weights.values())
        self._buffers: list[ReplayBuffer] = []
        self._logged: list[tuple[_Logged, float]] = []
        for source, share in zip(weights, self._shares, strict=True):
            if source == SAMPLER and live is not None:
                self._buffers.append(live)
                continue
            reader = open_input(source, context_for(policy, config))
            logged = _Logged(reader, policy, capacity, normalizes)
            self._logged.append((logged, share))
            self._buffers.append(logged.buffer)
        if normalizes and any("masks" in one for one in self._samples()):
            policy.is_masked = True

    @property
    def size(self) -> int:
        """How many transitions it now holds."""
        return sum(map(len, self._buffers))

    def advance(self, draws: int) -> None:
        """Stream on through sources too large to hold, given the rows drawn in the whole run."""
        for logged, share in self._logged:
            logged.advance(draws * share)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return the ids of transitions, each of which also tells its source."""
        kinds = len(self._buffers)
        if kinds == 1:
            return self._buffers[0].draw(count, rng)
        ids = rng.choice(kinds, count, p=self._shares)
        for index, buffer, rows in list(self._by_source(ids)):
            ids[rows] = buffer.draw(len(rows), rng) * kinds + index
        return ids

    def importance(self, ids: NDArray[np.int64], beta: float) -> NDArray[np.float32]:
        """Return weights that undo a share ``beta`` of the live buffer's prioritizing."""
        flat, weights = ids.ravel(), np.ones(ids.size, np.float32)
        for _, buffer, rows in self._by_source(flat) if len(self._buffers) > 1 else ():
            weights[rows] = buffer.importance(flat[rows] // len(self._buffers), beta)
        return weights.reshape(ids.shape)

    def prioritize(self, ids: NDArray[np.int64], errors: NDArray[Any]) -> None:
        """Set the priorities of the live transitions among these."""
        for _, buffer, rows in self._by_source(ids):
            buffer.prioritize(ids[rows] // len(self._buffers), errors[rows])

    def transitions(self, ids: NDArray[np.int64], **options: Any) -> SampleBatch:
        """Return what :meth:`ReplayBuffer.transitions` would."""
        return self._gather(ids, lambda buffer, own: buffer.transitions(own, **options))

    def sequences(self, ids: NDArray[np.int64], **options: Any) -> SampleBatch:
        """Return what :meth:`ReplayBuffer.sequences` would."""
        return self._gather(ids, lambda buffer, own: buffer.sequences(own, **options))

    def _samples(self) -> Sequence[SampleBatch]:
        rng = np.random.default_rng(0)
        return [one.transitions(one.draw(1, rng), gamma=1) for one in self._buffers]

    def _by_source(self, ids: NDArray[np.int64]) -> Iterator[tuple[int, ReplayBuffer, Any]]:
        for index, buffer in enumerate(self._buffers):
            if len(rows := np.flatnonzero(ids % len(self._buffers) == index)):
                yield index, buffer, rows

    def _gather(
        self, ids: NDArray[np.int64], read: Callable[[ReplayBuffer, Any], SampleBatch]
    ) -> SampleBatch:
        kinds = len(self._buffers)
        if kinds == 1:
            return read(self._buffers[0], ids)
        parts, places = [], []
        for index, buffer, rows in self._by_source(ids):
            part = read(buffer, ids[rows] // kinds)
            parts.append(part.replace(ids=part["ids"] * kinds + index) if "ids" in part else part)
            places.append(rows.repeat(len(part) // len(rows)))
        return join_common(parts).take(np.argsort(np.concatenate(places), kind="stable"))
