"""From a model's outputs to actions that an env accepts, for each kind of action space."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.rl.models._distributions import ActionDistribution, Categorical, Gaussian

# Once most draws are clipped, a wider Gaussian acts the same, and an entropy bonus would widen it
# for ever. A sigmoid bounds it, because a clamp would also stop it from narrowing again.
_MAX_STD = 5.0

# Some envs write "unbounded" as the largest float.
_LARGEST_REAL_BOUND = 1e30


class ActionHead(nn.Module, ABC):
    """Reads a model's outputs as a distribution, and a draw from it as an env's action.

    Attributes:
        size: How many outputs it needs from the model.
    """

    size: int

    @abstractmethod
    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        """Return the distribution that ``outputs`` describe."""

    @abstractmethod
    def to_env(self, actions: Tensor) -> Tensor:
        """Turn draws into members of the action space."""

    def metrics(self) -> dict[str, float]:
        """Return numbers about the head that are worth logging."""
        return {}


def make_head(space: Space[Any]) -> ActionHead:
    """Return the head for an action space.

    Raises:
        rollick.envs.UsageError: If the space is neither Box nor Discrete.
    """
    if isinstance(space, Discrete):
        return _DiscreteHead(space)
    if isinstance(space, Box):
        return _BoxHead(space)
    raise UsageError(f"Actions must be Box or Discrete, but this env's are {space}.")


class _DiscreteHead(ActionHead):
    def __init__(self, space: Discrete[Any]) -> None:
        super().__init__()
        self.size, self._start = int(space.n), int(space.start)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        return Categorical(outputs, mask)

    def to_env(self, actions: Tensor) -> Tensor:
        return actions + self._start if self._start else actions


class _BoxHead(ActionHead):
    """Learns in units where each bounded dimension spans -1 to 1."""

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.size, self._shape = math.prod(space.shape), space.shape
        self._whole_numbers = space.dtype is not None and space.dtype.kind != "f"
        self.spread = nn.Parameter(torch.full((self.size,), 1 / _MAX_STD).logit())

        low, high = (
            np.clip(bound.astype(np.float64).ravel(), -_LARGEST_REAL_BOUND, _LARGEST_REAL_BOUND)
            for bound in (space.low, space.high)
        )
        bounded = np.maximum(-low, high) < _LARGEST_REAL_BOUND
        constants = {
            "low": _round_towards(low, high),
            "high": _round_towards(high, low),
            "center": np.where(bounded, (low + high) / 2, np.clip(0, low, high)),
            "radius": np.where(bounded, (high - low) / 2, 1),
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        return Gaussian(outputs, self._std())

    def to_env(self, actions: Tensor) -> Tensor:
        scaled = (actions * self.radius + self.center).clamp(self.low, self.high)
        if self._whole_numbers:
            scaled = (scaled + 0.5).floor().long()
        return scaled.reshape(len(actions), *self._shape)

    def metrics(self) -> dict[str, float]:
        return {"action_std": self._std().detach().mean().item()}

    def _std(self) -> Tensor:
        return _MAX_STD * self.spread.sigmoid()


def _round_towards(bound: NDArray[np.float64], inside: NDArray[np.float64]) -> NDArray[Any]:
    """Round a bound to float32 without stepping outside the space."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * np.sign(inside - bound) < 0
    return np.where(outside, np.nextafter(rounded, inside.astype(np.float32)), rounded)
