"""Sampling that goes on while the learner learns."""

import dataclasses
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import rollick.runtime as rt
from rollick.envs import EnvFactory, Parameter
from rollick.rl.batch import MultiAgentBatch
from rollick.rl.evaluation import Rollout
from rollick.rl.evaluation._courier import Parcel, Stamps
from rollick.rl.evaluation._crew import Crew, Sampler, join, reraise
from rollick.rl.policy import Player
from rollick.runtime.exceptions import RayTaskError
from rollick.streaming.channels import Channel, ChannelBrokenError, DataReader, DataWriter, Window

_SECONDS_BETWEEN_CHECKS = 1.0


class _Streamer(Sampler):
    """Samples in one thread, while others take the learner's newest weights."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._newest: tuple[int, Any] = -1, None
        self._offering, self._streaming = threading.Lock(), threading.Lock()

    def offer(self, version: int, parcel: Parcel) -> None:
        with self._offering:  # Calls on different threads may overtake each other.
            if version > self._newest[0]:
                self._newest = version, parcel

    def stream(self, channel: Channel, steps: int, seed: int, *first: Any) -> None:
        self.offer(*first)
        with self._streaming, suppress(ChannelBrokenError), DataWriter([channel]) as writer:
            try:
                self.prepare()
                self.take(first[1])
                self.worker.reset(seed)
                self._send_for_ever(writer, steps)
            except ChannelBrokenError:
                raise
            except Exception as error:
                writer.write(RayTaskError.from_exception("A worker", error))
                writer.flush()
                raise

    def close(self) -> None:
        with self._streaming:
            super().close()

    def _send_for_ever(self, writer: DataWriter, steps: int) -> None:
        used = -1
        while True:
            # Before sampling, not after: a rollout that had to wait would be that much staler.
            writer.wait_for_credit()
            version, parcel = self._newest
            if version != used:
                self.take(parcel)
            used, began = version, time.monotonic()
            rollout = self.collect(steps)
            writer.write((rollout, version, self.held, time.monotonic() - began))


_REMOTE = rt.remote(max_concurrency=3)(_Streamer)


@dataclasses.dataclass
class _Feed:
    """The channel of a worker, and when it last gave something."""

    worker: int
    heard_at: float = dataclasses.field(default_factory=time.monotonic)
    heard_on_read: int = 0
    is_starting: bool = True


class AsyncSampler:
    """Workers that sample all the time and stream their rollouts, for any algorithm to learn from.

    Each :meth:`sample` offers the workers the policy's current weights, and takes the rollouts that
    are ready, whoever made them, so a slow worker holds nobody up. A worker may be ``window``
    rollouts ahead of the learner and then waits, which is what bounds the *lag*: how many updates
    the policy has had since a rollout's weights. A worker that crashes or hangs is replaced.

    Args:
        make_env: What builds each worker's envs.
        policies: The policies to follow, as for a :class:`~rollick.rl.evaluation.RolloutWorker`.
        copies: How many envs each worker has.
        window: How many unread rollouts a worker may have.
        seed: The seed of the first env.
        timeout: As for :class:`~rollick.rl.evaluation.WorkerSet`.
        teams: Likewise.

    Attributes:
        is_between_episodes: Always false.
    """

    is_between_episodes = False

    def __init__(
        self,
        make_env: EnvFactory,
        policies: Player | Mapping[str, Player],
        copies: Sequence[int],
        *,
        window: int = 2,
        seed: int = 0,
        timeout: float | None = None,
        teams: bool = False,
    ) -> None:
        self._window = Window(messages=window, bytes=1 << 62)
        self._crew = Crew(_REMOTE, make_env, policies, copies, seed, timeout, teams)
        self._reader = DataReader()
        self._feeds: dict[int, _Feed] = {}
        self._version = self._reads = 0
        # For each worker, the parcels that it may have taken since its last rollout, by version.
        self._offered: list[dict[int, Stamps]] = [{} for _ in copies]

    def reset(self, seed: int) -> None:
        """Set the seed of workers that have yet to start. Running episodes go on."""
        self._crew.env_seed = seed

    def set_parameters(self, parameters: Mapping[str, Parameter], *, reset: bool = False) -> None:
        """Set the envs' parameters, for new episodes. With ``reset``, drop the running ones."""
        self._crew.set_parameters(parameters, reset=reset)

    def sample(self, steps: int) -> Rollout:
        """Return at least about ``steps`` decisions, with the lag in its ``metrics``.

        Raises:
            rollick.envs.EnvError: If an env returns a bad value, or a worker fails again and again.
        """
        crew = self._crew
        self._version += 1
        for index, parcel in enumerate(crew.parcels(range(len(crew.actors)))):
            crew.actors[index].offer.remote(self._version, parcel)
            self._offered[index][self._version] = parcel.stamps
            self._note_held(index, crew.held[index])
        rollouts, lags, asked = [], [], 0
        wanted = sum(crew.share_of(index, steps) for index in range(len(crew.actors)))
        while asked < wanted:
            self._connect_new(steps)
            if received := self._receive():
                index, rollout, version = received
                rollouts.append((index, rollout))
                lags.append(self._version - version)
                asked += crew.share_of(index, steps)
        joined = join(rollouts, len(crew.actors))
        metrics = {"policy_lag": float(np.mean(lags)), "policy_lag_max": max(lags)}
        return dataclasses.replace(joined, metrics={**joined.metrics, **metrics})

    def close(self) -> None:
        """Close the envs and end the workers."""
        self._reader.close()
        self._crew.close(gently=True)

    def _connect_new(self, steps: int) -> None:
        crew = self._crew
        if len(self._feeds) == len(crew.actors):
            return
        for index in set(range(len(crew.actors))) - {feed.worker for feed in self._feeds.values()}:
            channel, share = Channel(self._window), crew.share_of(index, steps)
            self._feeds[self._reader.add(channel)] = _Feed(index, heard_on_read=self._reads)
            crew.actors[index].stream.remote(
                channel, share, crew.seed_of(index), self._version, *crew.parcels([index])
            )

    def _receive(self) -> tuple[int, Rollout, int] | None:
        """Return a worker's index, its next rollout and that one's version, if any comes soon."""
        self._reads += 1
        try:
            message = self._reader.read(_SECONDS_BETWEEN_CHECKS)
        except ChannelBrokenError as error:
            self._drop(error.channel, hung=False)
            return None
        except TimeoutError:
            self._drop_overdue(0)
            return None
        if isinstance(message, RayTaskError):
            reraise(message)
        if (feed := self._feeds.get(self._reader.channel)) is None:
            return None  # The last words of one that has been replaced.
        rollout, version, held, seconds = message
        feed.heard_at, feed.heard_on_read, feed.is_starting = time.monotonic(), self._reads, False
        self._crew.succeeded(feed.worker, seconds)
        offered = self._offered[feed.worker]
        self._offered[feed.worker] = {n: stamps for n, stamps in offered.items() if n > version}
        self._note_held(feed.worker, held)
        # Channels take turns, so one that has been passed over twice has nothing waiting.
        self._drop_overdue(2 * len(self._feeds))
        return feed.worker, self._without_the_removed(rollout, held), version

    def _note_held(self, index: int, held: Stamps) -> None:
        """Count on a worker to have only what no parcel on its way would have it drop."""
        later = self._offered[index].values()
        self._crew.held[index] = {
            name: stamp for name, stamp in held.items() if all(name in one for one in later)
        }

    def _without_the_removed(self, rollout: Rollout, held: Stamps) -> Rollout:
        """Leave out what is of policies that have since been frozen, removed or replaced."""
        policies = self._crew.policies
        kept = {
            name
            for name in rollout.episodes
            if name in policies and policies.birth(name) == held[name][0]
        }
        learners = kept if policies.trainable is None else kept.intersection(policies.trainable)
        return dataclasses.replace(
            rollout,
            batches=MultiAgentBatch({k: b for k, b in rollout.batches.items() if k in learners}),
            episodes={name: one for name, one in rollout.episodes.items() if name in kept},
        )

    def _drop_overdue(self, reads: int) -> None:
        for channel, feed in list(self._feeds.items()):
            is_late = time.monotonic() - feed.heard_at > self._crew.patience(
                starting=feed.is_starting
            )
            if is_late and self._reads - feed.heard_on_read > reads:
                self._drop(channel, hung=True)

    def _drop(self, channel: int, *, hung: bool) -> None:
        if feed := self._feeds.pop(channel, None):
            self._crew.failed(feed.worker, hung=hung)
