"""What the algorithms that learn from logged data alone share: their keys and their plan."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from rollick.envs import BatchEnv, Behavior, EnvFactory, UsageError
from rollick.envs.spaces import space_from_json
from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms._off_policy import OffPolicy, OffPolicyConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Minibatch
from rollick.rl.exploration import ExplorationConfig
from rollick.rl.models import ActionDistribution
from rollick.rl.offline import InputConfig, IOContext, open_input
from rollick.rl.offline._keys import Input, SavedSpace
from rollick.rl.offline._summary import find_spaces

_STEPS_PER_ITERATION = 250


class OfflineConfig(OffPolicyConfig):
    """The keys that BC, MARWIL, IQL and CQL share. A step of theirs is a gradient step."""

    is_offline: ClassVar[bool] = True
    unused: ClassVar[tuple[str, ...]] = (
        *("workers", "worker_timeout", "asynchronous", "rollouts_ahead", "rollout_steps"),
        *("stop_return", "output", "output_format", "save_replay", "learning_starts"),
        *("train_every", "prioritized", "priority_alpha", "priority_beta"),
    )

    env: Code | None = Field(  # type: ignore[assignment]
        default=None, description="The env to evaluate in, if there is one."
    )
    input: Input = Field(
        description="The logged data: a path, glob, URL or `minari:ID`, a list of them, a mapping "
        "of them to weights, or your own `InputReader` subclass or its path."
    )
    observation_space: SavedSpace = Field(
        default=None,
        description="Without an env, a space such as `{type: Box, shape: [3]}`. By default, the "
        "one that the data states or shows.",
    )
    action_space: SavedSpace = Field(
        default=None, description="Likewise, such as `{type: Box, low: [-2], high: [2]}`."
    )
    steps: Integer | None = Field(default=20_000, gt=0, description="The run's gradient steps.")
    num_envs: Integer = Field(
        default=10, gt=0, le=1_000_000, description="The most copies of the env in an evaluation."
    )
    normalize_obs: bool = Field(
        default=True, description="Whether Box observations are standardised by the data's own."
    )
    buffer_size: Integer = Field(
        default=2_000_000,
        gt=0,
        description="The most observations of each source to hold. A larger one streams through.",
    )

    def env_factory(self, lessons: Mapping[str, int] | None = None) -> EnvFactory:
        """Return what builds the env or, if there is none, something that only has the spaces."""
        if self.env is not None:
            return super().env_factory(lessons)
        given = [
            one and space_from_json(one) for one in (self.observation_space, self.action_space)
        ]
        sources = self.input if isinstance(self.input, Mapping) else [self.input]
        readers = [open_input(one, IOContext(self.reading_config())) for one in sources]
        return EnvFactory(partial(_NoEnv, Behavior(*find_spaces(readers, *given))))

    def reading_config(self) -> InputConfig:
        """Return how to read. Actions are in the units of any space that is taken from them."""
        if self.env is None and self.action_space is None and not self.input_config.action_units:
            return self.input_config.model_copy(update={"action_units": "env"})
        return self.input_config

    def exploration_config(self) -> ExplorationConfig:
        """Return the exploration's settings, which only ``explore=True`` ever uses."""
        return super().exploration_config().model_copy(update={"random_steps": 0})

    @model_validator(mode="after")
    def _check_fits_offline(self) -> Self:
        fields = type(self).model_fields
        for key in self.unused:
            if getattr(self, key) != fields[key].default:
                raise ValueError(f"{key} has no meaning for {self.algo}, so leave it unset")
        if any(one is not None for name, one in self.rewards if name not in ("strength", "clip")):
            raise ValueError(f"{self.algo} never acts, so it has no use for a learned reward")
        if self.env is None and self.eval_every:
            raise ValueError("eval_every needs an env to evaluate in")
        return self


class Offline(OffPolicy):
    """Replays minibatches of logged data, and never acts. A subclass writes ``update``.

    Args:
        config: The run's settings.
        policy: The policy to improve.
    """

    def __init__(self, config: Any, policy: Any) -> None:
        super().__init__(config, policy)
        self.steps_per_iteration = min(_STEPS_PER_ITERATION, config.steps or _STEPS_PER_ITERATION)

    def train_on(
        self, batch: SampleBatch, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Take a gradient step for each row of ``batch``, which only counts them."""
        settings, count = self.settings_at(progress), len(batch)
        rounds = -(-count // self._at_once)
        found = [
            self.replay_and_update(len(range(first, count, rounds)), settings, rng)
            for first in range(rounds)
        ]
        self.steps += count
        del settings["priority_beta"]
        means = {name: float(np.mean([one[name] for one in found])) for name in found[0]}
        return means | settings | self.policy.head.metrics()

    def behaviour(self, batch: Minibatch) -> ActionDistribution:
        """Return what the policy would do at each row of a minibatch."""
        network = self.policy.network
        outputs = network.dense(self.features(network.trunk, batch, is_policys=True))
        distribution: ActionDistribution = self.policy.head(outputs, batch.get("masks"))
        return distribution


class WeightedConfig(OfflineConfig):
    """The keys of the algorithms that imitate better actions more."""

    beta: Real = Field(
        default=1.0, ge=0, description="How strongly advantages weigh actions. 0 is plain cloning."
    )
    max_weight: Real = Field(default=20.0, ge=1, description="The largest weight of an action.")
    normalize_advantages: bool = Field(
        default=True,
        description="Whether advantages are divided by their root mean square, so that `beta` "
        "suits any scale of reward.",
    )

    def weights(self, advantages: Tensor) -> Tensor:
        """Return ``exp(beta * advantage)``, up to ``max_weight``."""
        advantages = advantages.detach()
        if self.normalize_advantages:
            advantages = advantages / ((advantages * advantages).mean() + 1e-12).sqrt()
        return (self.beta * advantages).clamp(max=float(np.log(self.max_weight))).exp()


class _NoEnv(BatchEnv):
    name = "logged data"

    def __init__(self, behavior: Behavior) -> None:
        self.behaviors = {"default": behavior}

    def reset(self, seed: int | None = None) -> NoReturn:
        raise UsageError("This run has no env. Name one with --set env=ENV.")

    def step(self, actions: Any) -> NoReturn:
        self.reset()
