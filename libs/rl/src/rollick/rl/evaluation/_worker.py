"""The one sampling loop."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rollick.envs import BatchEnv, Behavior, Steps, UsageError, check_steps
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._trajectories import Trajectories
from rollick.rl.policy import Policy
from rollick.rl.policy._inputs import observation_form


@dataclass(frozen=True)
class Rollout:
    """What one call of :meth:`RolloutWorker.sample` collected.

    Attributes:
        steps: How many decisions were made.
        batches: Each behaviour's finished transitions. A decision whose outcome is still unknown
            comes in a later rollout.
        episodes: Each behaviour's finished episodes, in the order they ended.
        metrics: Numbers about the sampling itself, to log.
    """

    steps: int
    batches: Mapping[str, SampleBatch]
    episodes: Mapping[str, Episodes]
    metrics: Mapping[str, float] = field(default_factory=dict)


class RolloutWorker:
    """Runs policies in an env and collects what happens. It never changes a policy.

    Args:
        env: The env, which the caller closes.
        policies: The policy for each behaviour, or one for them all.
        explore: Whether actions are as in training, or are the most likely ones.
        place: The number of envs before these in a run, and in all, for per-worker exploration.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> env = EnvFactory("CartPole-v1")(num_envs=4)
        >>> spaces = env.behaviors["default"]
        >>> worker = RolloutWorker(env, Policy(spaces.observation_space, spaces.action_space))
        >>> worker.reset(seed=0)
        >>> worker.sample(100).batches["default"]["obs"].shape
        (100, 4)
    """

    def __init__(
        self,
        env: BatchEnv,
        policies: Policy | Mapping[str, Policy],
        *,
        explore: bool = True,
        place: tuple[int, int] | None = None,
    ) -> None:
        self.env, self._explore = env, explore
        self._place = place or (0, env.num_envs)
        self._ranked: set[str] = set()
        self._policies = policies
        self._lanes: dict[str, tuple[Policy, Trajectories]] = {}
        self._started = False

    @property
    def is_between_episodes(self) -> bool:
        """Whether a :meth:`reset` now would lose nothing."""
        return not self._started or all(log.is_between_episodes for _, log in self._lanes.values())

    def reset(self, seed: int | None = None) -> None:
        """Drop unfinished episodes and start new ones."""
        self._started = False
        for _, log in self._lanes.values():
            log.clear()
        self._record(self.env.reset(seed))
        self._started = True

    def sample(self, steps: int) -> Rollout:
        """Step the env at least once, and for as long as the decisions stay within ``steps``.

        Episodes carry on from the last call, unless that call raised.

        Raises:
            rollick.envs.EnvError: If the env returns a NaN or a wrong shape.
        """
        if not self._started:
            self.reset()
        self._started = False
        made, due = 0, sum(log.waiting for _, log in self._lanes.values())
        while not made or (made < steps and made + due <= steps):
            actions = {}
            for name, (policy, log) in self._lanes.items():
                if log.waiting:
                    ranks = self._ranks(log) if name in self._ranked else None
                    info = policy.act(*log.question(), ranks, explore=self._explore)
                    log.answer(info)
                    actions[name] = info.action
            made += due
            due = self._record(self.env.step(actions))
        batches, episodes = {}, {}
        for name, (_, log) in self._lanes.items():
            batches[name], episodes[name] = log.drain()
        self._started = True
        return Rollout(made, batches, episodes, self.env.take_metrics())

    def unfinished(self, behavior: str) -> Episodes:
        """Return a behaviour's running episodes, as far as they have come."""
        _, log = self._lanes.get(behavior) or self._open_lane(behavior)
        return log.unfinished()

    def _record(self, steps: Mapping[str, Steps]) -> int:
        """Log what the env returned, and count the agents that must act."""
        check_steps(self.env, steps)
        due = 0
        for name, step in steps.items():
            _, log = self._lanes.get(name) or self._open_lane(name)
            if step.endings is not None:
                log.add_endings(step.endings)
            if step.decisions is not None:
                log.add_decisions(step.decisions)
                due += log.waiting
        return due

    def _open_lane(self, name: str) -> tuple[Policy, Trajectories]:
        policy = self._policies if isinstance(self._policies, Policy) else self._policies.get(name)
        if policy is None:
            raise UsageError(f"No policy was given for the behaviour '{name}' of {self.env.name}.")
        spaces = self.env.behaviors[name]
        observes = observation_form(spaces.observation_space) == observation_form(
            policy.observation_space
        )
        if not observes or spaces.action_space != policy.action_space:
            raise UsageError(
                f"The policy observes {policy.observation_space} and acts in "
                f"{policy.action_space}, but {self.env.name} has {spaces.observation_space} and "
                f"{spaces.action_space}."
            )
        log = Trajectories(policy)
        self._lanes[name] = policy, log
        if policy.exploration.config.per_worker:
            self._ranked.add(name)
        return policy, log

    def _ranks(self, log: Trajectories) -> NDArray[np.float32]:
        before, total = self._place
        return ((log.waiting_agents() + before) % total / max(total - 1, 1)).astype(np.float32)


def sole_behavior(env: BatchEnv) -> tuple[str, Behavior]:
    """Return the name and spaces of an env's only behaviour.

    Raises:
        rollick.envs.UsageError: If it has several.
    """
    if len(env.behaviors) != 1:
        raise UsageError(f"{env.name} should have one behaviour, but has {list(env.behaviors)}.")
    return next(iter(env.behaviors.items()))
