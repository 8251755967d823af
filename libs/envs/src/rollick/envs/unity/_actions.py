"""From arrays of actions to bytes, with no object for each agent."""

import functools

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._messages import opening
from rollick.envs.unity._specs import ActionTuple

_DEPRECATED, _CONTINUOUS, _DISCRETE = 1, 6, 7
_SHIFTS = np.arange(0, 35, 7, dtype=np.uint32)
_MORE = np.array([0x80, 0x80, 0x80, 0x80, 0], np.uint32)


def encode_actions(actions: ActionTuple, *, deprecated: bool) -> bytes:
    """Return a ``ListAgentActionProto``. Protocols before 1.3 read only the deprecated field."""
    continuous, discrete = actions.continuous, actions.discrete
    if deprecated:
        continuous, discrete = np.hstack([continuous, discrete]), discrete[:, :0]
    floats = np.ascontiguousarray(continuous, "<f4").view(np.uint8)
    integers = _varints(discrete) if discrete.size else discrete
    field = _DEPRECATED if deprecated else _CONTINUOUS
    template, floats_at, integers_at = _template(field, floats.shape[1], integers.shape[1])
    rows = np.empty((len(floats), len(template)), np.uint8)
    rows[:] = template
    rows[:, floats_at] = floats
    rows[:, integers_at] = integers
    return rows.tobytes()


def _varints(discrete: NDArray[np.int32]) -> NDArray[np.integer]:
    """Return each row's bytes. Protobuf lets a number be padded, so all rows have one length."""
    values = discrete.astype(np.uint32)
    if values.max() < 0x80:
        return values
    return (values[..., None] >> _SHIFTS & 0x7F | _MORE).reshape(len(values), -1)


@functools.cache
def _template(field: int, floats: int, integers: int) -> tuple[NDArray[np.uint8], slice, slice]:
    """Return one agent's bytes, and where in them its two arrays go."""
    first = opening(field, floats) + bytes(floats) if floats else b""
    second = opening(_DISCRETE, integers) + bytes(integers) if integers else b""
    row = opening(1, len(first) + len(second)) + first + second
    middle = len(row) - len(second)
    places = slice(middle - floats, middle), slice(len(row) - integers, len(row))
    return np.frombuffer(row, np.uint8), *places
