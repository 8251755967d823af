"""From an encoded observation, whatever its space, to one row of features."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.envs.spaces import Entities
from rollick.rl._settings import load_class
from rollick.rl.models._attention import SetAttention
from rollick.rl.models._config import ModelConfig
from rollick.rl.models._distributions import side_by_side
from rollick.rl.models._encoders import Encoder
from rollick.rl.models._vision import Convolutions, choose_vision, is_picture


class BuiltInTorso(nn.Module):
    """Convolves pictures, flattens the rest, and attends over entities in the light of all that."""

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        super().__init__()
        spaces = [space for _, space in encoder.layout.leaves]
        self._lists = [n for n, space in enumerate(spaces) if isinstance(space, Entities)]
        self._fixed = [n for n in range(len(spaces)) if n not in self._lists]
        self.readers = nn.ModuleList()
        for n in self._fixed:
            kind = choose_vision(spaces[n], config.vision, config.channels)
            shape = encoder.shapes[n]
            reader: nn.Module = (
                _Flatten() if kind == "flat" else Convolutions(shape, kind, config.channels)
            )
            if config.vision_size and is_picture(spaces[n]):
                width = reader(torch.zeros(1, *shape)).shape[1]
                reader = nn.Sequential(reader, nn.Linear(width, config.vision_size), nn.ReLU())
            self.readers.append(reader)
        if self._lists:
            size, own = config.attention_size, self._read(encoder.blank(1))
            self.embedders = nn.ModuleList(
                nn.Linear(encoder.shapes[n][1], size) for n in self._lists
            )
            self.context = nn.Linear(sum(part.shape[1] for part in own), size) if own else None
            self.attention = SetAttention(size, config.attention_heads)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the features."""
        features = self._read(inputs)
        if self._lists:
            lists = [inputs[n] for n in self._lists]
            members = side_by_side([f(one) for f, one in zip(self.embedders, lists, strict=True)])
            if self.context is not None:
                members = members + self.context(side_by_side(features)).unsqueeze(1)
            present = side_by_side([(one.abs().sum(2) > 0).float() for one in lists])
            features.append(self.attention(members.relu(), present))
        return side_by_side(features)

    def _read(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [reader(inputs[n]) for reader, n in zip(self.readers, self._fixed, strict=True)]


class CustomTorso(nn.Module):
    """A user's module, which sees the encoded observation nested as its space is."""

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        super().__init__()
        assert config.custom is not None
        custom = load_class(config.custom, nn.Module, "model.custom")
        self._layout, self._name = encoder.layout, custom.__name__
        input_shape = self._layout.nest(encoder.shapes)
        try:
            inspect.signature(custom.__init__).bind(None, input_shape, **config.kwargs)
        except TypeError as error:
            raise UsageError(
                f"model.custom: {self._name}(input_shape, **model.kwargs): {error}."
            ) from None
        self.module = custom(input_shape, **config.kwargs).float()
        # Lazy layers and Keras's make their weights at the first call.
        with torch.no_grad():
            self.eval()(encoder.blank(2))
        _wrap_keras_layers(self)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the module's features."""
        features = self.module(self._layout.nest(inputs))
        rows = len(inputs[0])
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != rows:
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise UsageError(
                f"{self._name} should return a tensor of shape ({rows}, features), not {found}."
            )
        return features


class _Flatten(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x if x.ndim == 2 else x.reshape(len(x), -1)


class _KerasLayer(nn.Module):
    """Names a Keras layer's weights by position, as Keras's own names differ between copies."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._call = layer.__call__
        self.weights = nn.ParameterList(weight.value for weight in layer.weights)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self._call(*inputs, **{"training": self.training} | options)


def _wrap_keras_layers(module: nn.Module) -> None:
    if (keras := sys.modules.get("keras")) is None:
        return
    for name, child in module.named_children():
        if isinstance(child, keras.Layer):
            setattr(module, name, _KerasLayer(child))
        else:
            _wrap_keras_layers(child)
