"""What SAC, TD3 and DDPG share: critics of actions, which an actor learns to please."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from rollick.rl.algorithms._off_policy import OffPolicy, OffPolicyConfig
from rollick.rl.execution import ActionCritic, Minibatch, Target
from rollick.rl.exploration import Schedule
from rollick.rl.models import Joint, Network, chosen
from rollick.rl.policy import Policy


class QActorCriticConfig(OffPolicyConfig):
    """The keys that SAC, TD3 and DDPG share."""

    model_defaults: ClassVar[dict[str, Any]] = OffPolicyConfig.model_defaults | {
        "hidden": (256, 256)
    }

    actor_learning_rate: Schedule | None = Field(
        default=None, description="The actor's step size. By default, `learning_rate`."
    )


class QActorCritic(OffPolicy):
    """Fits critics to bootstrapped returns, and moves the actor towards what they rate highly.

    Args:
        config: The run's settings.
        policy: The policy to improve.
        critics: How many estimates to learn. Targets take the lowest.

    Attributes:
        critic: The estimates.
        target: Their slow copy.
        actor_rate: The name of the setting that is the actor's learning rate.
    """

    def __init__(self, config: QActorCriticConfig, policy: Policy, critics: int) -> None:
        super().__init__(config, policy)
        self.critic, twin = (ActionCritic(policy, critics, len(self.rewards)) for _ in range(2))
        self.learner = self.make_learner(self.critic, self.critic_loss)
        self.target = Target(twin, self.critic, self.learner)
        self.actor_rate = "actor_learning_rate" if config.actor_learning_rate else "learning_rate"

    @abstractmethod
    def next_values(self, batch: Minibatch) -> Tensor:
        """Return what each row's target bootstraps from, ``(rows, signals)``."""

    def critic_loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return half the squared error of each row's value, summed over the estimates."""
        with torch.no_grad():
            wanted = (batch["rewards"] + batch["discounts"] * self.next_values(batch)).unsqueeze(1)
        tables = self.critic(self.features(self.critic.trunk, batch), batch["actions"])
        head = self.policy.head
        choices = batch["actions"][:, head.continuous :]
        taken = [chosen(one, choices) if head.branches else one.squeeze(2) for one in tables]
        errors = torch.cat(taken, 1) - wanted
        terms = {
            "loss": (errors * errors).flatten(1).mean(1) * (0.5 * len(tables)),
            "q_mean": taken[0].sum(2).mean(1),
        }
        for n, error in enumerate(errors.chunk(len(tables), 1), 1):
            terms[f"q{n}_loss"] = (error * error).detach().flatten(1).mean(1) * 0.5
        for n, name in enumerate(self.rewards.signals, 1):
            terms[f"{name}/q_mean"] = taken[0][:, :, n].mean(1)
            terms[f"{name}/reward_mean"] = batch["rewards"][:, n]
        if self.config.prioritized:
            terms["priority"] = errors.abs().flatten(1).mean(1)
        return terms

    def distribution(self, network: Network, batch: Minibatch, *, ahead: bool = False) -> Joint:
        """Return what the policy's network, or a copy of it, would do at each row."""
        features = self.features(network.trunk, batch, ahead=ahead, is_policys=True)
        mask = batch.get("next_masks" if ahead else "masks")
        distribution: Joint = self.policy.head(network.dense(features), mask)
        return distribution


def lowest(tables: Sequence[Tensor]) -> Tensor:
    """Return the lowest of the estimates."""
    return reduce(_lower, tables)


def _lower(a: Tensor, b: Tensor) -> Tensor:
    # The gradient of `torch.minimum` takes three times the operators, to share itself out in a tie.
    return a - (a - b).relu()
