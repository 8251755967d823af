"""Behavioural cloning as a term in another algorithm's loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from rollick.rl._settings import Integer, Settings
from rollick.rl.execution._columns import Minibatch
from rollick.rl.execution._logged import ReplayMix
from rollick.rl.exploration import Schedule
from rollick.rl.models import Joint, Recall
from rollick.rl.offline import InputConfig
from rollick.rl.offline._keys import Input
from rollick.rl.policy import Policy

_PREFIX = "demo_"


class DemonstrationConfig(Settings):
    """The keys that name demonstrations. A path alone stands for ``input``."""

    input: Input = Field(description="The demonstrations, as any logged data.")
    input_config: InputConfig = Field(default_factory=InputConfig, description="How to read them.")
    buffer_size: Integer = Field(
        default=1_000_000, gt=0, description="The most of them to hold at once."
    )

    def open(self, policy: Policy) -> ReplayMix:
        """Return the demonstrations, ready to draw from."""
        return ReplayMix(self.input, policy, self.input_config, capacity=self.buffer_size)

    @model_validator(mode="before")
    @classmethod
    def _from_input(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | DemonstrationConfig) else {"input": given}


class CloningConfig(DemonstrationConfig):
    """The keys under ``bc``."""

    weight: Schedule = Field(
        default=Schedule(start=1), description="The weight of the cloning loss."
    )


class Cloning:
    """Puts a demonstration beside each row of a batch, and scores the policy on it.

    Args:
        config: Its settings.
        policy: The policy that imitates.
        window: How many consecutive rows the learner keeps together.
    """

    def __init__(self, config: CloningConfig, policy: Policy, window: int = 1) -> None:
        self._policy, self._window = policy, window
        self._demonstrations = config.open(policy)

    def columns(self, rows: int, steps: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Return the columns to add to a batch of so many rows, ``steps`` steps into a run."""
        source, window = self._demonstrations, self._window
        source.advance(steps)
        ids = source.draw(-(-rows // window), rng)
        if window == 1:
            batch = source.transitions(ids, gamma=1)
        else:
            burn_in = window // 4
            batch = source.sequences(ids, length=window - burn_in - 1, burn_in=burn_in, gamma=1)
            batch = batch.replace(counts=np.float32(batch["counts"] / batch["counts"].mean()))
        kept = batch.select("obs", "masks", "actions", "counts").take(slice(rows))
        return {_PREFIX + name: column for name, column in kept.columns.items()}

    def add_to(
        self, terms: dict[str, Tensor], batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return a loss's terms, with ``bc_loss`` among them and weighed into ``loss``.

        That is the cross-entropy of choices, and the squared error of the most likely continuous
        action, which leaves exploration to the algorithm.
        """
        policy, actions = self._policy, batch[f"{_PREFIX}actions"]
        recall, cut = Recall(None, self._window), policy.head.continuous
        distribution = policy(batch[f"{_PREFIX}obs"], batch.get(f"{_PREFIX}masks"), recall)
        loss: Any = 0
        if not isinstance(distribution, Joint):
            loss = -distribution.log_prob(actions)
        else:
            if distribution.continuous is not None:
                miss = distribution.continuous.mode() - actions[:, :cut]
                loss = loss + (miss * miss).sum(1)
            if distribution.discrete is not None:
                loss = loss - distribution.discrete.log_prob(actions[:, cut:])
        if self._window > 1:
            loss = loss * batch[f"{_PREFIX}counts"]
        return terms | {"loss": terms["loss"] + settings["bc_weight"] * loss, "bc_loss": loss}
