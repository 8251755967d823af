"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Code
from rollick.rl.algorithms._actor_critic import ActorCritic, clipped_surrogate
from rollick.rl.algorithms._actor_critic_config import ActorCriticConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Minibatch, estimate_advantages
from rollick.rl.exploration import Schedule


class PPOConfig(ActorCriticConfig):
    """The keys of a PPO run."""

    algo: Code = Field(default="ppo", description="The algorithm.")
    clip: Schedule = Field(
        default=Schedule(start=0.2),
        description="How far an action's probability ratio may move from 1.",
    )
    clip_values: bool = Field(
        default=False, description="Whether a value gains nothing by moving more than `clip` too."
    )


class PPO(ActorCritic):
    """Several passes over each rollout, held near the policy that collected it by a clipped ratio.

    Args:
        config: The run's settings, as a :class:`PPOConfig`.
        policy: The policy to improve.
    """

    config_class = PPOConfig
    config: PPOConfig

    def estimate(
        self, batch: SampleBatch, values: NDArray[Any], next_values: NDArray[Any], gamma: float
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return generalised advantage estimates, and the returns that they imply."""
        advantages = estimate_advantages(
            batch,
            rewards=batch["rewards"],
            values=values,
            next_values=next_values,
            gamma=gamma,
            gae_lambda=self.config.gae_lambda,
        )
        return advantages, values + advantages

    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the clipped surrogate loss."""
        return clipped_surrogate(ratio, advantages, settings["clip"])

    def value_errors(
        self, values: Tensor, batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the squared error or, with ``clip_values``, the worse of it and a clipped one."""
        errors = super().value_errors(values, batch, settings)
        if not self.config.clip_values:
            return errors
        held = batch["values"] + (values - batch["values"]).clamp(
            -settings["clip"], settings["clip"]
        )
        return errors.maximum(super().value_errors(held, batch, settings))
