"""From a behaviour's list of records, as bytes, to arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._errors import UnityObservationException
from rollick.envs.unity._messages import CONTINUOUS, PNG, AgentInfos, InfoColumns
from rollick.envs.unity._sensors import PixelOrder, Sensor
from rollick.envs.unity._specs import ActionSpec, BehaviorSpec, is_finite


@dataclass(slots=True)
class Records:
    """What Unity reports about agents, one row for each decision or ending.

    Attributes:
        obs: An array for each sensor. Images are channels first.
        rewards: What the agent earned since its previous record.
        done: True for an ending, whose observation is the episode's last.
        max_step: True where an ending is a truncation.
        agent_ids: Unity's ids.
        masks: True where an action is allowed, with the branches side by side. ``None`` allows all.
        group_ids: Unity's ids, 0 for none.
        group_rewards: What the group earned since the agent's previous record.
    """

    obs: list[NDArray[Any]]
    rewards: NDArray[np.float32]
    done: NDArray[np.bool_]
    max_step: NDArray[np.bool_]
    agent_ids: NDArray[np.int32]
    masks: NDArray[np.bool_] | None
    group_ids: NDArray[np.int32]
    group_rewards: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> "Records":
        return Records(
            [one[rows] for one in self.obs],
            self.rewards[rows],
            self.done[rows],
            self.max_step[rows],
            self.agent_ids[rows],
            None if self.masks is None else self.masks[rows],
            self.group_ids[rows],
            self.group_rewards[rows],
        )


class Decoder:
    """Decodes the records of one behaviour.

    Args:
        brain: Its ``BrainParametersProto``.
        first: A list that holds its first record, since sensors are declared nowhere else.
        channels_first: As for :class:`Sensor`.
        pixel_order: As for :class:`Sensor`.
        as_bytes: Whether images that come as PNG stay uint8.
    """

    def __init__(
        self,
        brain: Any,
        first: bytes,
        channels_first: bool,
        pixel_order: PixelOrder | None,
        as_bytes: bool,
    ) -> None:
        self.name, self.as_bytes = brain.brain_name, as_bytes
        observations = AgentInfos.FromString(first).value[0].observations
        try:
            self.sensors = [Sensor(one, channels_first, pixel_order) for one in observations]
        except ValueError as error:
            raise UnityObservationException(f"In {self.name}, {error}.") from None
        self.spec = BehaviorSpec([one.spec for one in self.sensors], _action_spec(brain))
        self._mask_size = sum(self.spec.action_spec.discrete_branches)
        # An empty array takes no bytes, so it has no place in a column.
        self._float_sizes = [4 * one.size for one in self.sensors if one.size and not one.is_png]
        self._png_count = sum(one.is_png for one in self.sensors)

    def decode(self, data: bytes) -> Records:
        """Decode a ``ListAgentInfoProto``. Masks on endings mean nothing."""
        rows, columns = AgentInfos.FromString(data).value, InfoColumns.FromString(data).value
        count = len(rows)

        def column(field: str, dtype: Any) -> Any:
            values = getattr(columns, field)[:]
            if not values:
                return np.zeros(count, dtype)
            if len(values) < count:
                values = list(map(attrgetter(field), rows))
            return np.array(values, dtype)

        records = Records(
            self._observations(rows, columns.observations),
            column("reward", np.float32),
            column("done", np.bool_),
            column("max_step_reached", np.bool_),
            column("id", np.int32),
            self._masks(rows, columns.action_mask[:]) if self._mask_size else None,
            column("group_id", np.int32),
            column("group_reward", np.float32),
        )
        self._check_finite(records)
        return records

    def _observations(self, rows: Sequence[Any], columns: Any) -> list[NDArray[Any]]:
        floats, pngs, count = columns.float_data.data[:], columns.compressed_data[:], len(rows)
        if (
            list(map(len, floats)) == self._float_sizes * count
            and len(pngs) == self._png_count * count
        ):
            try:
                return self._by_column(floats, pngs, count)
            except ValueError:
                pass  # The slow way finds whose observation it is.
        each = [self._of_agent(row) for row in rows]
        return [np.concatenate(parts) for parts in zip(*each, strict=True)]

    def _by_column(self, floats: list[bytes], pngs: list[bytes], count: int) -> list[NDArray[Any]]:
        found, next_float, next_png = [], 0, 0
        for sensor in self.sensors:
            if sensor.is_png:
                files = pngs[next_png :: self._png_count]
                found.append(sensor.from_pngs(files, as_bytes=self.as_bytes))
                next_png += 1
            elif sensor.size:
                found.append(
                    sensor.from_floats(floats[next_float :: len(self._float_sizes)], count)
                )
                next_float += 1
            else:
                found.append(sensor.from_floats((), count))
        return found

    def _of_agent(self, row: Any) -> list[NDArray[Any]]:
        """Decode one record, whose images need not be compressed as the first record's were."""
        if len(row.observations) != len(self.sensors):
            raise self._fault(row.id, f"{len(row.observations)} sensors, not {len(self.sensors)}")
        found = []
        for index, (sensor, one) in enumerate(zip(self.sensors, row.observations, strict=True)):
            as_bytes = self.as_bytes and sensor.is_png
            try:
                if tuple(one.shape) != sensor.wire_shape:
                    raise ValueError(f"its shape is {tuple(one.shape)}")
                if one.compression_type == PNG:
                    found.append(sensor.from_pngs([one.compressed_data], as_bytes=as_bytes))
                    continue
                if len(one.float_data.data) != sensor.size:
                    raise ValueError(f"it holds {len(one.float_data.data)} values")
                values = sensor.from_floats([np.array(one.float_data.data, "<f4").tobytes()], 1)
                found.append(np.rint(values * 255).astype(np.uint8) if as_bytes else values)
            except ValueError as error:
                what = f"{self._label(index)} that should have the shape {sensor.wire_shape}"
                raise self._fault(row.id, f"{what}, but {error}") from None
        return found

    def _masks(self, rows: Sequence[Any], sent: list[bytes]) -> NDArray[np.bool_] | None:
        if not sent:
            return None
        size = self._mask_size
        if list(map(len, sent)) != [size] * len(rows):
            # An agent's mask is empty until it first forbids something.
            each = (bytes(row.action_mask) for row in rows)
            sent = [mask if len(mask) == size else bytes(size) for mask in each]
        return np.equal(np.frombuffer(b"".join(sent), np.uint8).reshape(-1, size), 0)

    def _check_finite(self, records: Records) -> None:
        for index, values in enumerate((records.rewards, records.group_rewards, *records.obs), -2):
            if (index >= 0 and self.sensors[index].is_png) or is_finite(values):
                continue
            where = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            what = ("a reward", "a group reward")[index] if index < 0 else self._label(index)
            at = f" at {list(where[1:])}" if index >= 0 else ""
            value = "NaN" if np.isnan(values[where]) else "infinity"
            raise self._fault(records.agent_ids[where[0]], f"{what} with {value}{at}")

    def _label(self, index: int) -> str:
        name = self.sensors[index].spec.name
        return f"an observation (sensor {index}{f', {name}' if name else ''})"

    def _fault(self, agent: int, what: str) -> UnityObservationException:
        return UnityObservationException(
            f"Agent {agent} of {self.name} sent {what}. Check that agent's script and sensors."
        )


def _action_spec(brain: Any) -> ActionSpec:
    spec = brain.action_spec
    if spec.num_continuous_actions or spec.num_discrete_actions:
        return ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    sizes = tuple(brain.vector_action_size_deprecated)
    if brain.vector_action_space_type_deprecated == CONTINUOUS:
        return ActionSpec(sizes[0] if sizes else 0, ())
    return ActionSpec(0, sizes)
