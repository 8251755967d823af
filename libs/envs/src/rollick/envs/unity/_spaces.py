"""Unity's specs as Gymnasium's spaces."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space, Tuple
from numpy.typing import NDArray

from rollick.envs._interface import Behavior
from rollick.envs.spaces import Entities, Goal
from rollick.envs.unity._records import Decoder
from rollick.envs.unity._specs import (
    ActionSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)


def sensor_space(spec: ObservationSpec, as_bytes: bool = False) -> Box:
    """Return one sensor's space. Only an image can be ``as_bytes``."""
    kind: type[Box[Any]] = Goal if spec.observation_type is ObservationType.GOAL_SIGNAL else Box
    if len(spec.shape) == 3:
        return kind(0, 255, spec.shape, np.uint8) if as_bytes else kind(0, 1, spec.shape)
    if len(spec.shape) == 2 and spec.dimension_property[0] & DimensionProperty.VARIABLE_SIZE:
        kind = Entities
    return kind(-np.inf, np.inf, spec.shape)


def action_space(spec: ActionSpec, *, plain_discrete: bool = False) -> Space[Any]:
    """Return a behaviour's action space. With ``plain_discrete``, one branch is a Discrete."""
    continuous, branches = Box(-1, 1, (spec.continuous_size,)), spec.discrete_branches
    if not branches:
        return continuous
    discrete: Space[Any] = (
        Discrete(branches[0])
        if plain_discrete and len(branches) == 1
        else MultiDiscrete([*branches])
    )
    return Tuple([continuous, discrete]) if spec.continuous_size else discrete


class Translator:
    """A behaviour as training sees it: its sensors in order, but for any that hold nothing."""

    def __init__(self, decoder: Decoder) -> None:
        self._kept = [index for index, one in enumerate(decoder.sensors) if one.size]
        self._decoder = decoder

    @cached_property
    def behavior(self) -> Behavior:
        """Its spaces."""
        decoder = self._decoder
        sensors = [decoder.sensors[index] for index in self._kept]
        spaces = [sensor_space(one.spec, one.is_png and decoder.as_bytes) for one in sensors]
        observed = spaces[0] if len(spaces) == 1 else Tuple(spaces)
        return Behavior(observed, action_space(decoder.spec.action_spec))

    def pack(self, obs: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Return every sensor's rows as one array."""
        return self.behavior.observation_layout.join([obs[index] for index in self._kept])


def to_bytes(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Return values from 0 to 1 as values from 0 to 255."""
    return image if image.dtype == np.uint8 else np.rint(image.clip(0, 1) * 255).astype(np.uint8)


def as_picture(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a sensor's image as RGB. Of stacked frames, it is the last."""
    channels = [-3, -2, -1] if len(image) % 3 == 0 else [-1] * 3
    return np.ascontiguousarray(to_bytes(image[channels]).transpose(1, 2, 0))
