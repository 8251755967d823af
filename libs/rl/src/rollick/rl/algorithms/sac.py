"""Soft actor-critic (Haarnoja et al., 2018), for continuous, discrete and hybrid actions."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from rollick.rl._settings import Code, Real
from rollick.rl.algorithms._q_actor_critic import QActorCritic, QActorCriticConfig, lowest
from rollick.rl.execution import ActionCritic, Cloning, CloningConfig, Minibatch
from rollick.rl.models import HeadConfig, Joint
from rollick.rl.policy import Policy


class SACConfig(QActorCriticConfig):
    """The keys of a SAC run."""

    algo: Code = Field(default="sac", description="The algorithm.")
    temperature: Real = Field(default=1.0, gt=0, description="The first weight of the entropy.")
    tune_temperature: bool = Field(
        default=True, description="Whether that weight is learned, to hold the entropy at a target."
    )
    continuous_entropy: Real = Field(
        default=-1.0, description="The target for each continuous dimension."
    )
    discrete_entropy: Real = Field(
        default=0.2,
        ge=0,
        lt=1,
        description="The target for each branch, as a share of the most that its mask allows.",
    )
    bc: CloningConfig | None = Field(
        default=None, description="Demonstrations to imitate as well, through an extra loss."
    )

    def head_config(self) -> HeadConfig:
        """Return a head with a squashed Gaussian."""
        return HeadConfig(kind="squashed")


class SAC(QActorCritic):
    """Maximises return plus entropy.

    The continuous dimensions have one temperature, and each discrete branch has another. Over
    discrete choices, values are averaged exactly instead of being sampled.

    Args:
        config: The run's settings, as a :class:`SACConfig`.
        policy: The policy to improve.
    """

    config_class: ClassVar[type[SACConfig]] = SACConfig
    config: SACConfig

    def __init__(self, config: SACConfig, policy: Policy) -> None:
        super().__init__(config, policy, critics=2)
        count = bool(policy.head.continuous) + len(policy.head.branches)
        first = torch.full((count,), math.log(config.temperature), device=policy.device)
        self.log_temperatures = nn.ParameterList([nn.Parameter(first, config.tune_temperature)])
        if config.bc and config.bc.is_in_loss:
            self.cloning = Cloning(config.bc, policy, self._window)
        trained = nn.ModuleList([policy.network, self.log_temperatures])
        self.actor_learner = self.make_learner(
            trained, self.actor_loss, "actor", rate=self.actor_rate
        )

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> NDArray[Any] | None:
        """Step the critics, and then the actor and the temperatures."""
        errors = self.learner.step(rows, weights)
        self.actor_learner.step(rows, weights)
        if number % self.config.target_every == 0:
            self.target.follow(self.config.tau)
        return errors

    def next_values(self, batch: Minibatch) -> Tensor:
        """Return the soft value of the next observation. Entropy counts as the env's reward."""
        distribution = self.distribution(self.policy.network, batch, ahead=True)
        values, entropies = self._judge(self.target.network, distribution, batch, ahead=True)
        bonus = (entropies * self.log_temperatures[0].exp()).sum(1, keepdim=True)
        return torch.cat([values[:, :1] + bonus, values[:, 1:]], 1)

    def actor_loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return minus the soft value, and the loss that tunes the temperatures."""
        distribution = self.distribution(self.policy.network, batch)
        values, entropies = self._judge(self.critic, distribution, batch)
        logs = self.log_temperatures[0]
        temperatures = logs.detach().exp()
        loss = -(values.sum(1) + (entropies * temperatures).sum(1))
        # This has the slope of the temperatures' loss, and adds nothing to what is logged.
        tuning = ((logs - logs.detach()) * (entropies - self._targets(distribution)).detach()).sum(
            1
        )
        terms = {
            "loss": loss + tuning,
            "entropy": entropies.sum(1),
            "temperature": temperatures.mean().expand(len(loss)),
        }
        if self.policy.head.continuous and self.policy.head.branches:
            terms["continuous_temperature"] = temperatures[0].expand(len(loss))
            terms["discrete_temperature"] = temperatures[1:].mean().expand(len(loss))
        return self.cloning.add_to(terms, batch, settings) if self.cloning else terms

    def _judge(
        self, critic: ActionCritic, distribution: Joint, batch: Minibatch, *, ahead: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return each signal's expected value, and the entropy that each temperature weighs."""
        actions, entropies = None, []
        if distribution.continuous is not None:
            actions, log_probs = distribution.continuous.draw()
            entropies.append(-log_probs.sum(1, keepdim=True))
        table = lowest(critic(self.features(critic.trunk, batch, ahead=ahead), actions))
        if (discrete := distribution.discrete) is None:
            return table.flatten(1), entropies[0]
        by_branch = (discrete.log_table.exp().unsqueeze(3) * table).sum(2)
        values = by_branch.mean(1)
        if not ahead and by_branch.shape[1] > 1:
            # Each branch estimates the whole value, so each choice must feel its full slope.
            chances = discrete.log_table.exp().unsqueeze(3)
            pull = ((chances - chances.detach()) * table.detach()).sum(2)
            values = values + (pull.sum(1) - pull.mean(1))
        return values, torch.cat([*entropies, discrete.entropies()], 1)

    def _targets(self, distribution: Joint) -> Tensor | float:
        continuous = self.config.continuous_entropy * self.policy.head.continuous
        if distribution.discrete is None:
            return continuous
        targets = self.config.discrete_entropy * distribution.discrete.uniform().entropies()
        if distribution.continuous is None:
            return targets
        return torch.cat([targets.new_full((len(targets), 1), continuous), targets], 1)
