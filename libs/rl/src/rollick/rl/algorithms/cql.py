"""Conservative Q-learning (Kumar et al., 2020), for continuous, discrete and hybrid actions."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._offline import Offline, OfflineConfig
from rollick.rl.algorithms.sac import SAC, SACConfig
from rollick.rl.execution import Minibatch
from rollick.rl.models import Joint, chosen


class CQLConfig(OfflineConfig, SACConfig):
    """The keys of a CQL run."""

    model_defaults: ClassVar[dict[str, Any]] = SACConfig.model_defaults

    algo: Code = Field(default="cql", description="The algorithm.")
    # Ten times SAC's: a run is short, and values travel about `tau` steps back in each update.
    tau: Real = Field(default=0.05, gt=0, le=1, description="How far the target critics move.")
    conservatism: Real = Field(
        default=1.0,
        ge=0,
        description="The weight of the penalty on values of actions unlike the logged one.",
    )
    action_samples: Integer = Field(
        default=2,
        gt=0,
        le=1000,
        description="How many continuous actions the penalty tries from each of three sources: "
        "the policy at this observation and at the next, and anywhere within the bounds.",
    )


class CQL(Offline, SAC):
    """SAC whose critics are pushed down on every action and up on the logged one.

    The actor then cannot profit from the critics' errors on actions that the data never tried.

    Args:
        config: The run's settings, as a :class:`CQLConfig`.
        policy: The policy to improve.
    """

    config_class = CQLConfig
    config: CQLConfig

    def critic_loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the squared errors, and how far the soft maximum exceeds the logged value."""
        head, network, actions = self.policy.head, self.policy.network, batch["actions"]
        with torch.no_grad():
            later = self.distribution(network, batch, ahead=True)
            # No entropy in the target, which would raise the values that the penalty holds down.
            future, _ = self._judge(self.target.network, later, batch, ahead=True)
            wanted = batch["rewards"] + batch["discounts"] * future
            tried, log_densities = self._candidates(batch, later)
        features, count = self.features(self.critic.trunk, batch), len(tried)
        tables = self.critic(features.repeat(count, 1), tried.flatten(0, 1))
        allowed = head.allowed(batch.get("masks")) if head.branches else None

        taken, gaps = [], []
        for table in tables:
            values = table.view(count, len(actions), *table.shape[1:3])
            logged = (
                chosen(values[0], actions[:, head.continuous :]) if head.branches else values[0]
            )
            taken.append(logged.flatten(1))
            if head.continuous:
                values = values[1:] - log_densities
            if allowed is not None:
                values = torch.where(allowed, values, -1e30)
            top = values.detach().amax((0, 3), keepdim=True)
            soft_maximum = (values - top).exp().sum((0, 3)).log() + top.view(len(actions), -1)
            gaps.append(soft_maximum - taken[-1])
        errors, gap = torch.cat(taken, 1) - wanted, torch.cat(gaps, 1).mean(1)
        bellman = (errors * errors).mean(1)
        loss = bellman + self.config.conservatism * gap
        return {"loss": loss, "bellman_loss": bellman, "gap": gap, "q_mean": taken[0].mean(1)}

    def _candidates(self, batch: Minibatch, later: Joint) -> tuple[Tensor, Tensor]:
        """Return the logged continuous action and then others, and those others' log-densities."""
        width, count = self.policy.head.continuous, self.config.action_samples
        logged = batch["actions"][:, :width].unsqueeze(0)
        if not width:
            return batch["actions"].unsqueeze(0), logged
        anywhere = torch.rand_like(logged.repeat(count, 1, 1)) * 2 - 1
        actions, log_probs = [logged, anywhere], [torch.full_like(anywhere, -math.log(2))]
        for distribution in (self.distribution(self.policy.network, batch), later):
            squashed: Any = distribution.continuous
            drawn, log_prob = squashed.repeated(count).draw()
            actions.append(drawn)
            log_probs.append(log_prob)
        # With the number of draws, so that the sum estimates an integral.
        log_densities = torch.cat(log_probs).sum(2) + math.log(3 * count)
        return torch.cat(actions), log_densities.view(3 * count, -1, 1, 1)
