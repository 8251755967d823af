"""Rollout workers in other processes, on this machine or on a cluster."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch

import rollick.runtime as rt
from rollick.envs import EnvFactory, Parameter
from rollick.rl._seeding import seed_globals
from rollick.rl.evaluation._courier import Parcel
from rollick.rl.evaluation._crew import Crew, Sampler, join, reraise
from rollick.rl.evaluation._worker import Rollout
from rollick.rl.policy import Player
from rollick.runtime.exceptions import GetTimeoutError, ObjectLostError, RayActorError, RayTaskError


class _OnRequest(Sampler):
    def sample(
        self, parcel: Parcel, steps: int, seed: int, env_seed: int | None
    ) -> tuple[Rollout, bool]:
        self.prepare()
        self.take(parcel)
        seed_globals(seed)
        if env_seed is not None:
            self.worker.reset(env_seed)
        return self.collect(steps), self.worker.is_between_episodes


_REMOTE = rt.remote(_OnRequest)


class WorkerSet:
    """Samples as one :class:`RolloutWorker` does, with the envs shared out among actors.

    Each rollout uses the current policies, statistics and mapping. A worker that crashes
    or hangs is replaced, and its part of the rollout is collected again from new episodes.

    Args:
        make_env: What builds each worker's envs.
        policies: The policies to follow, as for a :class:`RolloutWorker`.
        copies: How many envs each worker has.
        seed: For envs that can be seeded only as they are built.
        timeout: Seconds after which a rollout counts as hung. By default, 20 times the slowest so
            far and at least 60, or 1,800 for the first.
        teams: As for a :class:`RolloutWorker`.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        policies: Player | Mapping[str, Player],
        copies: Sequence[int],
        *,
        seed: int = 0,
        timeout: float | None = None,
        teams: bool = False,
    ) -> None:
        self._crew = Crew(_REMOTE, make_env, policies, copies, seed, timeout, teams)
        self._starting = {
            index: one.prepare.remote() for index, one in enumerate(self._crew.actors)
        }
        self._must_reset = set(self._starting)
        self._is_between, self._is_busy = [True] * len(copies), False

    @property
    def is_between_episodes(self) -> bool:
        """Whether a :meth:`reset` now would lose nothing."""
        return all(self._is_between)

    def reset(self, seed: int) -> None:
        """Have the next rollout start new episodes, env ``i`` of all with ``seed + i``."""
        self._crew.env_seed, self._must_reset = seed, set(range(len(self._is_between)))

    def set_parameters(self, parameters: Mapping[str, Parameter], *, reset: bool = False) -> None:
        """Set the envs' parameters, for new episodes. With ``reset``, drop the running ones."""
        self._crew.set_parameters(parameters, reset=reset)

    def sample(self, steps: int) -> Rollout:
        """Collect about ``steps`` decisions, seeding the workers from PyTorch's generator.

        Raises:
            rollick.envs.EnvError: If an env returns a bad value, or a worker fails again and again.
        """
        crew, indices = self._crew, range(len(self._is_between))
        if self._is_busy:  # The last call was cut off, and might have left a worker stuck.
            for index in indices:
                crew.replace(index)
                self._note_new(index)
        self._is_busy = True
        parcels = crew.parcels(indices)
        seeds = torch.randint(2**30, (len(indices),)).tolist()

        def ask(index: int) -> tuple[rt.ObjectRef[Any], float]:
            env_seed = crew.seed_of(index) if index in self._must_reset else None
            arguments = parcels[index], crew.share_of(index, steps), seeds[index], env_seed
            return crew.actors[index].sample.remote(*arguments), time.monotonic()

        rollouts = []
        for index, request in enumerate([ask(index) for index in indices]):
            while (result := self._collect(index, *request)) is None:
                (parcels[index],) = crew.parcels([index])
                request = ask(index)
            crew.held[index] = parcels[index].stamps
            rollout, self._is_between[index] = result
            rollouts.append((index, rollout))
        self._must_reset, self._is_busy = set(), False
        return join(rollouts, len(indices))

    def close(self) -> None:
        """Close the envs and end the workers."""
        self._crew.close(gently=not self._is_busy)

    def _collect(self, index: int, ref: rt.ObjectRef[Any], began: float) -> Any:
        """Return a worker's answer, or replace the worker and return ``None``."""
        crew = self._crew
        try:
            if (starting := self._starting.pop(index, None)) is not None:
                rt.get(starting, timeout=crew.patience(starting=True))
                began = time.monotonic()
            result = rt.get(ref, timeout=max(began + crew.patience() - time.monotonic(), 1))
        except RayTaskError as error:
            reraise(error)
        except (GetTimeoutError, RayActorError, ObjectLostError) as error:
            crew.failed(index, hung=isinstance(error, GetTimeoutError))
            self._note_new(index)
            return None
        crew.succeeded(index, time.monotonic() - began)
        return result

    def _note_new(self, index: int) -> None:
        self._starting[index] = self._crew.actors[index].prepare.remote()
        self._must_reset.add(index)
