"""Where a run's envs are stepped: here, in helper processes, or in workers."""

from contextlib import ExitStack, closing
from typing import Any

import gymnasium

from rollick.envs import BatchEnv, EnvFactory, UsageError
from rollick.rl.algorithms import Config
from rollick.rl.evaluation import RolloutWorker, WorkerSet, agents_of
from rollick.rl.execution import AsyncSampler
from rollick.rl.policy import PolicyMap
from rollick.rl.trainer._idle import Idle
from rollick.runtime.process import count_cpus

# Packages whose envs draw only from their own `np_random`. No trial could prove that of others.
_SELF_CONTAINED = ("gymnasium.envs.", "ale_py.", "pettingzoo.", "pettingzoo:", "mpe2.", "mpe2:")


class Sampling:
    """Builds a run's envs and what samples from them, and has ``closer`` close them.

    Attributes:
        env: The envs or, with workers, one copy that only tells what they are like.
        config: The config, with the defaults that this kind of env changes.
        num_envs: How many there are in all.
        agents_per_env: About how many agents each has.
    """

    env: BatchEnv

    def __init__(self, config: Config, make_env: EnvFactory, seed: int, closer: ExitStack) -> None:
        if make_env.is_external:
            config = _for_external_env(config)
        self.config, self.make_env, self._seed, self._closer = config, make_env, seed, closer
        self.agents_per_env = 1
        automatic = min(count_cpus(), config.num_envs) if config.asynchronous else 0
        workers = automatic if config.workers == "auto" else config.workers
        self._copies: list[int] = []
        if config.is_offline:
            with make_env(1, seed=seed) as self.env:
                self.num_envs = config.num_envs
        elif not workers:
            processes = None if config.workers == "auto" and _is_self_contained(config) else 1
            self.env = make_env(config.num_envs, seed=seed, processes=processes)
            self.num_envs = closer.enter_context(self.env).num_envs
            self._count_agents()
        else:
            with make_env(1, seed=seed) as self.env:
                self._copies = self._share_out(workers)
                self._count_agents()
            self.num_envs = sum(self._copies)
        if "num_envs" in config.model_fields_set and config.num_envs != self.num_envs:
            raise UsageError(
                f"num_envs is {config.num_envs}, but {self.env.name} is a vector env of "
                f"{self.env.num_envs}. Leave num_envs unset, or give the env's factory a num_envs "
                "parameter."
            )

    def start(
        self, policies: PolicyMap, *, teams: bool
    ) -> RolloutWorker | WorkerSet | AsyncSampler | Idle:
        """Return what samples with these policies."""
        if self.config.is_offline:
            return Idle(policies)
        if not self._copies:
            return RolloutWorker(self.env, policies, teams=teams)
        config, arguments = self.config, (self.make_env, policies, self._copies)
        options: dict[str, Any] = {
            "seed": self._seed,
            "timeout": config.worker_timeout,
            "teams": teams,
        }
        if config.asynchronous:
            streaming = AsyncSampler(*arguments, window=config.rollouts_ahead, **options)
            return self._closer.enter_context(closing(streaming))
        return self._closer.enter_context(closing(WorkerSet(*arguments, **options)))

    def _count_agents(self) -> None:
        self.agents_per_env = len(agents_of(self.env.behaviors))
        if self.make_env.is_external:
            asked = (one.decisions for one in self.env.reset(self._seed).values())
            count = sum(len(one.agents) for one in asked if one is not None)
            self.agents_per_env = max(count // self.env.num_envs, 1)

    def _share_out(self, workers: int) -> list[int]:
        if self.env.num_envs > 1:
            return [self.env.num_envs] * workers
        count = self.config.num_envs
        if workers > count and "num_envs" in self.config.model_fields_set:
            raise UsageError(f"workers is {workers}, but there are only {count} envs to share out.")
        return [len(range(index, max(count, workers), workers)) for index in range(workers)]


def _for_external_env(config: Config) -> Config:
    """Start no more programs than were asked for, and for the Editor, which is one, no others."""
    changes: dict[str, Any] = {} if "num_envs" in config.model_fields_set else {"num_envs": 1}
    changes |= {"eval_every": 0} if config.eval_every is None else {}
    if str(config.env).lower().replace(" ", "") == "unity:editor":
        if config.eval_every or config.workers not in (0, "auto"):
            raise UsageError(
                "There is only one Unity Editor, so eval_every and workers need a build."
            )
        changes["workers"] = 0
    return config.model_copy(update=changes)


def _is_self_contained(config: Config) -> bool:
    """Tell whether an env is known to share nothing, not even a generator, with its program."""
    name = str(config.env)
    spec = gymnasium.registry.get(name.rpartition(":")[2])
    is_known = (name if spec is None else str(spec.entry_point)).startswith(_SELF_CONTAINED)
    is_plain = all(isinstance(one, str | int | float | None) for one in config.env_kwargs.values())
    return is_known and is_plain and all(str(one.name).isidentifier() for one in config.wrappers)
