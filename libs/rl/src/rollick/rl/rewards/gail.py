"""Generative adversarial imitation (Ho and Ermon, 2016), with a bottleneck (Peng et al., 2018)."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rollick.rl._settings import Real
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import DemonstrationConfig, Minibatch
from rollick.rl.models import Trunk, dense
from rollick.rl.policy import Policy
from rollick.rl.rewards._signal import RewardSignal, SignalConfig

_LATENTS = 128
_INFORMATION_TARGET = 0.5
_PRICE_STEP = 1e-3


class GAILConfig(DemonstrationConfig, SignalConfig):
    """The keys under ``rewards.gail``. A path alone stands for ``input``."""

    strength: Real = Field(default=1.0, ge=0, description="What its rewards are multiplied by.")
    use_actions: bool = Field(
        default=True, description="Whether the judge sees actions, as well as observations."
    )
    use_vail: bool = Field(
        default=False, description="Whether it is held back by an information bottleneck."
    )
    gradient_penalty: Real = Field(
        default=1.0, ge=0, description="How strongly its slope is held down."
    )

    def build(self, policy: Policy, *, capture: bool) -> "GAIL":
        """Return the signal for a policy."""
        return GAIL(self, policy, capture=capture)


class GAIL(RewardSignal):
    """Pays ``-log(1 - D)``, where ``D`` is a judge's belief that a step is a demonstration's.

    That is always positive, so it also rewards staying alive. Where the goal ends an episode, keep
    the env's reward and give this a small ``strength``.

    Args:
        config: Its settings.
        policy: Whose transitions it reads.
        capture: Whether its passes are captured.
    """

    config: GAILConfig
    reads = ("obs", "actions")
    is_episodic = True
    price: Tensor
    drawn: Tensor

    def __init__(self, config: GAILConfig, policy: Policy, *, capture: bool) -> None:
        super().__init__(config, policy, capture=capture)
        self._demonstrations, self._clip = config.open(policy), policy.head.clip
        self.trunk = Trunk(policy.encoder, self.model_config)
        actions = policy.head.continuous + sum(policy.head.branches)
        width = self.trunk.width + actions * config.use_actions
        self.judge = dense(width, 2 * _LATENTS if config.use_vail else 1, self.model_config)
        self.verdict = nn.Linear(_LATENTS, 1) if config.use_vail else nn.Identity()
        # What a nat of information past the target costs.
        self.register_buffer("price", torch.zeros(()))
        self.register_buffer("drawn", torch.tensor(0))
        self.start_training(nn.ModuleList([self.trunk, self.judge, self.verdict]))

    def reward(self, batch: Minibatch) -> Tensor:
        """Return more the more that a step looks like a demonstration."""
        return _softplus(self._logits(self.judge(self._inputs(batch))))

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the cross-entropy of telling each step from a demonstration, and the penalties."""
        ours, theirs = self._inputs(batch), self._inputs(batch, "demo_")
        outputs = self.judge(torch.cat([ours, theirs]))
        loss = self.config.gradient_penalty * self._slope(ours, theirs)
        terms = {"penalty": loss}
        if self.config.use_vail:
            mean, log_std = outputs.chunk(2, 1)
            std = log_std.clamp(-10.0, 2.0).exp()
            nats = (0.5 * (mean * mean + std * std - 1) - std.log()).sum(1)
            terms["information"] = nats.view(2, -1).mean(0)
            loss = loss + settings["price"] * terms["information"]
            outputs = mean + std * torch.randn_like(mean)
        as_ours, as_theirs = self._logits(outputs).chunk(2)
        loss = loss + _softplus(as_ours) + _softplus(-as_theirs)
        beliefs = {"policy_estimate": as_ours.sigmoid(), "expert_estimate": as_theirs.sigmoid()}
        return {"loss": loss, **beliefs, **terms}

    def learn(self, batch: SampleBatch, rng: np.random.Generator) -> dict[str, float]:
        """Train on new transitions, and as many demonstrations."""
        config, source, before = (
            self.config,
            self._demonstrations,
            int(self.learner.optimizer.steps),
        )
        source.advance(int(self.drawn))
        self.drawn += len(batch)
        shown = source.transitions(source.draw(len(batch), rng), gamma=1)
        metrics = self.learner.learn(
            batch.select(*self.reads).replace(demo_obs=shown["obs"], demo_actions=shown["actions"]),
            {"learning_rate": config.learning_rate, "price": float(self.price)},
            minibatch_size=config.minibatch_size,
            epochs=config.epochs,
            rng=rng,
        )
        if config.use_vail:
            steps = int(self.learner.optimizer.steps) - before
            excess = metrics["information"] - _INFORMATION_TARGET
            self.price.add_(_PRICE_STEP * steps * min(excess, 1)).clamp_(min=0)
            metrics["price"] = float(self.price)
        return metrics

    def _inputs(self, batch: Minibatch, prefix: str = "") -> Tensor:
        features: Tensor = self.trunk(self.encode(batch[f"{prefix}obs"]))[0]
        if not self.config.use_actions:
            return features
        # A draw past the bounds would give the policy away, though the env cannot tell.
        return torch.cat([features, self.embed(self._clip(batch[f"{prefix}actions"]))], 1)

    def _logits(self, outputs: Tensor) -> Tensor:
        logits: Tensor = self.verdict(outputs[:, :_LATENTS])
        return logits.squeeze(1)

    def _slope(self, ours: Tensor, theirs: Tensor) -> Tensor:
        """Return the squared slope at a point between each pair, along the line that joins them.

        A difference quotient serves as well as the gradient, and needs no second derivative.
        """
        gap = (theirs - ours).detach()
        step = 0.1 * gap / ((gap * gap).sum(1, keepdim=True) + 1e-8).sqrt()
        between = ours.detach() + torch.rand_like(gap[:, :1]) * gap
        near, far = self._logits(self.judge(torch.cat([between, between + step]))).chunk(2)
        return 100 * (far - near) * (far - near)


def _softplus(logits: Tensor) -> Tensor:
    return logits.relu() + (1 + (-logits.abs()).exp()).log()
