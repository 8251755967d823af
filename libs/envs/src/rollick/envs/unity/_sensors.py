"""How a sensor's data lies on the wire, which depends on the version of Unity's package."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._messages import PNG
from rollick.envs.unity._png import decode_pngs
from rollick.envs.unity._specs import DimensionProperty, ObservationSpec, ObservationType

PixelOrder: TypeAlias = Literal["HWC", "CHW"]
"""How a player stores the floats of an uncompressed image whose shape is channels first."""

_SPATIAL = DimensionProperty.TRANSLATIONAL_EQUIVARIANCE
# Far above any camera, and below what would exhaust memory on a damaged message's word.
_MOST_VALUES = 1 << 28


def version_of(text: str) -> tuple[int, ...]:
    """Return the leading numbers of a version such as ``3.0.0-exp.1``, padded to three."""
    numbers = re.match(r"\d+(\.\d+){0,2}", text)
    return (*map(int, numbers[0].split(".") if numbers else ()), 0, 0, 0)[:3]


def declares_channels_first(package_version: str) -> bool:
    """Tell whether a package gives an image's shape as C, H, W."""
    return version_of(package_version) >= (3, 0, 0)


def pixel_order_of(package_version: str) -> PixelOrder:
    """Return how a package stores uncompressed images. It changed later than their shape did."""
    return "CHW" if version_of(package_version) > (4, 0, 0) else "HWC"


class Sensor:
    """Turns one sensor's bytes into arrays.

    Args:
        first: Its ``ObservationProto`` in the behaviour's first record.
        channels_first: How to read an image's shape if its dimension properties do not say.
        pixel_order: ``None`` if it is not known.

    Raises:
        ValueError: If the observation makes no sense.
    """

    def __init__(self, first: Any, channels_first: bool, pixel_order: PixelOrder | None) -> None:
        shape = self.wire_shape = tuple(first.shape)
        self.size = math.prod(shape)
        if not shape or min(shape) < 0 or self.size > _MOST_VALUES:
            raise ValueError(f"a sensor has the shape {shape}")
        properties = tuple(map(DimensionProperty, first.dimension_properties or [0] * len(shape)))
        self.is_png = first.compression_type == PNG
        self._mapping = list(first.compressed_channel_mapping)
        self._order: PixelOrder | None = "CHW"
        if len(shape) == 3:
            if properties[1:2] == (_SPATIAL,) and properties[0] != properties[-1]:
                channels_first = properties[-1] == _SPATIAL
            if not channels_first:
                shape, properties = (shape[2], *shape[:2]), (properties[-1], *properties[:-1])
            self._order = pixel_order if channels_first and shape[0] > 1 else "HWC"
        elif self.is_png:
            raise ValueError(f"a sensor of shape {shape} is compressed, but is no image")
        kind = ObservationType(first.observation_type)
        self.spec = ObservationSpec(shape, properties, kind, first.name)

    @property
    def is_ambiguous(self) -> bool:
        """Whether its floats cannot be read without being told their order."""
        return self._order is None and not self.is_png

    def from_floats(self, chunks: Sequence[bytes], rows: int) -> NDArray[np.float32]:
        """Return the observations of some agents, given each one's packed floats."""
        values = np.frombuffer(bytearray().join(chunks), "<f4")
        if self._order == "CHW":
            return values.reshape(rows, *self.spec.shape)
        channels, height, width = self.spec.shape
        return np.ascontiguousarray(
            values.reshape(rows, height, width, channels).transpose(0, 3, 1, 2)
        )

    def from_pngs(self, files: Sequence[bytes], *, as_bytes: bool) -> NDArray[Any]:
        """Return the images of some agents, from 0 to 255 or from 0 to 1."""
        _, height, width = self.spec.shape
        images = np.empty((len(files), *self.spec.shape), np.uint8 if as_bytes else np.float32)
        for image, data in zip(images, files, strict=True):
            decoded = decode_pngs(data, height, width).transpose(2, 0, 1)
            if (sources := self._sources(len(decoded))) is None:
                image[:] = decoded[: len(image)]
                continue
            for channel, chosen in zip(image, sources, strict=True):
                mean = decoded[chosen].mean(axis=0, dtype=np.float32)
                channel[:] = np.rint(mean) if as_bytes else mean
        if not as_bytes:
            images /= np.float32(255)
        return images

    def _sources(self, decoded: int) -> list[list[int]] | None:
        """Return the decoded channels that each of ours is the mean of, unless it is its own."""
        channels, mapping = self.spec.shape[0], self._mapping
        if not mapping:
            if decoded < channels:
                raise ValueError(f"its PNG files hold {decoded} channels")
            return [list(range(min(decoded, 3)))] if channels == 1 else None
        if len(mapping) != decoded or set(mapping) - {-1} != set(range(channels)):
            raise ValueError(f"its {decoded} decoded channels have the mapping {mapping}")
        if mapping[:channels] == list(range(channels)) and set(mapping[channels:]) <= {-1}:
            return None
        return [[i for i, to in enumerate(mapping) if to == one] for one in range(channels)]
