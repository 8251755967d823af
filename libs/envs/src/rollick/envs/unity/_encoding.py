"""From arrays to records as Unity writes them, for ``.demo`` files and the stand-in player."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rollick.envs.unity._messages import (
    CONTINUOUS,
    PNG,
    BrainParameters,
    InfoRows,
    Observation,
    opening,
)
from rollick.envs.unity._records import Records
from rollick.envs.unity._sensors import declares_channels_first, pixel_order_of, version_of
from rollick.envs.unity._specs import BehaviorSpec, ObservationSpec

_REMEMBERED_BYTES = 32 << 20


def protocol_of(package_version: str) -> str:
    """Return the protocol that a package speaks. Those between 1.0 and 1.9 count as 1.0."""
    return "1.5.0" if version_of(package_version) >= (1, 9, 0) else "1.0.0"


class Encoder:
    """Writes one behaviour's messages as a version of Unity's package would.

    Images that are uint8 go as PNG, and all else as floats.
    """

    def __init__(self, name: str, spec: BehaviorSpec, package_version: str) -> None:
        self.is_old = protocol_of(package_version) == "1.0.0"
        self._channels_first = declares_channels_first(package_version)
        self._order = pixel_order_of(package_version)
        self._headers = [
            (self._header(one, False), self._header(one, True)) for one in spec.observation_specs
        ]
        self._compressed: dict[tuple[Any, bytes], bytes] = {}
        self.brain = BrainParameters(brain_name=name, is_training=True)
        continuous, branches = spec.action_spec
        if not self.is_old:
            self.brain.action_spec.num_continuous_actions = continuous
            self.brain.action_spec.num_discrete_actions = len(branches)
            self.brain.action_spec.discrete_branch_sizes[:] = branches
        elif continuous and branches:
            raise ValueError(f"Package {package_version} has no hybrid actions.")
        else:
            self.brain.vector_action_size_deprecated[:] = branches or [continuous]
            self.brain.vector_action_space_type_deprecated = 0 if branches else CONTINUOUS

    def encode(self, records: Records, has_mask: Sequence[bool] | None = None) -> bytes:
        """Return a ``ListAgentInfoProto``. Rows without ``has_mask`` get an empty mask."""
        count = len(records)
        sensors = map(self._observations, self._headers, records.obs)
        masks = [b""] * count if records.masks is None else _row_bytes(~records.masks)
        if has_mask is not None:
            masks = [mask if has else b"" for mask, has in zip(masks, has_mask, strict=True)]
        infos = InfoRows()
        add = infos.value.add
        for reward, done, max_step, agent, group, group_reward, mask, *observations in zip(
            records.rewards.tolist(),
            records.done.tolist(),
            records.max_step.tolist(),
            records.agent_ids.tolist(),
            records.group_ids.tolist(),
            records.group_rewards.tolist(),
            masks,
            *sensors,
            strict=True,
        ):
            info = add(reward=reward, id=agent, observations=observations)
            if done:
                info.done, info.max_step_reached = True, max_step
            if mask:
                info.action_mask = mask
            if group:
                info.group_id, info.group_reward = group, group_reward
        return infos.SerializeToString()  # type: ignore[no-any-return]

    def _observations(self, headers: tuple[bytes, bytes], values: NDArray[Any]) -> list[bytes]:
        if values.ndim == 4 and values.dtype == np.uint8:
            return [headers[1] + opening(3, len(one)) + one for one in map(self._compress, values)]
        if values.ndim == 4 and self._order == "HWC":
            values = values.transpose(0, 2, 3, 1)
        rows = _row_bytes(values.astype("<f4", copy=False))
        size = len(rows[0]) if rows else 0
        inner = opening(1, size) if size else b""
        header = headers[0] + opening(4, len(inner) + size) + inner
        return [header + row for row in rows]

    def _compress(self, image: NDArray[np.uint8]) -> bytes:
        """Small games show the same pictures again and again, so remember some."""
        key = image.shape, image.tobytes()
        if key not in self._compressed:
            if len(self._compressed) * image.size > _REMEMBERED_BYTES:
                self._compressed.clear()
            self._compressed[key] = _pngs(image)
        return self._compressed[key]

    def _header(self, spec: ObservationSpec, is_png: bool) -> bytes:
        """Return the fields that do not change, which may come before the data or after."""
        shape, properties = list(spec.shape), list(map(int, spec.dimension_property))
        if len(shape) == 3 and not self._channels_first:
            shape, properties = shape[1:] + shape[:1], properties[1:] + properties[:1]
        message = Observation(shape=shape, compression_type=PNG if is_png else 0)
        if not self.is_old:
            message.dimension_properties[:] = properties
            message.observation_type, message.name = spec.observation_type.value, spec.name
            if is_png and (channels := spec.shape[0]) not in (1, 3):
                message.compressed_channel_mapping[:] = [*range(channels), *[-1] * (-channels % 3)]
        return message.SerializeToString()  # type: ignore[no-any-return]


def _row_bytes(values: NDArray[Any]) -> list[bytes]:
    data = values.tobytes()
    size = len(data) // max(len(values), 1)
    return [data[row * size : (row + 1) * size] for row in range(len(values))]


def _pngs(image: NDArray[np.uint8]) -> bytes:
    """Return an RGB file for every three channels."""
    if len(image) == 1:
        image = image.repeat(3, axis=0)
    elif len(image) % 3:
        image = np.pad(image, ((0, -len(image) % 3), (0, 0), (0, 0)))
    files = io.BytesIO()
    for first in range(0, len(image), 3):
        pixels = image[first : first + 3].transpose(1, 2, 0)
        Image.fromarray(pixels).save(files, "PNG")
    return files.getvalue()
