"""Which spaces Unity can feed and act in, and how its sensors stand for their leaves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs import UsageError
from rollick.envs.spaces import Layout


class Sensor(NamedTuple):
    """One leaf of an observation space, as a model's input.

    Attributes:
        name: The input's name.
        shape: Its shape for one agent.
        is_bytes: Whether the leaf is an image from 0 to 255, which Unity gives from 0 to 1.
        is_turned: Whether the leaf has its channels last, which Unity gives first.
    """

    name: str
    shape: tuple[int, ...]
    is_bytes: bool
    is_turned: bool

    def read(self, fed: Tensor) -> Tensor:
        """Return what Unity feeds as the leaf that a policy takes."""
        leaf = fed * 255 if self.is_bytes else fed
        return leaf.permute(0, 2, 3, 1) if self.is_turned else leaf

    def feed(self, leaf: NDArray[Any]) -> NDArray[np.float32]:
        """Return a leaf as Unity would feed it."""
        fed = np.ascontiguousarray(np.moveaxis(leaf, 3, 1) if self.is_turned else leaf, np.float32)
        return fed / np.float32(255) if self.is_bytes else fed


def sensors_of(space: Space[Any], shapes: Sequence[tuple[int, ...]] | None = None) -> list[Sensor]:
    """Return a sensor for each leaf of an observation space.

    Args:
        space: The space.
        shapes: Those of Unity's sensors, empty ones included, if they are known.

    Raises:
        rollick.envs.UsageError: If no sensor can give one of the leaves.
    """
    leaves, sensors = Layout(space).leaves, []
    known = [(n, shape) for n, shape in enumerate(shapes or ()) if 0 not in shape]
    for place, (path, leaf) in enumerate(leaves):
        if not isinstance(leaf, Box) or not 1 <= len(leaf.shape) <= 3:
            raise UsageError(
                f"Unity cannot feed the observation {f'{path!r}, ' * bool(path)}{leaf}. Its "
                "sensors give arrays of floats with one to three axes, so train on such a Box."
            )
        number, given = known[place] if len(known) == len(leaves) else (place, None)
        shape, is_image = leaf.shape, len(leaf.shape) == 3
        # A picture from Gymnasium. Unity's own are never so deep and yet so narrow.
        is_turned = is_image and shape != given and shape[2] <= 4 and min(shape[:2]) >= 20
        is_bytes = is_image and leaf.dtype == np.uint8 and bool(np.all(leaf.high == 255))
        shape = (shape[2], *shape[:2]) if is_turned else shape
        sensors.append(Sensor(f"obs_{number}", shape, is_bytes, is_turned))
    return sensors


def check_actions(space: Space[Any]) -> None:
    """Refuse an action space that is not made of floats, and of choices counted from zero."""
    for _, leaf in Layout(space).leaves:
        is_whole_box = isinstance(leaf, Box) and np.dtype(leaf.dtype).kind != "f"
        if is_whole_box or np.any(getattr(leaf, "start", 0)):
            raise UsageError(
                f"Unity cannot act in {leaf}. Its actions are floats, or choices that are counted "
                "from zero."
            )
