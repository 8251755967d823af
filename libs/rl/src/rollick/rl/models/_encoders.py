"""From raw observations to the floats that a network reads, for every observation space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import EnvError
from rollick.envs.spaces import Entities, Layout, split


class Encoder(nn.Module):
    """Turns a batch of raw observations into floats: a tensor for each leaf of the space.

    Discrete and MultiDiscrete leaves become one-hot vectors, and bytes that span 0 to 255 are
    scaled to 0 to 1. Flags, entities, and planes that lie within ±1 are left as they are.

    Args:
        space: The observation space.
        normalize: Whether any other Box is standardised by running statistics.
        clip: The size to which it is then clipped.

    Attributes:
        layout: How members of the space are packed.
        dtype: The type in which packed observations are stored and passed in.
        shapes: The shape of each encoded leaf, for one observation.
    """

    def __init__(self, space: Space[Any], *, normalize: bool = False, clip: float = 10.0) -> None:
        super().__init__()
        self.layout = Layout(space)
        self.dtype = _with_float32(self.layout.dtype)
        spaces: list[Any] = [leaf for _, leaf in self.layout.leaves]
        self.leaves = nn.ModuleList(_encoder_of(leaf, normalize, clip) for leaf in spaces)
        self.shapes: list[tuple[int, ...]] = [
            getattr(encoder, "shape", leaf.shape)
            for encoder, leaf in zip(self.leaves, spaces, strict=True)
        ]
        self._normalizers = [
            (n, leaf) for n, leaf in enumerate(self.leaves) if isinstance(leaf, Normalizer)
        ]

    def forward(self, obs: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """Encode a tensor for each leaf, or the only one."""
        leaves = [obs] if isinstance(obs, Tensor) else obs
        return [encode(leaf) for encode, leaf in zip(self.leaves, leaves, strict=True)]

    def update(self, obs: NDArray[Any]) -> None:
        """Fold packed observations into any statistics. Encoding never does."""
        leaves = split(obs)
        for index, normalizer in self._normalizers:
            normalizer.update(leaves[index])

    def blank(self, rows: int) -> list[Tensor]:
        """Return encoded observations of zeros, on the CPU."""
        return [torch.zeros(rows, *shape) for shape in self.shapes]


class Normalizer(nn.Module):
    """Standardises each number by its running mean and variance, and clips it.

    Args:
        shape: The shape of one observation.
        clip: The largest size of a result.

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

    def __init__(self, shape: tuple[int, ...], clip: float = 10.0) -> None:
        super().__init__()
        self._clip = clip
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        # What acting needs, worked out once per update in the precision that it runs in.
        self.register_buffer("_shift", torch.zeros(shape))
        self.register_buffer("_scale", torch.ones(shape))

    def forward(self, obs: Tensor) -> Tensor:
        """Return the standardised observations."""
        return ((obs.float() - self._shift) * self._scale).clamp(-self._clip, self._clip)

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


class _Scaled(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self._factor = factor

    def forward(self, obs: Tensor) -> Tensor:
        # In place, on the copy that converting bytes makes: a batch of images is large.
        return obs.float() if self._factor == 1 else obs.float().mul_(self._factor)


class _OneHot(nn.Module):
    owners: Tensor
    members: Tensor

    def __init__(self, sizes: NDArray[Any], starts: NDArray[Any]) -> None:
        super().__init__()
        self.shape, self._count = (int(sizes.sum()),), len(sizes)
        members = [np.arange(n) + int(start) for n, start in zip(sizes, starts, strict=True)]
        owners = np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.register_buffer("members", torch.tensor(np.concatenate(members)), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        values = obs.long().reshape(-1, self._count)
        values = values if self._count == 1 else values.index_select(1, self.owners)
        return (values == self.members).float()


def _encoder_of(space: Space[Any], normalize: bool, clip: float) -> nn.Module:
    if isinstance(space, Discrete | MultiDiscrete):
        sizes = space.n if isinstance(space, Discrete) else space.nvec
        return _OneHot(np.ravel(sizes), np.ravel(space.start))
    if not isinstance(space, Box) or isinstance(space, Entities):
        return _Scaled(1)
    if space.dtype == np.uint8 and np.all(space.high == 255):
        return _Scaled(1 / 255)
    is_planes = len(space.shape) >= 3 and space.low.min() >= -1 and space.high.max() <= 1
    return Normalizer(space.shape, clip) if normalize and not is_planes else _Scaled(1)


def _with_float32(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype with each float in the precision that policies compute in."""
    if dtype.names is not None:
        return np.dtype([(name, _with_float32(dtype[name])) for name in dtype.names], align=True)
    if dtype.subdtype is not None:
        return np.dtype((_with_float32(dtype.base), dtype.shape))
    return np.dtype(np.float32) if dtype.kind == "f" else dtype
