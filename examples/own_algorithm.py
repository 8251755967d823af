"""An algorithm from outside the package: expected Sarsa, with a softmax for its target policy.

rollick train CartPole-v1 --algo examples/own_algorithm.py:ExpectedSarsa
"""

from typing import ClassVar

import torch
from pydantic import Field

from rollick.rl.algorithms import OffPolicy, OffPolicyConfig
from rollick.rl.execution import Target
from rollick.rl.exploration import Schedule
from rollick.rl.models import HeadConfig, Network, chosen


class ExpectedSarsaConfig(OffPolicyConfig):
    """Its keys, beside those of every algorithm with a replay buffer."""

    exploration_defaults: ClassVar = {"type": "epsilon_greedy"}

    softness: Schedule = Field(default=0.1, description="The target policy's temperature.")

    def head_config(self):
        """Have the network give the value of each action."""
        return HeadConfig(kind="q_values")


class ExpectedSarsa(OffPolicy):
    """Like DQN, but it bootstraps from a mean over the next actions, not from the best."""

    config_class = ExpectedSarsaConfig

    def __init__(self, config, policy):
        super().__init__(config, policy)
        self.learner = self.make_learner(policy.network, self.loss)
        twin = Network(policy.encoder, policy.model_config, policy.head.size)
        self.target = Target(twin, policy.network, self.learner)

    def update(self, rows, weights, number):
        """Take one gradient step, and let the target network follow."""
        errors = self.learner.step(rows, weights)
        self.target.follow(self.config.tau)
        return errors

    def loss(self, batch, settings):
        """Return each row's squared error."""
        with torch.no_grad():
            ahead = self.values(self.target.network, batch, ahead=True)
            soft = self.policy.head.categorical(
                ahead / settings["softness"], batch.get("next_masks")
            )
            future = (soft.log_table.exp() * ahead).sum(2).mean(1, keepdim=True)
            wanted = batch["rewards"].sum(1, keepdim=True) + batch["discounts"][:, :1] * future
        errors = chosen(self.values(self.policy.network, batch), batch["actions"]) - wanted
        return {"loss": errors.square().mean(1), "priority": errors.abs().mean(1)}

    def values(self, network, batch, *, ahead=False):
        """Return a network's value for each choice in each branch."""
        features = self.features(network.trunk, batch, ahead=ahead, is_policys=True)
        return self.policy.head.values(network.dense(features))
