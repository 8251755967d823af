"""What every way of exploring shares: its config, its schedule and its warm-up."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Code, Integer, Real, Settings
from rollick.rl.exploration._schedule import Schedule
from rollick.rl.models import ActionDistribution, ActionHead, Deterministic, Joint

# Ape-X (Horgan et al., 2018) raises the scale to powers from 1 to 1 + this.
_SPREAD = 7


class ExplorationConfig(Settings):
    """The keys under ``exploration``. A name alone stands for ``type``."""

    type: Code | None = Field(
        default=None,
        description="`sampling`, `random`, `greedy`, `epsilon_greedy`, `soft_q`, `gaussian`, "
        "`ornstein_uhlenbeck`, `parameter_noise`, or your own `Exploration` subclass or its path. "
        "By default, the algorithm's.",
    )
    scale: Schedule | None = Field(
        default=None,
        description="How much to explore: ε, a temperature, the deviation of noise, or how far "
        "parameter noise moves actions. By default, the type's.",
    )
    per_worker: bool | None = Field(
        default=None,
        description="Whether each env of each worker has a scale of its own, from `scale` (by "
        "default 0.4) down to its eighth power. By default, only for Ape-X.",
    )
    random_steps: Integer | None = Field(
        default=None,
        ge=0,
        description="How many steps at the start are wholly random. By default, `learning_starts` "
        "or none.",
    )
    theta: Real = Field(
        default=0.15, gt=0, le=1, description="How fast Ornstein-Uhlenbeck noise forgets."
    )
    resample_every: Integer = Field(
        default=256, gt=0, description="Steps between draws of parameter noise."
    )

    def resolved(self, **preferred: Any) -> Self:
        """Return this config with an algorithm's own defaults for the keys that are not set."""
        unset = {key: value for key, value in preferred.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | ExplorationConfig) else {"type": given}


class Explored(NamedTuple):
    """What an :class:`Exploration` chose.

    Attributes:
        actions: Raw actions.
        log_probs: How likely each of their parts was to be chosen so.
        state: The next state of each agent's exploration, if it has one.
    """

    actions: Tensor
    log_probs: Tensor
    state: Tensor | None = None


class Exploration(nn.Module):
    """Chooses actions while training. This base class draws them from the policy's distribution.

    It runs inside the policy's captured function, so keep whatever changes in a buffer. Buffers
    also reach workers and checkpoints. A subclass overrides :meth:`forward`.

    Args:
        config: Its settings.
        head: The policy's head. The exploration does not keep it.
        layers: The policy's dense layers. Nor does it keep those.

    Attributes:
        usual_scale: The scale if the config gives none. ``None`` if it takes no scale.
        state_size: How many numbers it keeps for each agent. They are zero when an episode starts.
        scale: The schedule's current value.
        is_warming_up: Whether actions are still wholly random.
    """

    usual_scale: ClassVar[Schedule | None] = None
    state_size = 0
    scale: Tensor
    _warming_up: Tensor

    def __init__(self, config: ExplorationConfig, head: ActionHead, layers: nn.Module) -> None:
        super().__init__()
        self.config = config
        usual = Schedule(start=0.4) if config.per_worker else self.usual_scale
        self._schedule = config.scale or usual
        self.register_buffer("scale", torch.zeros(1, 1))
        self.register_buffer("_warming_up", torch.tensor(False))
        self.register_load_state_dict_post_hook(_read_flag)  # type: ignore[no-untyped-call]
        self.advance(0, 0)

    def advance(self, progress: float, steps: int) -> None:
        """Set the scale for a run that is a fraction ``progress`` done, after ``steps`` steps."""
        if self._schedule is not None:
            self.scale.fill_(self._schedule.value(progress, steps))
        self.is_warming_up = steps < (self.config.random_steps or 0)
        self._warming_up.fill_(self.is_warming_up)

    def scales(self, ranks: Tensor | None) -> Tensor:
        """Return the scale for envs whose places among all, from 0 to 1, are ``ranks``."""
        return self.scale if ranks is None else self.scale ** (1 + _SPREAD * ranks.unsqueeze(1))

    def outputs(self, layers: nn.Module, features: Tensor) -> Tensor:
        """Run the policy's dense layers."""
        outputs: Tensor = layers(features)
        return outputs

    def forward(
        self, distribution: ActionDistribution, scale: Tensor, state: Tensor | None
    ) -> Explored:
        """Choose an action for each row.

        Args:
            distribution: The policy's own.
            scale: How much to explore, ``(rows, 1)`` or ``(1, 1)``.
            state: ``(rows, state_size)``, or ``None`` if that is 0.
        """
        return Explored(*distribution.draw())

    def review(self, steps: int, distance: Callable[[], float]) -> None:
        """Take note of more steps.

        Args:
            steps: How many were just taken.
            distance: Measures how far :meth:`outputs` moves the most likely actions in them.
        """

    def metrics(self) -> dict[str, float]:
        """Return numbers that are worth logging."""
        return {} if self._schedule is None else {"exploration_scale": self.scale.item()}


def uniformly(distribution: ActionDistribution) -> Explored:
    """Draw any allowed action, whatever the distribution prefers."""
    assert isinstance(distribution, Joint)
    continuous = None
    if distribution.continuous is not None:
        anywhere = torch.rand_like(distribution.continuous.mode()) * 2 - 1
        continuous = Deterministic(anywhere, torch.full_like(anywhere, -math.log(2)))
    discrete = None if distribution.discrete is None else distribution.discrete.uniform()
    return Explored(*Joint(continuous, discrete).draw())


def _read_flag(exploration: Exploration, _: object) -> None:
    """Acting asks at every step, which is too often to read a tensor."""
    exploration.is_warming_up = bool(exploration._warming_up)
