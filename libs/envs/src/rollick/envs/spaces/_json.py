"""Spaces as JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Space, Tuple
from numpy.typing import NDArray

from rollick.envs._errors import UsageError
from rollick.envs.spaces._kinds import MAX_ENTITIES, BoundedSequence, Entities, Goal, Stacked

# Box comes last, since the others are Boxes too.
_BOXES: dict[str, type[Box]] = {"Entities": Entities, "Goal": Goal, "Stacked": Stacked, "Box": Box}


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    """Describe a space in values that JSON can hold.

    Raises:
        UsageError: If :class:`Layout` would not take the space.
    """
    if isinstance(space, Dict):
        # As pairs, which keep their order and the types of their keys.
        pairs = [[key, space_to_json(part)] for key, part in space.spaces.items()]
        return {"type": "Dict", "spaces": pairs}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, Sequence):
        entity, limit = space_to_json(space.feature_space), getattr(space, "limit", MAX_ENTITIES)
        return {"type": "Sequence", "space": entity, "limit": limit, "stack": space.stack}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = str(space.dtype)
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **sizes, "dtype": dtype}
    if isinstance(space, Box):
        name = next(name for name, kind in _BOXES.items() if isinstance(space, kind))
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        return {"type": name, "shape": list(space.shape), "dtype": dtype, **bounds}
    raise UsageError(f"{space} cannot be saved.")


def space_from_json(saved: Mapping[str, Any]) -> Space[Any]:
    """Rebuild the space that :func:`space_to_json` described."""
    match saved["type"]:
        case "Dict":
            return Dict([(key, space_from_json(part)) for key, part in saved["spaces"]])
        case "Tuple":
            return Tuple([space_from_json(part) for part in saved["spaces"]])
        case "Sequence":
            entity = space_from_json(saved["space"])
            return BoundedSequence(entity, saved["limit"], stack=saved["stack"])
        case "MultiBinary":
            return MultiBinary(saved["n"])
        case "MultiDiscrete":
            return MultiDiscrete(saved["nvec"], saved["dtype"], start=saved["start"])
        case "Discrete":
            # Early versions of Gymnasium take no dtype.
            narrow: Any = {} if saved["dtype"] == "int64" else {"dtype": saved["dtype"]}
            return Discrete(saved["n"], start=saved["start"], **narrow)
    shape, dtype = tuple(saved["shape"]), np.dtype(saved["dtype"])
    low, high = (np.resize(np.array(saved[key], dtype), shape) for key in ("low", "high"))
    return _BOXES[saved["type"]](low, high, shape, dtype.type)


def _bound_to_json(bound: NDArray[Any]) -> list[Any]:
    flat = bound.ravel()
    numbers = (flat[:1] if np.all(flat == flat[:1]) else flat).tolist()
    # JSON has no infinity, and NumPy reads these strings back.
    return [str(number) if np.isinf(number) else number for number in numbers]
