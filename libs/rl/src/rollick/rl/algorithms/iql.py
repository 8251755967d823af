"""Implicit Q-learning (Kostrikov et al., 2021)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._offline import Offline, WeightedConfig
from rollick.rl.algorithms._q_actor_critic import lowest
from rollick.rl.execution import ActionCritic, Minibatch, StateCritic, Target
from rollick.rl.exploration import Schedule
from rollick.rl.models import chosen
from rollick.rl.policy import Policy


class IQLConfig(WeightedConfig):
    """The keys of an IQL run."""

    model_defaults: ClassVar[dict[str, Any]] = WeightedConfig.model_defaults | {
        "hidden": (256, 256)
    }

    algo: Code = Field(default="iql", description="The algorithm.")
    # Values must travel far in a short run, and a faster target network makes them unstable.
    n_step: Integer = Field(
        default=5, gt=0, le=1000, description="Steps of real rewards in each target."
    )
    expectile: Real = Field(
        default=0.7,
        gt=0,
        lt=1,
        description="Which of a state's logged actions set its value: 0.5 for their mean, and "
        "nearer 1 for the best.",
    )
    beta: Real = Field(default=3.0, ge=0, description="How strongly advantages weigh actions.")
    max_weight: Real = Field(default=100.0, ge=1, description="The largest weight of an action.")
    learning_rate: Schedule = Field(
        default=Schedule(start=1e-3, end=0), description="Adam's step size."
    )


class IQL(Offline):
    """Learns the value of the best logged actions, without ever asking about any other.

    The policy imitates each logged action as much as its value beats the state's.

    Args:
        config: The run's settings, as an :class:`IQLConfig`.
        policy: The policy to improve.
    """

    config_class = IQLConfig
    config: IQLConfig

    def __init__(self, config: IQLConfig, policy: Policy) -> None:
        super().__init__(config, policy)
        self.critic, twin = (ActionCritic(policy) for _ in range(2))
        self.value = StateCritic(policy)
        # The three losses share no weight, so one step of their sum is a step of each.
        trained = nn.ModuleList([self.critic, self.value, policy])
        self.learner = self.make_learner(trained, self.loss)
        self.target = Target(twin, self.critic, self.learner)

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> None:
        """Take a step, and move the target critics if they are due."""
        self.learner.step(rows, weights)
        if number % self.config.target_every == 0:
            self.target.follow(self.config.tau)

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the critics' squared errors, the expectile loss, and the weighted cloning loss."""
        with torch.no_grad():
            wanted = batch["rewards"] + batch["discounts"] * self._values(batch, ahead=True)
            judged = lowest(self._taken(self.target.network, batch))
        errors = torch.cat(self._taken(self.critic, batch), 1) - wanted
        advantages = (judged.mean(1, keepdim=True) - self._values(batch)).squeeze(1)
        expectile = self.config.expectile
        side = (1 - expectile) + (2 * expectile - 1) * (advantages > 0).float()
        log_prob = self.behaviour(batch).log_prob(batch["actions"])
        terms = {
            "critic_loss": (errors * errors).mean(1),
            "value_loss": side * advantages * advantages,
            "policy_loss": -self.config.weights(advantages) * log_prob,
        }
        loss = terms["critic_loss"] + terms["value_loss"] + terms["policy_loss"]
        return {"loss": loss, **terms, "q_mean": judged.mean(1)}

    def _values(self, batch: Minibatch, *, ahead: bool = False) -> Tensor:
        assert self.value.trunk is not None
        values: Tensor = self.value.dense(self.features(self.value.trunk, batch, ahead=ahead))
        return values

    def _taken(self, critic: ActionCritic, batch: Minibatch) -> list[Tensor]:
        """Return each estimate of the logged action's value, ``(rows, branches)``."""
        head, actions = self.policy.head, batch["actions"]
        tables = critic(self.features(critic.trunk, batch), actions)
        choices = actions[:, head.continuous :]
        return [(chosen(one, choices) if head.branches else one).flatten(1) for one in tables]
