"""What learned reward signals share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Integer, Real, Settings
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Inference, Learner, Minibatch
from rollick.rl.models import Encoder, ModelConfig, Network
from rollick.rl.models._config import Activation, Init, Widths
from rollick.rl.models._vision import Vision
from rollick.rl.policy import Policy

_ROWS_AT_ONCE = 256


class SignalConfig(Settings, ABC):
    """The keys that every learned signal has. ``true`` stands for the defaults."""

    strength: Real = Field(default=0.5, ge=0, description="What its rewards are multiplied by.")
    gamma: Real | None = Field(
        default=None, ge=0, le=1, description="Its discount per step. By default, the run's."
    )
    hidden: Widths = Field(default=(64, 64), description="The widths of its networks' layers.")
    activation: Activation = Field(default="elu", description="What follows each layer.")
    init: Init = Field(default="orthogonal", description="How their weights start.")
    vision: Vision | None = Field(
        default=None, description="Their convolutions. By default, the policy's kind."
    )
    goals: Literal["hyper", "input"] = Field(default="input", description="As `model.goals`.")
    normalize_obs: bool | None = Field(
        default=None,
        description="Whether it standardises observations, by statistics of its own. By default "
        "it reads them as the policy does.",
    )
    learning_rate: Real = Field(default=1e-3, ge=0, description="Adam's step size.")
    minibatch_size: Integer = Field(default=128, gt=0, description="The most rows in a step.")
    epochs: Integer = Field(default=1, gt=0, description="Passes over each rollout.")

    @abstractmethod
    def build(self, policy: Policy, *, capture: bool) -> "RewardSignal":
        """Return the signal for a policy."""

    @model_validator(mode="before")
    @classmethod
    def _from_flag(cls, given: Any) -> Any:
        return {} if given is True else given


class RewardSignal(nn.Module, ABC):
    """A reward that a network computes for each transition, and the loss that trains the network.

    A subclass builds its networks and then calls :meth:`start_training`.

    Args:
        config: Its settings.
        policy: Whose transitions it reads, through that policy's encoder.
        capture: Whether its passes are captured. If not, they run in eager PyTorch.

    Attributes:
        reads: The columns that it needs.
        is_episodic: Whether a termination ends its future too. If not, ending an episode is no
            loss, so the signal does not teach an agent to avoid its goal.
    """

    reads: ClassVar[tuple[str, ...]] = ("obs", "actions", "next_obs")
    is_episodic: ClassVar[bool] = False

    def __init__(self, config: SignalConfig, policy: Policy, *, capture: bool) -> None:
        super().__init__()
        self.config, self._capture, self._device = config, capture, policy.device
        model, self.encoder = policy.model_config, None
        if (normalize := config.normalize_obs) is not None:
            self.encoder = Encoder(
                policy.observation_space, normalize=normalize, clip=model.obs_clip
            )
        # A list and bound methods, so that the policy does not become a part of this module.
        self._encoders = [self.encoder or policy.encoder]
        self.encode, self.embed = self._encoders[0].forward, policy.head.embed
        own = {key: getattr(config, key) for key in ("hidden", "activation", "init", "goals")}
        own |= {"embedding": (), "memory": None, "vision": config.vision or model.vision}
        self.model_config: ModelConfig = model.model_copy(update=own)
        self._infer = Inference(
            lambda batch: [self.reward(batch)],
            type(self).__name__,
            rows=_ROWS_AT_ONCE,
            device=policy.device,
            capture=capture,
        )

    def network(self, outputs: int | None) -> Network:
        """Return a new network over observations, with the policy's kind of torso and no memory.

        Without ``outputs``, it ends with its last hidden layer.
        """
        network = Network(self._encoders[0], self.model_config, outputs or 1)
        if outputs is None:
            network.dense.pop(-1)
        return network

    def start_training(self, trained: nn.Module) -> None:
        """Make the learner for the part of this signal that :meth:`loss` trains."""
        self.to(self._device).eval()
        self.learner = Learner(trained, self.loss, epsilon=1e-8, capture=self._capture)

    @abstractmethod
    def reward(self, batch: Minibatch) -> Tensor:
        """Return each row's reward."""

    @abstractmethod
    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return each row's ``loss``, and anything else to log."""

    def forward(self, batch: SampleBatch) -> NDArray[np.float32]:
        """Return the reward of each transition, before its strength."""
        return self._infer(**batch.select(*self.reads).columns)[0]

    def learn(self, batch: SampleBatch, rng: np.random.Generator) -> dict[str, float]:
        """Train on new transitions."""
        config = self.config
        return self.learner.learn(
            batch.select(*self.reads),
            {"learning_rate": config.learning_rate},
            minibatch_size=config.minibatch_size,
            epochs=config.epochs,
            rng=rng,
        )
