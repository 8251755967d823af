"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016), which it improved on."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._q_actor_critic import QActorCritic, QActorCriticConfig, lowest
from rollick.rl.execution import Minibatch, Target
from rollick.rl.models import HeadConfig, Network
from rollick.rl.policy import Policy


class TD3Config(QActorCriticConfig):
    """The keys of a TD3 run."""

    exploration_defaults: ClassVar[dict[str, Any]] = {"type": "gaussian"}

    algo: Code = Field(default="td3", description="The algorithm.")
    critics: Integer = Field(
        default=2, gt=0, le=32, description="Estimates of each value. Targets take the lowest."
    )
    target_every: Integer = Field(
        default=2, gt=0, description="Gradient steps between updates of the actor and the targets."
    )
    target_noise: Real = Field(
        default=0.2, ge=0, description="The deviation of the noise on the target's action."
    )
    target_noise_limit: Real = Field(default=0.5, ge=0, description="Where that noise is cut off.")

    def head_config(self) -> HeadConfig:
        """Return a head with one action for each observation."""
        return HeadConfig(kind="deterministic")


class DDPGConfig(TD3Config):
    """The keys of a DDPG run."""

    algo: Code = Field(default="ddpg", description="The algorithm.")
    critics: Integer = Field(default=1, gt=0, le=32, description="Estimates of each value.")
    target_every: Integer = Field(default=1, gt=0, description="Steps between the actor's updates.")
    target_noise: Real = Field(default=0, ge=0, description="The noise on the target's action.")


class TD3(QActorCritic):
    """Climbs the first critic's slope, with a deterministic actor.

    Args:
        config: The run's settings, as a :class:`TD3Config`.
        policy: The policy to improve.
    """

    config_class: ClassVar[type[TD3Config]] = TD3Config
    config: TD3Config

    def __init__(self, config: TD3Config, policy: Policy) -> None:
        super().__init__(config, policy, config.critics)
        network = policy.network
        self.actor_learner = self.make_learner(
            network, self.actor_loss, "actor", rate=self.actor_rate
        )
        twin = Network(policy.encoder, policy.model_config, policy.head.size)
        self.target_actor = Target(twin, network, self.actor_learner)

    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> NDArray[Any] | None:
        """Step the critics and, less often, the actor and both targets."""
        errors = self.learner.step(rows, weights)
        if number % self.config.target_every == 0:
            self.actor_learner.step(rows, weights)
            self.target.follow(self.config.tau)
            self.target_actor.follow(self.config.tau)
        return errors

    def next_values(self, batch: Minibatch) -> Tensor:
        """Return the lowest estimate for the target actor's action, blurred by noise."""
        config, critic = self.config, self.target.network
        actions = self.distribution(self.target_actor.network, batch, ahead=True).mode()
        if config.target_noise:
            noise, limit = (
                torch.randn_like(actions) * config.target_noise,
                config.target_noise_limit,
            )
            actions = (actions + noise.clamp(-limit, limit)).clamp(-1.0, 1.0)
        return lowest(critic(self.features(critic.trunk, batch, ahead=True), actions)).flatten(1)

    def actor_loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return minus the value of the actor's action."""
        actions = self.distribution(self.policy.network, batch).mode()
        values = self.critic(self.features(self.critic.trunk, batch), actions)[0]
        return {"loss": -values.flatten(1).sum(1)}


class DDPG(TD3):
    """TD3 with one critic, no noise on the target and no delay.

    Args:
        config: The run's settings, as a :class:`DDPGConfig`.
        policy: The policy to improve.
    """

    config_class = DDPGConfig
