"""Deep Q-learning (Mnih et al., 2015) with its extensions, and Ape-X (Horgan et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._off_policy import OffPolicy, OffPolicyConfig
from rollick.rl.execution import Minibatch, Target
from rollick.rl.models import HeadConfig, Network, QValueHead, chosen
from rollick.rl.policy import Policy
from rollick.rl.rewards import SignalConfig


class DQNConfig(OffPolicyConfig):
    """The keys of a DQN run."""

    exploration_defaults: ClassVar[dict[str, Any]] = {"type": "epsilon_greedy"}
    steps_per_round: ClassVar[int] = 64

    algo: Code = Field(default="dqn", description="The algorithm.")
    train_every: Real = Field(default=4, gt=0, description="Steps for each gradient step.")
    minibatch_size: Integer = Field(
        default=64, gt=0, le=1_000_000, description="The transitions in a gradient step."
    )
    max_grad_norm: Real | None = Field(default=10, gt=0, description="A gradient's largest norm.")
    n_step: Integer = Field(
        default=5, gt=0, le=1000, description="Steps of real rewards in each target."
    )
    tau: Real = Field(default=1, gt=0, le=1, description="How far the target network moves.")
    target_every: Integer = Field(default=250, gt=0, description="Gradient steps between moves.")
    double: bool = Field(
        default=True, description="Whether the online network picks the action in the target."
    )
    dueling: bool = Field(
        default=True, description="Whether a value is a state's value plus an action's advantage."
    )
    atoms: Integer = Field(
        default=1,
        gt=0,
        le=1024,
        description="With more than 1, it learns the distribution of returns over so many points.",
    )
    value_range: tuple[Real, Real] = Field(
        default=(-100, 100),
        description="The lowest and highest of those points. Discounted returns must lie between.",
    )

    def head_config(self) -> HeadConfig:
        """Return a head of action values."""
        return HeadConfig(
            kind="q_values", dueling=self.dueling, atoms=self.atoms, value_range=self.value_range
        )

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range should be the lowest value and then the highest")
        for name, signal in self.rewards:
            if isinstance(signal, SignalConfig) and signal.gamma not in (None, self.gamma):
                raise ValueError(
                    f"{self.algo} learns one value for all rewards, so rewards.{name}.gamma "
                    "cannot differ from gamma"
                )
        return self


class ApeXConfig(DQNConfig):
    """The keys of an Ape-X run."""

    exploration_defaults: ClassVar[dict[str, Any]] = {"type": "epsilon_greedy", "per_worker": True}
    steps_per_round: ClassVar[int] = 256

    algo: Code = Field(default="apex", description="The algorithm.")
    asynchronous: bool = Field(default=True, description="Whether workers sample while it learns.")
    num_envs: Integer = Field(default=8, gt=0, le=1_000_000, description="Copies of the env.")
    prioritized: bool = Field(default=True, description="Whether replay is prioritized.")
    train_every: Real = Field(default=8, gt=0, description="Steps for each gradient step.")
    minibatch_size: Integer = Field(
        default=128, gt=0, le=1_000_000, description="The transitions in a gradient step."
    )


class DQN(OffPolicy):
    """Learns the value of each action, and takes the best.

    With several branches, each learns values of its own towards their mean target (Tavakoli et al.,
    2018). The distributional form is that of Bellemare et al., 2017.

    Args:
        config: The run's settings, as a :class:`DQNConfig`.
        policy: The policy to improve.
        team: If it replays team steps, the ``dtype`` of its ``TeamFrames``.
    """

    config_class: ClassVar[type[DQNConfig]] = DQNConfig
    config: DQNConfig

    def __init__(
        self, config: DQNConfig, policy: Policy, team: np.dtype[Any] | None = None
    ) -> None:
        super().__init__(config, policy, team)
        learned = self.with_helpers(policy.network)
        self.learner = self.make_learner(learned, self.loss)
        twin = Network(policy.encoder, policy.model_config, policy.head.size)
        self.target = Target(self.with_helpers(twin), learned, self.learner)

    def with_helpers(self, network: Network) -> nn.Module:
        """Return all that is learned along with the policy's network, or with its twin."""
        return network

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> NDArray[Any] | None:
        """Take a step, and move the target network if it is due."""
        errors = self.learner.step(rows, weights)
        if number % self.config.target_every == 0:
            self.target.follow(self.config.tau)
        return errors

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the Huber loss of each row's value, or the cross-entropy of its distribution."""
        head = self.policy.head
        assert isinstance(head, QValueHead)
        rewards, discounts = batch["rewards"].sum(1, keepdim=True), batch["discounts"][:, :1]
        taken, best = self.action_values(batch, self.target.network)
        if self.config.atoms == 1:
            values = taken.squeeze(2)
            errors = values - (rewards + discounts * best.mean(1))
            # The Huber loss, whose slope is the clipped error.
            slopes = errors.detach().clamp(-1.0, 1.0)
            loss, priority = (slopes * (errors - 0.5 * slopes)).mean(1), errors.abs().mean(1)
        else:
            wanted = _project(
                best.softmax(2).mean(1), rewards + discounts * head.support, head.support
            )
            loss = priority = -(wanted.unsqueeze(1) * taken.log_softmax(2)).sum(2).mean(1)
            values = (taken.softmax(2) * head.support).sum(2)
        terms = {"loss": loss, "q_mean": values.mean(1)}
        return terms | {"priority": priority} if self.config.prioritized else terms

    def action_values(self, batch: Minibatch, target: Network) -> tuple[Tensor, Tensor]:
        """Return ``(rows, branches, atoms)`` for the action taken, and the target's best next."""
        network, head = self.policy.network, self.policy.head
        assert isinstance(head, QValueHead)
        with torch.no_grad():
            future = self._outputs(target, batch, ahead=True)
            judge = future
            if self.config.double:
                judge = self._outputs(network.eval(), batch, ahead=True)
                network.train()
            best = chosen(head.table(future), head(judge, batch.get("next_masks")).mode())
        return chosen(head.table(self._outputs(network, batch)), batch["actions"]), best

    def _outputs(self, network: Any, batch: Minibatch, *, ahead: bool = False) -> Tensor:
        features = self.features(network.trunk, batch, ahead=ahead, is_policys=True)
        outputs: Tensor = network.dense(features)
        return outputs


class ApeX(DQN):
    """Prioritized DQN, fed by workers that sample all the time, each with an ε of its own.

    Args:
        config: The run's settings, as an :class:`ApeXConfig`.
        policy: The policy to improve.
    """

    config_class = ApeXConfig


def _project(chances: Tensor, points: Tensor, support: Tensor) -> Tensor:
    """Share out the chance of each point between its two neighbours in an even ``support``."""
    low, high, gap = support[:1], support[-1:], support[1:2] - support[:1]
    distances = (points.clamp(low, high).unsqueeze(2) - support).abs() / gap
    return (chances.unsqueeze(1) @ (1 - distances).relu()).squeeze(1)
