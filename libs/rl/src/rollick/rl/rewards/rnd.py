"""Random network distillation (Burda et al., 2018)."""

from collections.abc import Mapping

from pydantic import Field
from torch import Tensor

from rollick.rl._settings import Integer
from rollick.rl.execution import Minibatch
from rollick.rl.policy import Policy
from rollick.rl.rewards._signal import RewardSignal, SignalConfig


class RNDConfig(SignalConfig):
    """The keys under ``rewards.rnd``."""

    features: Integer | None = Field(
        default=32, gt=0, description="The width of what is predicted. `null` is the last layer."
    )

    def build(self, policy: Policy, *, capture: bool) -> "RND":
        """Return the signal for a policy."""
        return RND(self, policy, capture=capture)


class RND(RewardSignal):
    """Pays for observations on which one network has yet to learn what a fixed random one says.

    Args:
        config: Its settings.
        policy: Whose transitions it reads.
        capture: Whether its passes are captured.
    """

    reads = ("next_obs",)

    def __init__(self, config: RNDConfig, policy: Policy, *, capture: bool) -> None:
        super().__init__(config, policy, capture=capture)
        self.fixed = self.network(config.features).requires_grad_(False)
        self.predictor = self.network(config.features)
        self.start_training(self.predictor)

    def reward(self, batch: Minibatch) -> Tensor:
        """Return the squared error of the prediction."""
        inputs = self.encode(batch["next_obs"])
        error: Tensor = self.predictor(inputs)[0] - self.fixed(inputs)[0]
        return (error * error).sum(1)

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return that same error."""
        return {"loss": self.reward(batch)}
