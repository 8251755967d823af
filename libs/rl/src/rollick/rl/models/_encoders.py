"""From raw observations to the floats that a model reads, for each kind of observation space."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import EnvError, UsageError


class Encoder(nn.Module):
    """Turns a batch of raw observations into floats. This base class only converts them.

    Args:
        shape: The shape of one encoded observation.
        dtype: The type in which raw observations are stored and passed in.
    """

    def __init__(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> None:
        super().__init__()
        self.shape, self.dtype = shape, np.dtype(dtype)

    def forward(self, obs: Tensor) -> Tensor:
        """Return the encoded observations."""
        return obs.float()

    def update(self, obs: NDArray[Any]) -> None:
        """Learn from raw observations, if this encoder keeps statistics. Encoding never does."""


class Normalizer(Encoder):
    """Standardises each number by its running mean and variance, and clips it to ±10.

    Args:
        shape: The shape of one observation.

    Attributes:
        count: How many observations it has seen.
        mean: Their mean.
        variance: Their variance.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    _shift: Tensor
    _scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        # What acting needs, worked out once per update in the precision that it runs in.
        self.register_buffer("_shift", torch.zeros(shape))
        self.register_buffer("_scale", torch.ones(shape))

    def forward(self, obs: Tensor) -> Tensor:
        """Return the standardised observations."""
        return ((obs - self._shift) * self._scale).clamp(-10.0, 10.0)

    def update(self, obs: NDArray[Any]) -> None:
        """Fold a batch of observations into the statistics."""
        if not len(obs):
            return
        count, mean, variance = (
            t.numpy(force=True) for t in (self.count, self.mean, self.variance)
        )
        # einsum is several times quicker than `mean` and `var` down long, narrow arrays.
        new_mean = np.einsum("i...->...", obs, dtype=np.float64) / len(obs)
        if not np.isfinite(new_mean).all():
            raise EnvError("An observation is too large for the float32 that policies compute in.")
        centered = obs - new_mean
        new_variance = np.einsum("i...,i...->...", centered, centered) / len(obs)

        share, step = len(obs) / (count + len(obs)), new_mean - mean
        mean = mean + share * step
        variance = (1 - share) * (variance + share * step**2) + share * new_variance
        buffers = self.count, self.mean, self.variance, self._shift, self._scale
        values = count + len(obs), mean, variance, mean, 1 / np.sqrt(variance + 1e-8)
        for buffer, value in zip(buffers, values, strict=True):
            buffer.copy_(torch.as_tensor(value))


def make_encoder(space: Space[Any], *, normalize: bool) -> Encoder:
    """Return the encoder for an observation space.

    Discrete observations become one-hot vectors, and bytes that span 0 to 255 are scaled to 0 to 1.
    Any other Box is standardised if ``normalize`` is set.

    Raises:
        rollick.envs.UsageError: If the space is neither Box nor Discrete.
    """
    if isinstance(space, Discrete):
        return _OneHot(space)
    if not isinstance(space, Box):
        raise UsageError(
            f"Observations must be Box or Discrete, but this env's are {space!s:.200}. "
            "Flatten them with the setting wrappers=[FlattenObservation]."
        )
    if space.dtype == np.uint8 and np.all(space.high == 255):
        return _Pixels(space.shape, np.uint8)
    return Normalizer(space.shape) if normalize else Encoder(space.shape)


class _Pixels(Encoder):
    def forward(self, obs: Tensor) -> Tensor:
        return obs.float() * (1 / 255)


class _OneHot(Encoder):
    members: Tensor

    def __init__(self, space: Discrete[Any]) -> None:
        super().__init__((int(space.n),), np.int64)
        members = torch.arange(int(space.n)) + int(space.start)
        self.register_buffer("members", members, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return (obs.unsqueeze(1) == self.members).float()
