"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.rl.algorithms._actor_critic import ActorCritic, ActorCriticConfig, clipped_surrogate
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import estimate_advantages
from rollick.rl.exploration import Schedule


class PPOConfig(ActorCriticConfig):
    """The keys of a PPO run."""

    algo: Literal["ppo"] = Field(default="ppo", description="The algorithm.")
    clip: Schedule = Field(
        default=Schedule(start=0.2),
        description="How far an action's probability ratio may move from 1.",
    )


class PPO(ActorCritic):
    """Several passes over each rollout, held near the policy that collected it by a clipped ratio.

    Args:
        config: The run's settings, as a :class:`PPOConfig`.
        policy: The policy to improve.
    """

    config_class = PPOConfig

    def estimate(
        self,
        batch: SampleBatch,
        rewards: NDArray[Any],
        values: NDArray[Any],
        next_values: NDArray[Any],
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return generalised advantage estimates, and the returns that they imply."""
        advantages = estimate_advantages(
            batch,
            rewards=rewards,
            values=values,
            next_values=next_values,
            gamma=self.config.gamma,
            gae_lambda=self.config.gae_lambda,
        )
        return advantages, values + advantages

    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the clipped surrogate loss."""
        return clipped_surrogate(ratio, advantages, settings["clip"])
