"""The keys that the policy-gradient algorithms share."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from rollick.rl._settings import Integer, Real
from rollick.rl.algorithms._config import Config
from rollick.rl.execution import (
    CloningConfig,
)
from rollick.rl.exploration import Schedule


class ActorCriticConfig(Config):
    """The keys that PPO, APPO and IMPALA share."""

    rollout_steps: Integer = Field(
        default=256,
        gt=0,
        le=1_000_000,
        description="Decisions in each env between updates. The default is raised to 32 for each "
        "of an env's agents.",
    )
    update_every: Integer | None = Field(
        default=None,
        gt=0,
        description="If set, rollouts are gathered until the policy has this many steps of its own "
        "to learn from, however many agents it plays.",
    )
    time_horizon: Integer | None = Field(
        default=None,
        gt=0,
        description="The longest piece of an episode that an advantage looks along, before the "
        "value stands in. With `update_every`, a piece is learned from only once it is whole.",
    )
    pad_sequences: bool = Field(
        default=False,
        description="With memory, whether each sequence takes up `model.sequence_length` rows of a "
        "minibatch, and of `update_every`, however short it is. If not, they are packed.",
    )
    minibatch_size: Integer = Field(
        default=256, gt=0, description="The most rows in a gradient step."
    )
    epochs: Integer = Field(default=10, gt=0, description="Passes over each rollout.")
    learning_rate: Schedule = Field(default=Schedule(start=7e-4), description="Adam's step size.")
    adam_epsilon: Real = Field(default=1e-5, gt=0, description="What Adam adds to its divisor.")
    gamma: Real = Field(default=0.995, ge=0, le=1, description="The discount per step.")
    gae_lambda: Real = Field(
        default=0.95,
        ge=0,
        le=1,
        description="How far advantages trust rewards (1) over values (0).",
    )
    entropy_weight: Schedule = Field(
        default=Schedule(start=0),
        description="The weight of the entropy bonus.",
    )
    entropy_per_branch: bool = Field(
        default=False,
        description="Whether all continuous dimensions count as one branch, with their mean "
        "entropy. If not, every entropy is summed.",
    )
    ratio_per_dimension: bool = Field(
        default=False,
        description="Whether each dimension and branch has a probability ratio of its own, and "
        "the policy loss is their mean. If not, the whole action has one.",
    )
    value_weight: Real = Field(
        default=0.5, ge=0, description="The weight of the squared value error."
    )
    max_grad_norm: Real | None = Field(
        default=0.5, gt=0, description="The largest norm of a gradient, or `null` for no limit."
    )
    normalize_reward: bool = Field(
        default=True,
        description="Whether each signal's rewards are scaled by the running size of its returns.",
    )
    normalize_advantages: bool = Field(
        default=True, description="Whether each rollout's advantages get mean 0 and deviation 1."
    )
    bc: CloningConfig | None = Field(
        default=None, description="Demonstrations to imitate as well, through an extra loss."
    )

    @model_validator(mode="before")
    @classmethod
    def _check_has_no_input(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "input" in given:
            raise ValueError(
                f"{given.get('algo', 'This algorithm')} cannot learn from input. Choose bc, "
                "marwil, iql or cql, or give the data as bc.input or rewards.gail.input"
            )
        return given

    @model_validator(mode="after")
    def _check_is_on_policy(self) -> Self:
        if (
            self.exploration.type not in (None, "sampling", "greedy")
            or self.exploration.random_steps
        ):
            raise ValueError(
                f"{self.algo} learns from its own draws, so its exploration must be sampling. "
                "Raise entropy_weight, or add rewards.curiosity or rewards.rnd"
            )
        if self.pad_sequences and self.bc and self.bc.is_in_loss:
            raise ValueError("with pad_sequences, cloning needs a bc.learning_rate of its own")
        return self
