"""The intrinsic curiosity module (Pathak et al., 2017)."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from rollick.rl._settings import Integer, Real
from rollick.rl.execution import Minibatch
from rollick.rl.models import dense
from rollick.rl.models._config import Widths
from rollick.rl.policy import Policy
from rollick.rl.rewards._signal import RewardSignal, SignalConfig


class CuriosityConfig(SignalConfig):
    """The keys under ``rewards.curiosity``."""

    features: Integer | None = Field(
        default=32, gt=0, description="The width of what is predicted. `null` is the last layer."
    )
    predictor_hidden: Widths | None = Field(
        default=None, description="The layers that predict and explain. By default, `hidden`."
    )
    forward_weight: Real = Field(
        default=0.2, ge=0, le=1, description="The prediction's share of the loss."
    )
    limit: Real | None = Field(
        default=None, gt=0, description="The largest reward, before `strength`."
    )

    def build(self, policy: Policy, *, capture: bool) -> "Curiosity":
        """Return the signal for a policy."""
        return Curiosity(self, policy, capture=capture)


class Curiosity(RewardSignal):
    """Pays for outcomes that it cannot predict, in features that tell what action was taken.

    Those features have no need of what the agent cannot affect, so noise earns little.

    Args:
        config: Its settings.
        policy: Whose transitions it reads.
        capture: Whether its passes are captured.
    """

    config: CuriosityConfig

    def __init__(self, config: CuriosityConfig, policy: Policy, *, capture: bool) -> None:
        super().__init__(config, policy, capture=capture)
        self._sizes = [policy.head.continuous, *policy.head.branches]
        self.features, actions = self.network(config.features), sum(self._sizes)
        width = config.features or (self.features.trunk.width, *config.hidden)[-1]
        own = {"hidden": config.predictor_hidden or config.hidden}
        self.predict = dense(width + actions, width, self.model_config.model_copy(update=own))
        self.explain = dense(2 * width, actions, self.model_config.model_copy(update=own))
        self.start_training(nn.ModuleList([self.features, self.predict, self.explain]))

    def reward(self, batch: Minibatch) -> Tensor:
        """Return half the squared error of the predicted features."""
        error, limit = self._errors(batch)[0], self.config.limit
        return error if limit is None else error.clamp(max=limit)

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the errors of predicting the outcome and of telling the action, and their mix."""
        forward, inverse = self._errors(batch)
        share = self.config.forward_weight
        loss = share * forward + (1 - share) * inverse
        return {"loss": loss, "forward_loss": forward, "inverse_loss": inverse}

    def _errors(self, batch: Minibatch) -> tuple[Tensor, Tensor]:
        before, after = (self.features(self.encode(batch[key]))[0] for key in ("obs", "next_obs"))
        actions = self.embed(batch["actions"])
        # Detached, or the easiest features to predict would be constant ones.
        miss = self.predict(torch.cat([before.detach(), actions], 1)) - after.detach()
        guess = self.explain(torch.cat([before, after], 1))
        start = self._sizes[0]
        inverse = ((guess - actions)[:, :start] ** 2).sum(1) if start else guess.new_zeros(())
        for size in self._sizes[1:]:
            branch, start = slice(start, start + size), start + size
            inverse = inverse - (guess[:, branch].log_softmax(1) * actions[:, branch]).sum(1)
        return 0.5 * (miss * miss).sum(1), inverse
