"""Multi-agent posthumous credit assignment, MA-POCA (Cohen et al., 2022)."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.envs import Behavior
from rollick.rl._settings import Code, Real
from rollick.rl.algorithms.mappo import MAPPO, MAPPOConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Minibatch, TeamSteps
from rollick.rl.policy import Policy


class POCAConfig(MAPPOConfig):
    """The keys of an MA-POCA run."""

    algo: Code = Field(default="poca", description="The algorithm.")
    gamma: Real = Field(default=0.99, ge=0, le=1, description="The discount per step.")
    baseline_weight: Real = Field(
        default=0.25, ge=0, description="The weight of the baseline's squared error."
    )


class POCA(MAPPO):
    """Each agent learns from all that its group earns, even after it has left.

    The critic attends over the group. An agent's advantage is the return less a baseline that knows
    what the others did, and so measures the agent's own part.

    Args:
        config: The run's settings, as a :class:`POCAConfig`.
        policy: The policy to improve.
        state_space: Leave it out: the critic reads only the group.
    """

    config_class = POCAConfig
    config: POCAConfig
    _has_baseline = True

    @classmethod
    def build(cls, config: Any, policy: Policy, behavior: Behavior) -> Self:
        """Return the algorithm. It does not read any global state."""
        return cls(config, policy)

    def credited(self, batch: SampleBatch) -> SampleBatch:
        """Return the batch with each agent paid for its whole group, and outlived by it."""
        steps, gone = TeamSteps(batch), batch["terminated"]
        left_early = gone & (steps.sum(~gone) > 0)[steps.of]
        batch = batch.replace(rewards=steps.rewards(batch)[steps.of], left_early=left_early)
        return self.rewards.of_env(batch, with_groups=False)

    def estimates(self, batch: SampleBatch, found: Mapping[str, NDArray[Any]]) -> SampleBatch:
        """Return the values and their targets, and each target's lead over the baseline."""
        steps, left = TeamSteps(batch), batch["left_early"]
        # Leaving early is like a time limit, with the survivors' future in place of the agent's.
        survivors = steps.mean(found["next_values"], ~batch["terminated"])[steps.of]
        next_values = np.where(left[:, None], survivors, found["next_values"])
        batch = batch.replace(
            terminated=batch["terminated"] & ~left, truncated=batch["truncated"] | left
        )
        estimates = super().estimates(batch, {**found, "next_values": next_values})
        advantages = (estimates["targets"] - found["baselines"]).sum(axis=1)
        return estimates.replace(advantages=advantages, baselines=found["baselines"])

    def critic_terms(
        self, outputs: Tensor, batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the value loss and the baseline's, given each row's embedding."""
        team = map(self._by_step, (outputs, batch["present"], batch["actions"]))
        baselines = self._by_row(self.critic.baselines(*team))
        error = self.value_errors(baselines, {**batch, "values": batch["baselines"]}, settings)
        terms, loss = super().critic_terms(outputs, batch, settings), error.mean(1)
        total = terms["loss"] + self.config.baseline_weight * loss
        return terms | {"loss": total, "baseline_loss": loss}
