"""IMPALA (Espeholt et al., 2018), and APPO, which is IMPALA with PPO's loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._actor_critic import ActorCritic, clipped_surrogate
from rollick.rl.algorithms._actor_critic_config import ActorCriticConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import vtrace
from rollick.rl.exploration import Schedule


class _VTraceConfig(ActorCriticConfig):
    asynchronous: bool = Field(default=True, description="Whether workers sample while it learns.")
    rollout_steps: Integer = Field(
        default=64, gt=0, le=1_000_000, description="Steps of each env between updates."
    )
    max_ratio: Real = Field(
        default=1.0, gt=0, description="Where V-trace cuts off each step's importance weight."
    )


class IMPALAConfig(_VTraceConfig):
    """The keys of an IMPALA run."""

    algo: Code = Field(default="impala", description="The algorithm.")
    epochs: Integer = Field(default=1, gt=0, description="Passes over each rollout.")


class APPOConfig(_VTraceConfig):
    """The keys of an APPO run."""

    algo: Code = Field(default="appo", description="The algorithm.")
    epochs: Integer = Field(default=2, gt=0, description="Passes over each rollout.")
    clip: Schedule = Field(
        default=Schedule(start=0.2),
        description="How far an action's probability ratio may move from 1.",
    )


class _VTrace(ActorCritic):
    config: _VTraceConfig

    def estimate(
        self, batch: SampleBatch, values: NDArray[Any], next_values: NDArray[Any], gamma: float
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return V-trace's advantages and targets, which allow for an older policy having acted."""
        log_ratios = self.estimate_values.log_probs(batch) - batch["log_probs"].sum(axis=1)
        return vtrace(
            batch,
            rewards=batch["rewards"],
            values=values,
            next_values=next_values,
            weights=np.exp(np.minimum(log_ratios, np.log(self.config.max_ratio))),
            gamma=gamma,
            gae_lambda=self.config.gae_lambda,
        )


class IMPALA(_VTrace):
    """A policy gradient on streamed rollouts, weighted by cut-off importance ratios.

    Args:
        config: The run's settings, as an :class:`IMPALAConfig`.
        policy: The policy to improve.
    """

    config_class = IMPALAConfig

    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the importance-weighted policy gradient loss."""
        weights = ratio.detach().clamp(max=self.config.max_ratio)
        return {"policy_loss": -(weights * advantages * log_ratio)}


class APPO(_VTrace):
    """PPO's clipped loss on streamed rollouts, with V-trace's advantages.

    Args:
        config: The run's settings, as an :class:`APPOConfig`.
        policy: The policy to improve.
    """

    config_class = APPOConfig

    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the clipped surrogate loss."""
        return clipped_surrogate(ratio, advantages, settings["clip"])
