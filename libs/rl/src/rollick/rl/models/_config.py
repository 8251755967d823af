"""The keys that choose a network."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from gymnasium.spaces import Space
from pydantic import BeforeValidator, Field, model_validator

from rollick.envs.spaces import Layout
from rollick.rl._settings import Arguments, Code, Integer, Real, Settings
from rollick.rl.models._vision import Vision, choose_vision

# Once most draws are clipped, a wider Gaussian acts the same, and an entropy bonus would widen it
# for ever.
MAX_STD = 5.0

Activation: TypeAlias = Literal["tanh", "relu", "silu", "elu"]
Init: TypeAlias = Literal["orthogonal", "uniform", "lecun"]
Widths: TypeAlias = Annotated[
    tuple[Annotated[Integer, Field(gt=0, le=65_536)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
]

_USUAL = {
    "embedding": (),
    "hidden": (64, 64),
    "activation": "tanh",
    "init": "orthogonal",
    "shared": False,
}
_FOR_IMAGES = {"embedding": (512,), "hidden": (), "activation": "relu", "shared": True}


class ModelConfig(Settings):
    """The keys under ``model``.

    A network is a *trunk* (a torso chosen from the observation space, the ``embedding`` layers and
    any memory), the ``hidden`` layers, and a last layer. Actor and critic each have one.
    """

    hidden: Widths | None = Field(
        default=None,
        description="The widths of the layers after the trunk. By default `[64, 64]`, or none "
        "after convolutions; for SAC, TD3 and DDPG, `[256, 256]`.",
    )
    embedding: Widths | None = Field(
        default=None,
        description="The widths of the layers before any memory. By default `[512]` after "
        "convolutions, and otherwise none.",
    )
    activation: Activation | None = Field(
        default=None,
        description="What follows each layer. By default `tanh`, or `relu` with convolutions or "
        "a replay buffer.",
    )
    init: Init | None = Field(
        default=None,
        description="How weights start. By default `orthogonal`, or with a replay buffer "
        "`uniform`, which is PyTorch's way. `lecun` is normal, with a variance of 1 / inputs.",
    )
    shared: bool | None = Field(
        default=None,
        description="Whether a state-value critic reads the actor's trunk. By default, only with "
        "convolutions.",
    )
    vision: Literal["auto"] | Vision = Field(
        default="auto",
        description="The convolutions for an image or board. `auto` is `nature` where both sides "
        "are at least 36, and otherwise `flat`, which has none.",
    )
    vision_size: Integer | None = Field(
        default=None,
        gt=0,
        le=65_536,
        description="The width of a layer that each image passes on its own, after `vision`.",
    )
    obs_clip: Real = Field(
        default=10.0, gt=0, description="The size to which standardised observations are clipped."
    )
    channels: Literal["auto", "first", "last"] = Field(
        default="auto", description="Where an image's channels are. `auto` takes the shorter end."
    )
    memory: Literal["lstm", "gru"] | None = Field(default=None, description="The kind of memory.")
    memory_size: Integer = Field(default=64, gt=0, le=65_536, description="Its width.")
    memory_layers: Integer = Field(default=1, gt=0, le=16, description="Its depth.")
    sequence_length: Integer = Field(
        default=16, gt=0, le=1024, description="How many steps gradients flow back through memory."
    )
    attention_size: Integer = Field(
        default=64, gt=0, le=65_536, description="The width of attention over entities."
    )
    attention_heads: Integer = Field(default=4, gt=0, description="Its number of heads.")
    goals: Literal["hyper", "input"] = Field(
        default="hyper",
        description="Whether a `Goal` observation also generates a layer's weights, or is only an "
        "input.",
    )
    initial_std: Real = Field(
        default=1.0, gt=0, lt=MAX_STD, description="The first deviation of an unsquashed Gaussian."
    )
    action_reach: Real = Field(
        default=1.0, gt=0, description="The draw from it that stands for an action's upper bound."
    )
    distribution: Code | None = Field(
        default=None,
        description="`autoregressive`, or your own `ActionHead` subclass or its path.",
    )
    custom: Code | None = Field(
        default=None,
        description="Your own PyTorch module or Keras model, as a class or its path, in place of "
        "the torso.",
    )
    kwargs: Arguments = Field(default={}, description="Keyword arguments for `custom`.")

    def resolved(self, observation_space: Space[Any], **preferred: Any) -> Self:
        """Return this config with a value for every key that depends on the env or algorithm.

        Args:
            observation_space: What the network will see.
            **preferred: An algorithm's own defaults.
        """
        convolves = self.custom is None and any(
            choose_vision(leaf, self.vision, self.channels) != "flat"
            for _, leaf in Layout(observation_space).leaves
        )
        defaults = _USUAL | (_FOR_IMAGES if convolves else {}) | preferred
        return self.model_copy(
            update={key: value for key, value in defaults.items() if getattr(self, key) is None}
        )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.attention_size % self.attention_heads:
            raise ValueError("attention_size should be a multiple of attention_heads")
        return self
