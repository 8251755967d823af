"""Behavioural cloning beside another algorithm: in its loss, or in passes of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Integer, Settings
from rollick.rl.batch import SampleBatch
from rollick.rl.execution._columns import Minibatch
from rollick.rl.execution._learner import Learner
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
    learning_rate: Schedule | None = Field(
        default=None,
        description="If set, cloning is no part of the algorithm's loss. It has an optimiser of "
        "its own, with this step size, which passes over the demonstrations after each update.",
    )
    epochs: Integer = Field(default=3, gt=0, description="How many such passes.")
    minibatch_size: Integer = Field(default=256, gt=0, description="The rows in a step of one.")
    samples: Integer | None = Field(
        default=None, gt=0, description="The most rows in one. By default, as many as there are."
    )

    @property
    def is_in_loss(self) -> bool:
        """Whether cloning is a term of the algorithm's loss."""
        return self.learning_rate is None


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

    @property
    def size(self) -> int:
        """How many demonstrated steps it holds."""
        return self._demonstrations.size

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


class Tutor(nn.Module):
    """Clones demonstrations between another algorithm's updates, with an optimiser of its own.

    An optimiser keeps its weights in one block, so this one trains a twin of the policy.

    Args:
        config: Its settings, with a ``learning_rate``.
        policy: The policy that imitates.
        capture: Whether the step is captured.
    """

    def __init__(self, config: CloningConfig, policy: Policy, *, capture: bool = True) -> None:
        super().__init__()
        self._config, self.twin = config, policy.copy(policy.device)
        # Each window needs a step to warm up on, one to learn from and one to end with.
        window = max(policy.model_config.sequence_length, 4) if policy.memory_size else 1
        self._cloning = Cloning(config, self.twin, window)
        self.learner = Learner(self.twin, self._loss, window=window, epsilon=1e-8, capture=capture)

    def teach(
        self, policy: Policy, progress: float, steps: int, rng: np.random.Generator
    ) -> dict[str, float]:
        """Improve the policy in place, ``steps`` steps into a run, and return the ``bc_loss``."""
        config, count = self._config, self._cloning.size
        rate = config.learning_rate.value(progress, steps) if config.learning_rate else 0
        if not rate:
            return {}
        self.twin.load_state_dict(policy.state_dict())
        metrics = self.learner.learn(
            SampleBatch(**self._cloning.columns(min(config.samples or count, count), steps, rng)),
            {"learning_rate": rate, "bc_weight": config.weight.value(progress, steps)},
            minibatch_size=config.minibatch_size,
            epochs=config.epochs,
            rng=rng,
        )
        policy.load_state_dict(self.twin.state_dict())
        return {"bc_loss": metrics["bc_loss"]}

    def _loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._cloning.add_to({"loss": 0 * settings["bc_weight"]}, batch, settings)
