"""Behavioural cloning, and its advantage-weighted form MARWIL (Wang et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rollick.rl._settings import Code, Integer
from rollick.rl.algorithms._offline import Offline, OfflineConfig, WeightedConfig
from rollick.rl.execution import Minibatch, StateCritic
from rollick.rl.exploration import Schedule
from rollick.rl.policy import Policy

# PPO's own, so that it can take over with `init_from`.
_MODEL = {"shared": False}


class BCConfig(OfflineConfig):
    """The keys of a BC run."""

    model_defaults: ClassVar[dict[str, Any]] = _MODEL
    unused: ClassVar[tuple[str, ...]] = (*OfflineConfig.unused, "tau", "target_every", "n_step")

    algo: Code = Field(default="bc", description="The algorithm.")
    learning_rate: Schedule = Field(
        default=Schedule(start=3e-3, end=0), description="Adam's step size."
    )


class MARWILConfig(WeightedConfig):
    """The keys of a MARWIL run."""

    model_defaults: ClassVar[dict[str, Any]] = _MODEL
    unused: ClassVar[tuple[str, ...]] = (*OfflineConfig.unused, "tau", "target_every")

    algo: Code = Field(default="marwil", description="The algorithm.")
    n_step: Integer = Field(
        default=8, gt=0, le=1000, description="Steps of real rewards in each return."
    )
    learning_rate: Schedule = Field(
        default=Schedule(start=3e-3, end=0), description="Adam's step size."
    )


class BC(Offline):
    """Makes the logged actions as likely as it can.

    Args:
        config: The run's settings, as a :class:`BCConfig`.
        policy: The policy to improve.
    """

    config_class = BCConfig

    def __init__(self, config: BCConfig, policy: Policy) -> None:
        super().__init__(config, policy)
        self.learner = self.make_learner(policy, self.loss)

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> None:
        """Take a step."""
        self.learner.step(rows, weights)

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return minus the log-probability of each logged action."""
        return {"loss": -self.behaviour(batch).log_prob(batch["actions"])}


class MARWIL(Offline):
    """Imitates each logged action as much as what followed it beat the data's average.

    A return is ``n_step`` real rewards and then the critic's value, so time limits and unfinished
    episodes do it no harm.

    Args:
        config: The run's settings, as a :class:`MARWILConfig`.
        policy: The policy to improve.
    """

    config_class = MARWILConfig
    config: MARWILConfig

    def __init__(self, config: MARWILConfig, policy: Policy) -> None:
        super().__init__(config, policy)
        self.critic = StateCritic(policy)
        self.learner = self.make_learner(nn.ModuleList([policy, self.critic]), self.loss)

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> None:
        """Take a step."""
        self.learner.step(rows, weights)

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted cloning loss, and the critic's squared error."""
        with torch.no_grad():
            returns = batch["rewards"] + batch["discounts"] * self._values(batch, ahead=True)
        advantages = (returns - self._values(batch)).squeeze(1)
        log_prob = self.behaviour(batch).log_prob(batch["actions"])
        policy_loss = -self.config.weights(advantages) * log_prob
        value_loss = 0.5 * advantages * advantages
        loss = policy_loss + value_loss
        return {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss}

    def _values(self, batch: Minibatch, *, ahead: bool = False) -> Tensor:
        assert self.critic.trunk is not None
        values: Tensor = self.critic.dense(self.features(self.critic.trunk, batch, ahead=ahead))
        return values
