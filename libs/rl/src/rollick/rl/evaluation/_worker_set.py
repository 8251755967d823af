"""Rollout workers in other processes, on this machine or on a cluster."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray

import rollick.runtime as rt
from rollick.envs import EnvError, EnvFactory, UsageError
from rollick.rl._seeding import seed_globals
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._worker import Rollout, RolloutWorker
from rollick.rl.policy import Policy
from rollick.runtime.exceptions import GetTimeoutError, ObjectLostError, RayActorError, RayTaskError

_log = logging.getLogger(__name__)

_ATTEMPTS = 4
_SECONDS_TO_CLOSE = 5

# Unless told otherwise, a worker has hung once it takes this much longer than any rollout before.
_PATIENCE = 20
_LEAST_SECONDS = 60
_FIRST_SECONDS = 1800


class _Sampler:
    """What lives in each actor."""

    def __init__(self, recipe: bytes, copies: int, seed: int) -> None:
        self._recipe, self._copies, self._seed = recipe, copies, seed
        self._worker: RolloutWorker | None = None

    def prepare(self) -> None:
        """Build the envs. Not in the constructor, where a user's error would look like a crash."""
        if self._worker is None:
            torch.set_num_threads(1)
            seed_globals(self._seed)
            make_env, make_policy = cloudpickle.loads(self._recipe)
            self._policy = make_policy()
            self._worker = RolloutWorker(make_env(self._copies, seed=self._seed), self._policy)

    def sample(
        self, weights: Mapping[str, NDArray[Any]], steps: int, seed: int, env_seed: int | None
    ) -> tuple[Rollout, bool]:
        self.prepare()
        assert self._worker is not None
        self._policy.set_weights(weights)
        seed_globals(seed)
        if env_seed is not None:
            self._worker.reset(env_seed)
        return self._worker.sample(steps), self._worker.is_between_episodes

    def close(self) -> None:
        if self._worker is not None:
            self._worker.env.close()


_RemoteSampler = rt.remote(_Sampler)


class WorkerSet:
    """Samples as one :class:`RolloutWorker` does, with the envs shared out among actors.

    Each rollout uses the policy's current weights and observation statistics. A worker that crashes
    or hangs is replaced, and its part of the rollout is collected again from new episodes.

    Args:
        make_env: What builds each worker's envs.
        policy: The policy to follow.
        copies: How many envs each worker has.
        seed: For envs that can be seeded only as they are built.
        timeout: Seconds after which a rollout counts as hung. By default, 20 times the slowest so
            far and at least 60, or 1,800 for the first.

    Attributes:
        replaced: How many workers have been replaced.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        policy: Policy,
        copies: Sequence[int],
        *,
        seed: int = 0,
        timeout: float | None = None,
    ) -> None:
        try:
            self._recipe = cloudpickle.dumps((make_env, policy.blank()))
        except Exception as error:
            raise UsageError(
                f"Workers need an env and a model that can be pickled: {error}"
            ) from error
        self.replaced = 0
        self._policy, self._copies, self._timeout = policy, copies, timeout
        self._offsets = [0, *accumulate(copies)]
        self._env_seed, self._slowest = seed, 0.0
        self._must_reset = set(range(len(copies)))
        self._is_between = [True] * len(copies)
        self._is_busy = False
        self._starting: dict[int, rt.ObjectRef[None]] = {}
        # Asking for CPUs is what spreads workers over a cluster. Too few must not strand any.
        share = min(1.0, int(100 * rt.available_resources().get("CPU", 0)) // len(copies) / 100)
        self._actors = [self._start(index, share) for index in range(len(copies))]

    @property
    def is_between_episodes(self) -> bool:
        """Whether a :meth:`reset` now would lose nothing."""
        return all(self._is_between)

    def reset(self, seed: int) -> None:
        """Have the next rollout start new episodes, env ``i`` of all with ``seed + i``."""
        self._env_seed, self._must_reset = seed, set(range(len(self._actors)))

    def sample(self, steps: int) -> Rollout:
        """Collect about ``steps`` decisions, seeding the workers from PyTorch's generator.

        Raises:
            rollick.envs.EnvError: If an env returns a bad value, or a worker fails again and again.
        """
        if self._is_busy:  # The last call was cut off, and might have left a worker stuck.
            for index in range(len(self._actors)):
                self._replace(index)
        self._is_busy = True
        weights = rt.put(self._policy.get_weights())
        seeds = torch.randint(2**30, (len(self._actors),)).tolist()

        def ask(index: int) -> tuple[rt.ObjectRef[Any], float]:
            share = max(steps * self._copies[index] // self._offsets[-1], 1)
            env_seed = self._env_seed + self._offsets[index] if index in self._must_reset else None
            ref = self._actors[index].sample.remote(weights, share, seeds[index], env_seed)
            return ref, time.monotonic()

        requests, rollouts = [ask(index) for index in range(len(self._actors))], []
        for index, request in enumerate(requests):
            rollout, self._is_between[index] = self._collect(index, request, ask, seeds[index])
            rollouts.append(rollout)
        self._must_reset, self._is_busy = set(), False
        return _joined(rollouts)

    def close(self) -> None:
        """Close the envs and end the workers."""
        actors, self._actors = self._actors, []
        with suppress(rt.exceptions.RayError):
            if actors and not self._is_busy:
                closing = [actor.close.remote() for actor in actors]
                rt.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
            for actor in actors:
                rt.kill(actor)

    def _start(self, index: int, cpus: float) -> Any:
        seed = self._env_seed + self._offsets[index]
        actor = _RemoteSampler.options(num_cpus=cpus).remote(
            self._recipe, self._copies[index], seed
        )
        self._starting[index] = actor.prepare.remote()
        return actor

    def _replace(self, index: int) -> None:
        rt.kill(self._actors[index])
        # With no CPUs, since the old worker's may have gone with its node.
        self._actors[index] = self._start(index, 0)
        self._must_reset.add(index)

    def _collect(
        self, index: int, request: tuple[Any, float], ask: Callable[[int], Any], seed: int
    ) -> tuple[Rollout, bool]:
        usual = max(_PATIENCE * self._slowest, _LEAST_SECONDS) if self._slowest else _FIRST_SECONDS
        limit = self._timeout or usual
        for attempt in range(1, _ATTEMPTS + 1):
            ref, began = request
            try:
                if (starting := self._starting.pop(index, None)) is not None:
                    rt.get(starting, timeout=max(limit, usual))  # Starting up is not hanging.
                    began = time.monotonic()
                result: tuple[Rollout, bool] = rt.get(
                    ref, timeout=max(began + limit - time.monotonic(), 1)
                )
            except RayTaskError as error:
                if isinstance(error.cause, EnvError | UsageError):
                    raise error.cause from None
                raise
            except (GetTimeoutError, RayActorError, ObjectLostError) as error:
                hung = isinstance(error, GetTimeoutError)
                fault = f"gave no rollout in {limit:g} s (see worker_timeout)" if hung else "died"
                if attempt == _ATTEMPTS:
                    raise EnvError(f"Worker {index} {fault}, {attempt} times in a row.") from error
                _log.warning("Worker %d %s, so a new one takes its place.", index, fault)
                # A new seed, or an episode that always ends in a crash would be played again.
                self._env_seed = seed + attempt
                self._replace(index)
                self.replaced += 1
                request = ask(index)
            else:
                self._slowest = max(self._slowest, time.monotonic() - began)
                return result
        raise AssertionError


def _joined(rollouts: Sequence[Rollout]) -> Rollout:
    """Join workers' rollouts, giving each worker agent ids of its own."""
    count, batches, episodes = len(rollouts), {}, {}
    for name in dict.fromkeys(name for rollout in rollouts for name in rollout.batches):
        parts = [
            (i, one.batches[name], one.episodes[name])
            for i, one in enumerate(rollouts)
            if name in one.batches
        ]
        renamed = [
            SampleBatch(**{**b.columns, "agents": b["agents"] * count + i}) for i, b, _ in parts
        ]
        batches[name] = SampleBatch.concat(
            [batch for batch in renamed if len(batch)] or renamed[:1]
        )
        ended = Episodes.concat(
            [dataclasses.replace(e, agents=e.agents * count + i) for i, _, e in parts]
        )
        # Interleaved, so that the last episodes are the latest of every worker.
        places = np.concatenate([np.linspace(0, 1, len(e) + 2)[1:-1] for _, _, e in parts])
        episodes[name] = ended.take(np.argsort(places, kind="stable"))
    return Rollout(sum(rollout.steps for rollout in rollouts), batches, episodes)
