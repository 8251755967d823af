"""What the trainer needs of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from rollick.envs import Behavior
from rollick.rl.algorithms._config import Config
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Learner, ReplayBuffer, Tutor
from rollick.rl.exploration import Schedule
from rollick.rl.policy import Policy
from rollick.rl.rewards import Rewards


class Algorithm(nn.Module, ABC):
    """Improves one policy from experience.

    The trainer calls :meth:`prepare`, collects :attr:`steps_per_iteration` decisions, calls
    :meth:`train_on`, and repeats. A subclass writes :meth:`learn`. Whatever must survive a resume
    is a parameter or buffer of this module, or is in its :attr:`replay`.

    Args:
        config: An instance of :attr:`config_class`.
        policy: The policy to improve.

    Attributes:
        config_class: The config with this algorithm's keys.
        trains_teams: Whether its batches need the columns that tell who acted together.
        steps_per_iteration: How many decisions it wants between calls of :meth:`learn`.
        learner: The learner whose steps count as the run's. A subclass makes it.
        rewards: The reward signals.
        replay: Its replay buffer, if it has one.
        tutor: What clones demonstrations between updates, if anything does.
        steps: How many transitions it had been given before the current batch.
    """

    config_class: ClassVar[type[Config]]
    trains_teams: ClassVar[bool] = False
    steps_per_iteration: int
    learner: Learner
    steps: Tensor

    def __init__(self, config: Any, policy: Policy) -> None:
        super().__init__()
        self.config, self.policy = config, policy
        self.replay: ReplayBuffer | None = None
        self.rewards = Rewards(config.rewards, config.gamma, policy, capture=config.capture)
        self.register_buffer("steps", torch.tensor(0))
        self._schedules = {key: one for key, one in config if isinstance(one, Schedule)}
        self.tutor = None
        if (bc := getattr(config, "bc", None)) and bc.is_in_loss:
            self._schedules["bc_weight"] = bc.weight
        elif bc:
            self.tutor = Tutor(bc, policy, capture=config.capture)

    @classmethod
    def build(cls, config: Any, policy: Policy, behavior: Behavior) -> Self:
        """Return the algorithm for a policy. Override it to use more of the policy's behaviour."""
        return cls(config, policy)

    @property
    def gradient_steps(self) -> int:
        """How many optimiser steps it has taken in the whole run."""
        return int(self.learner.optimizer.steps)

    @abstractmethod
    def learn(
        self, batch: SampleBatch, settings: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Learn from new transitions, and return numbers to log.

        Args:
            batch: What the policy did since the last call.
            settings: The current value of each schedule in the config.
            rng: The source of any NumPy randomness.
        """

    def train_signals(self, batch: SampleBatch, rng: np.random.Generator) -> dict[str, float]:
        """Train the learned rewards after :meth:`learn`, and return numbers to log."""
        return self.rewards.learn(batch, rng)

    def prepare(self, progress: float) -> None:
        """Set the policy's exploration for a run that is a fraction ``progress`` done."""
        self.policy.exploration.advance(progress, int(self.steps))

    def settings_at(self, progress: float) -> dict[str, float]:
        """Return the value of each schedule in a run that is a fraction ``progress`` done."""
        return {key: one.value(progress, int(self.steps)) for key, one in self._schedules.items()}

    def train_on(
        self, batch: SampleBatch, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Call :meth:`learn`, and then update all that lies below the algorithm.

        Args:
            batch: What the policy did since the last call.
            progress: The fraction of the run that was done before this batch, for schedules.
            rng: The source of any NumPy randomness.
        """
        policy, steps, settings = self.policy, int(self.steps), self.settings_at(progress)
        before = self.gradient_steps
        metrics = self.learn(
            self.rewards.of_env(batch, with_groups=not self.trains_teams), settings, rng
        )
        metrics |= self.train_signals(batch, rng)
        if self.tutor is not None and self.gradient_steps > before:
            metrics |= self.tutor.teach(policy, progress, steps, rng)
        # Only now: the loss must see observations as the policy saw them when it acted.
        policy.review(batch)
        self.steps.fill_(steps + len(batch))
        return metrics | settings | policy.head.metrics() | policy.exploration.metrics()
