"""Convolutions for images and boards."""

from typing import Any, Literal, TypeAlias

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.envs.spaces import Entities, Stacked

Vision: TypeAlias = Literal["nature", "resnet", "simple", "board", "flat"]

# Filters, kernel and stride. Nature is Mnih et al., 2015; the ResNet is Espeholt et al., 2018.
_LAYERS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "simple": ((16, 8, 4), (32, 4, 2)),
    "board": ((35, 3, 1), (144, 3, 1)),
}
_RESNET_FILTERS = (16, 32, 32)
_SHORTEST_SIDE = {"nature": 36, "simple": 20, "board": 5, "resnet": 1}


def choose_vision(space: Space[Any], asked: str, channels: str) -> str:
    """Return the convolutions for one leaf of an observation space, or ``flat`` for none."""
    if asked == "flat" or not is_picture(space):
        return "flat"
    side = min(_channels_first(torch.empty(0, *space.shape or ()), channels).shape[2:])
    if asked == "auto":
        return "nature" if side >= _SHORTEST_SIDE["nature"] else "flat"
    if side < _SHORTEST_SIDE[asked]:
        raise UsageError(
            f"model.vision={asked} needs sides of at least {_SHORTEST_SIDE[asked]}, but an "
            f"observation has shape {space.shape}."
        )
    return asked


class Convolutions(nn.Module):
    """From encoded pictures to flat features."""

    def __init__(self, shape: tuple[int, ...], kind: str, channels: str) -> None:
        super().__init__()
        self._channels = channels
        inputs = _channels_first(torch.empty(0, *shape), channels).shape[1]
        self.layers = nn.Sequential()
        if kind == "resnet":
            for filters in _RESNET_FILTERS:
                pool = nn.MaxPool2d(3, 2, padding=1)
                stage = _same_size(inputs, filters), pool, _Residual(filters), _Residual(filters)
                self.layers.extend(stage)
                inputs = filters
            self.layers.append(nn.ReLU())
        for filters, kernel, stride in _LAYERS.get(kind, ()):
            self.layers.extend([nn.Conv2d(inputs, filters, kernel, stride), nn.ReLU()])
            inputs = filters

    def forward(self, pictures: Tensor) -> Tensor:
        """Return a row of features for each picture."""
        pictures = _channels_first(pictures, self._channels)
        if self.training:  # The gradients of convolutions are quicker in this order.
            pictures = pictures.contiguous(memory_format=torch.channels_last)
        features: Tensor = self.layers(pictures)
        return features.flatten(1)


class _Residual(nn.Module):
    def __init__(self, filters: int) -> None:
        super().__init__()
        self.first, self.second = _same_size(filters, filters), _same_size(filters, filters)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x.relu()).relu())
        return x + change


def _same_size(inputs: int, filters: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, filters, 3, padding=1)


def is_picture(space: Space[Any]) -> bool:
    if not isinstance(space, Box) or isinstance(space, Entities):
        return False
    if len(space.shape) == 2:
        return space.dtype == "uint8" and not isinstance(space, Stacked)
    return len(space.shape) == 3 or (len(space.shape) == 4 and isinstance(space, Stacked))


def _channels_first(pictures: Tensor, channels: str) -> Tensor:
    """Return ``(rows, channels, height, width)``. The frames of a stack count as channels."""
    if pictures.ndim == 3:
        return pictures.unsqueeze(1)
    if channels == "last" or (channels == "auto" and pictures.shape[-1] < pictures.shape[-3]):
        pictures = pictures.movedim(-1, -3)
    return pictures.flatten(1, -3)
