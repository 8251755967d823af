"""What the policy-gradient algorithms share: their keys, their plan and most of their loss."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Integer, Real
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Learner, RewardScaler, ValueEstimator, standardize
from rollick.rl.exploration import Schedule
from rollick.rl.policy import Policy


class ActorCriticConfig(Config):
    """The keys that PPO, APPO and IMPALA share."""

    rollout_steps: Integer = Field(
        default=256, gt=0, le=1_000_000, description="Steps of each env between updates."
    )
    minibatch_size: Integer = Field(
        default=256, gt=0, description="The most rows in a gradient step."
    )
    epochs: Integer = Field(default=10, gt=0, description="Passes over each rollout.")
    learning_rate: Schedule = Field(default=Schedule(start=7e-4), description="Adam's step size.")
    gamma: Real = Field(default=0.995, ge=0, le=1, description="The discount per step.")
    gae_lambda: Real = Field(
        default=0.95,
        ge=0,
        le=1,
        description="How far advantages trust rewards (1) over values (0).",
    )
    entropy_weight: Schedule = Field(
        default=Schedule(start=0), description="The weight of the entropy bonus."
    )
    value_weight: Real = Field(
        default=0.5, ge=0, description="The weight of the squared value error."
    )
    max_grad_norm: Real | None = Field(
        default=0.5, gt=0, description="The largest norm of a gradient, or `null` for no limit."
    )
    normalize_reward: bool = Field(
        default=True, description="Whether rewards are scaled by the running size of returns."
    )
    normalize_advantages: bool = Field(
        default=True, description="Whether each rollout's advantages get mean 0 and deviation 1."
    )


class ActorCritic(Algorithm):
    """Estimates advantages for each rollout, and then descends a policy loss and a value loss.

    Args:
        config: The run's settings.
        policy: The policy to improve.
    """

    def __init__(self, config: ActorCriticConfig, policy: Policy) -> None:
        super().__init__(config, policy)
        self.config = config
        self.steps_per_iteration = config.num_envs * config.rollout_steps
        rows = min(config.minibatch_size, self.steps_per_iteration)
        self.reward_scaler = RewardScaler(config.gamma)
        self.estimate_values = ValueEstimator(
            policy, rows=min(max(rows, 256), 1024), capture=config.capture
        )
        self.learner = Learner(
            policy,
            self.loss,
            minibatch_size=rows,
            max_grad_norm=config.max_grad_norm,
            capture=config.capture,
        )

    @property
    def gradient_steps(self) -> int:
        """How many optimiser steps it has taken in the whole run."""
        return int(self.learner.optimizer.steps)

    @abstractmethod
    def estimate(
        self,
        batch: SampleBatch,
        rewards: NDArray[Any],
        values: NDArray[Any],
        next_values: NDArray[Any],
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each row's advantage, and the target for its value."""

    @abstractmethod
    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return each row's ``policy_loss``, and anything else to log.

        Args:
            log_ratio: How much likelier each action is now than when it was taken, as a logarithm.
            ratio: The same, plain.
            advantages: From :meth:`estimate`.
            settings: The current value of each schedule in the config.
        """

    def learn(
        self, batch: SampleBatch, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Estimate advantages, descend the loss, then update the observation statistics."""
        config = self.config
        rewards = self.reward_scaler(batch) if config.normalize_reward else batch["rewards"]
        values, next_values = self.estimate_values(batch)
        advantages, targets = self.estimate(batch, rewards, values, next_values)
        explained_variance = 1 - (targets - values).var() / (targets.var() or np.nan)
        if config.normalize_advantages:
            advantages = standardize(advantages)

        examples = SampleBatch(
            **{key: batch[key] for key in ("obs", "masks", "actions", "log_probs") if key in batch},
            advantages=advantages.astype(np.float32),
            targets=targets.astype(np.float32),
        )
        settings = {key: one.value(progress) for key, one in config if isinstance(one, Schedule)}
        metrics = self.learner.learn(examples, settings, epochs=config.epochs, rng=rng)
        # Only now: the loss must see observations as the policy saw them when it acted.
        self.policy.encoder.update(batch["obs"])
        metrics["explained_variance"] = float(explained_variance)
        return metrics | settings | self.policy.head.metrics()

    def loss(
        self, batch: Mapping[str, Tensor], settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the loss of each row, with its parts and how far the policy has moved."""
        distribution, values = self.policy(batch["obs"], batch.get("masks"))
        log_ratio = distribution.log_prob(batch["actions"]) - batch["log_probs"]
        ratio = log_ratio.exp()
        terms = self.policy_terms(log_ratio, ratio, batch["advantages"], settings)
        error = values - batch["targets"]
        value_loss, entropy = error * error, distribution.entropy()
        loss = terms["policy_loss"] + self.config.value_weight * value_loss
        if self.config.entropy_weight != Schedule(start=0):
            loss = loss - settings["entropy_weight"] * entropy
        return {
            "loss": loss,
            **terms,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,
        }


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> dict[str, Tensor]:
    """Return ``-min(ratio * A, clipped ratio * A)`` for each row, and whether the clip held it."""
    # Written so that its gradient is a single product.
    unclipped, ceiling = ratio * advantages, advantages + clip * advantages.abs()
    clipped = (unclipped > ceiling).float()
    return {
        "policy_loss": -(unclipped * (1 - clipped) + ceiling * clipped),
        "clip_fraction": clipped,
    }
