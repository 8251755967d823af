"""The learned part of a policy or a critic."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rollick.envs.spaces import Goal
from rollick.rl.models._config import ModelConfig
from rollick.rl.models._distributions import side_by_side
from rollick.rl.models._encoders import Encoder
from rollick.rl.models._memory import Memory, Recall
from rollick.rl.models._torsos import BuiltInTorso, CustomTorso

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU, "elu": nn.ELU}
_HIDDEN_GAIN = math.sqrt(2)
_HYPER_WIDTH = 32


class Trunk(nn.Module):
    """From an encoded observation to features: a torso, the embedding layers and any memory.

    Args:
        encoder: What encodes the observations. The trunk does not keep it.
        config: A resolved config.

    Attributes:
        width: The number of features.
        memory_size: The length of the memory's state, or 0 if there is none.
    """

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        super().__init__()
        self.torso = (CustomTorso if config.custom else BuiltInTorso)(encoder, config)
        for layer in () if config.custom else self.torso.modules():
            if isinstance(layer, nn.Conv2d) and config.vision != "resnet":
                _initialize(layer, config, _HIDDEN_GAIN)
        with torch.no_grad():
            widths = [self.torso(encoder.blank(2)).shape[1], *(config.embedding or ())]
        leaves = enumerate(encoder.layout.leaves)
        self._goals = [n for n, (_, space) in leaves if isinstance(space, Goal)]
        self.hyper = None
        if self._goals and config.goals == "hyper":
            width = widths.pop() if config.embedding else (config.hidden or (64,))[0]
            goal_size = sum(math.prod(encoder.shapes[n]) for n in self._goals)
            self.hyper = _HyperLayer(goal_size, widths[-1], width, config)
        self.embedding = _layers(widths, config)
        self.width: int = widths[-1] if self.hyper is None else self.hyper.width
        self.memory, self.memory_size = None, 0
        if config.memory is not None:
            self.memory = Memory(
                config.memory, self.width, config.memory_size, config.memory_layers
            )
            for weight in self.memory.parameters() if config.init == "lecun" else ():
                if weight.ndim == 2:
                    nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
            self.width, self.memory_size = config.memory_size, self.memory.size

    def forward(
        self, inputs: Sequence[Tensor], recall: Recall | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return each row's features, and the memory after each window if there is one."""
        features = self.embedding(self.torso(inputs))
        if self.hyper is not None:
            goals = side_by_side([inputs[n].reshape(len(features), -1) for n in self._goals])
            features = self.hyper(features, goals)
        if self.memory is None:
            return features, None
        features, state = self.memory(features, recall or Recall())
        return features, state


class Network(nn.Module):
    """A :class:`Trunk`, and dense layers on its features.

    Args:
        encoder: What encodes the observations. The network does not keep it.
        config: A resolved config.
        outputs: The width of the last layer.
        gain: The scale of that layer's orthogonal first weights.
    """

    def __init__(
        self, encoder: Encoder, config: ModelConfig, outputs: int, gain: float = 1
    ) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, config)
        self.dense = dense(self.trunk.width, outputs, config, gain)

    def forward(
        self, inputs: Sequence[Tensor], recall: Recall | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return each row's outputs, and the memory after each window if there is one."""
        features, state = self.trunk(inputs, recall)
        return self.dense(features), state


def dense(inputs: int, outputs: int, config: ModelConfig, gain: float = 1) -> nn.Sequential:
    """Return a resolved config's ``hidden`` layers, and a last one whose weights have ``gain``."""
    widths = [inputs, *(config.hidden or ())]
    return _layers(widths, config).append(_initialize(nn.Linear(widths[-1], outputs), config, gain))


def _layers(widths: Sequence[int], config: ModelConfig) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, width in pairwise(widths):
        layers.append(_initialize(nn.Linear(inputs, width), config, _HIDDEN_GAIN))
        layers.append(_ACTIVATIONS[config.activation or "tanh"]())
    return layers


def _initialize(layer: nn.Linear | nn.Conv2d, config: ModelConfig, gain: float) -> nn.Module:
    if config.init == "orthogonal" and layer.bias is not None:
        # The factorisation rounds differently with each number of threads.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        nn.init.orthogonal_(layer.weight, gain)
        torch.set_num_threads(threads)
        nn.init.zeros_(layer.bias)
    elif config.init == "lecun" and layer.bias is not None:
        # As in ML-Agents: 1, or a fifth for a last layer that asks to be small.
        scale = 1 if gain >= 1 else 0.2
        nn.init.normal_(layer.weight, std=scale / math.sqrt(layer.weight[0].numel()))
        nn.init.zeros_(layer.bias)
    return layer


class _HyperLayer(nn.Module):
    """A layer whose weights are a function of the goal (Ha et al., 2016).

    The weights are a mix of some learned matrices, so no row ever needs a matrix of its own.
    """

    def __init__(self, goal_size: int, inputs: int, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.width = width
        self.mixture = _layers([goal_size, _HYPER_WIDTH], config)
        self.bases = nn.Linear(inputs, _HYPER_WIDTH * width)
        self.activation = _ACTIVATIONS[config.activation or "tanh"]()

    def forward(self, features: Tensor, goals: Tensor) -> Tensor:
        results = self.bases(features).view(-1, _HYPER_WIDTH, self.width)
        mixed = (self.mixture(goals).unsqueeze(2) * results).sum(1)
        activated: Tensor = self.activation(mixed * _HYPER_WIDTH**-0.5)
        return activated
