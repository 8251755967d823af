"""A run's reward signals, side by side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import nn

from rollick.rl._settings import Real, Settings
from rollick.rl.batch import SampleBatch
from rollick.rl.policy import Policy
from rollick.rl.rewards._signal import SignalConfig
from rollick.rl.rewards.curiosity import CuriosityConfig
from rollick.rl.rewards.gail import GAILConfig
from rollick.rl.rewards.rnd import RNDConfig


class RewardsConfig(Settings):
    """The keys under ``rewards``."""

    strength: Real = Field(
        default=1.0, ge=0, description="What the env's own rewards are multiplied by."
    )
    clip: Real | None = Field(
        default=None,
        gt=0,
        description="The size to which they are first clipped. By default 1 for Atari, and "
        "otherwise none. Reported returns are never clipped.",
    )
    curiosity: CuriosityConfig | None = Field(
        default=None, description="A reward for outcomes that are hard to predict."
    )
    rnd: RNDConfig | None = Field(
        default=None, description="A reward for observations unlike those seen so far."
    )
    gail: GAILConfig | None = Field(
        default=None, description="A reward for steps that look like those of demonstrations."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _from_flag(cls, given: Any) -> Any:
        return None if given is False else given


class Rewards(nn.Module):
    """The env's reward and each learned signal, as columns. Critics have an output for each.

    Args:
        config: Which signals there are.
        gamma: The discount of the env's reward, and of any signal that sets none.
        policy: Whose transitions they read.
        capture: Whether their passes are captured.

    Attributes:
        signals: The learned ones, by name.
        strengths: What each column counts for. The env's comes first.
        gammas: Each column's discount.
        is_episodic: Whether a termination ends each column's future.
    """

    def __init__(
        self, config: RewardsConfig, gamma: float, policy: Policy, *, capture: bool = True
    ) -> None:
        super().__init__()
        chosen = {name: one for name, one in config if isinstance(one, SignalConfig)}
        built = {name: one.build(policy, capture=capture) for name, one in chosen.items()}
        self.signals: Any = nn.ModuleDict(built)
        self.strengths = np.array(
            [config.strength, *(one.strength for one in chosen.values())], "f"
        )
        self.gammas = [
            gamma,
            *(gamma if one.gamma is None else one.gamma for one in chosen.values()),
        ]
        self.is_episodic = np.array([True, *(one.is_episodic for one in built.values())])
        self._clip = config.clip

    def __len__(self) -> int:
        return len(self.gammas)

    def of_env(self, batch: SampleBatch, *, with_groups: bool = True) -> SampleBatch:
        """Return the batch with the env's rewards as learned: with any group's, and clipped."""
        if with_groups and "group_rewards" in batch:
            batch = batch.replace(rewards=batch["rewards"] + batch["group_rewards"])
        if self._clip is None:
            return batch
        return batch.replace(rewards=batch["rewards"].clip(-self._clip, self._clip))

    def forward(self, batch: SampleBatch) -> NDArray[Any]:
        """Return each transition's rewards, ``(rows, signals)``, before their strengths."""
        return np.stack([batch["rewards"], *(one(batch) for one in self.signals.values())], axis=1)

    def learn(self, batch: SampleBatch, rng: np.random.Generator) -> dict[str, float]:
        """Train the learned signals on new transitions, and return numbers to log."""
        metrics: dict[str, float] = {}
        for name, signal in self.signals.items():
            metrics |= {f"{name}/{key}": value for key, value in signal.learn(batch, rng).items()}
            if signal.encoder is not None:
                signal.encoder.update(batch["obs"])
        return metrics

    def means(self, name: str, columns: NDArray[Any]) -> dict[str, float]:
        """Return the mean of each signal's column, as metrics called ``name``."""
        prefixes = ["", *(f"{signal}/" for signal in self.signals)]
        return {
            one + name: mean for one, mean in zip(prefixes, columns.mean(0).tolist(), strict=True)
        }
