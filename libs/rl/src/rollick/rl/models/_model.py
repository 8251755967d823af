"""The learned part of a policy, and the config that chooses it."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeAlias

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.rl._settings import Arguments, Code, Integer, Settings, load_code

_Activation: TypeAlias = Literal["tanh", "relu", "silu", "elu"]
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU, "elu": nn.ELU}


class Model(nn.Module, ABC):
    """A network from encoded observations to an action distribution's inputs and a value.

    To use your own, subclass this in plain PyTorch and name the class in ``model.custom``. It is
    built as ``cls(input_shape, outputs, **model.kwargs)``. Rows must not affect each other in eval
    mode, which is the mode for everything but gradient steps.

    Args:
        input_shape: The shape of one encoded observation.
        outputs: How many numbers the action distribution takes.
    """

    def __init__(self, input_shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.input_shape, self.outputs = input_shape, outputs

    @abstractmethod
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distribution's inputs, ``(rows, outputs)``, and the values, ``(rows,)``.

        Compute both every time: capture drops whichever is not needed.
        """


class DenseModel(Model):
    """Separate fully connected networks for the actor and the critic.

    Args:
        input_shape: The shape of one encoded observation, which is flattened.
        outputs: How many numbers the action distribution takes.
        hidden: The width of each hidden layer.
        activation: What follows each hidden layer.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        outputs: int,
        hidden: Sequence[int] = (64, 64),
        activation: _Activation = "tanh",
    ) -> None:
        super().__init__(input_shape, outputs)
        widths = [math.prod(input_shape), *hidden]
        # A small last layer starts the actor off close to indifferent.
        self.actor = _dense(widths, activation, outputs, last_gain=0.01)
        self.critic = _dense(widths, activation, 1, last_gain=1.0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actor's outputs and the critic's values."""
        flat = features.reshape(len(features), -1)
        return self.actor(flat), self.critic(flat).squeeze(1)


class ModelConfig(Settings):
    """The keys under ``model``."""

    hidden: tuple[Annotated[Integer, Field(gt=0, le=65_536)], ...] = Field(
        default=(64, 64), description="The width of each hidden layer, in both actor and critic."
    )
    activation: _Activation = Field(default="tanh", description="What follows each hidden layer.")
    custom: Code | None = Field(
        default=None,
        description="Your own `Model` subclass, or its path, in place of the dense model.",
    )
    kwargs: Arguments = Field(default={}, description="Keyword arguments for `custom`.")

    def build(self, input_shape: tuple[int, ...], outputs: int) -> Model:
        """Return a new model with random weights."""
        if self.custom is None:
            return DenseModel(input_shape, outputs, self.hidden, self.activation)
        custom = load_code(self.custom, "model.custom")
        # A checkpoint can name anything importable, so nothing but a model is ever called.
        if not (isinstance(custom, type) and issubclass(custom, Model)):
            raise UsageError(f"model.custom: {self.custom} is not a subclass of rollick.rl.Model.")
        try:
            inspect.signature(custom).bind(input_shape, outputs, **self.kwargs)
        except TypeError as error:
            raise UsageError(
                f"model.custom: {custom.__name__}(input_shape, outputs, **model.kwargs): {error}."
            ) from None
        model = custom(input_shape, outputs, **self.kwargs)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            model.eval()(torch.zeros(2, *input_shape))
        return model.float()

    @field_validator("hidden", mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return [given] if isinstance(given, int) else given


def _dense(widths: list[int], activation: str, outputs: int, last_gain: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, width in pairwise(widths):
        layers += [_linear(inputs, width, math.sqrt(2)), _ACTIVATIONS[activation]()]
    return nn.Sequential(*layers, _linear(widths[-1], outputs, last_gain))


def _linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
