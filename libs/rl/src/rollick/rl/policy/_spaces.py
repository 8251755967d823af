"""Spaces as JSON, and inputs checked against them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from rollick.envs import UsageError


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    """Describe a Box or Discrete space."""
    if isinstance(space, Discrete):
        return {
            "type": "Discrete",
            "n": int(space.n),
            "start": int(space.start),
            "dtype": str(space.dtype),
        }
    assert isinstance(space, Box)
    bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def space_from_json(saved: Mapping[str, Any]) -> Space[Any]:
    """Rebuild the space that :func:`space_to_json` described."""
    if saved["type"] == "Discrete":
        # Early versions of Gymnasium take no dtype.
        narrow: Any = {} if saved["dtype"] == "int64" else {"dtype": saved["dtype"]}
        return Discrete(saved["n"], start=saved["start"], **narrow)
    shape, dtype = tuple(saved["shape"]), np.dtype(saved["dtype"])
    low, high = (np.resize(np.array(saved[key], dtype), shape) for key in ("low", "high"))
    return Box(low, high, shape, dtype.type)


def checked_observations(obs: Any, space: Space[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a batch of observations as an array of ``dtype``, or say what is wrong with it."""
    try:
        given = np.asarray(obs)
    except ValueError:
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        raise UsageError(
            f"An observation should be in {space}. "
            "If this came from env.reset(), pass only the first of its two results."
        )
    if not given.ndim or given.shape[1:] != space.shape:
        raise UsageError(
            f"An observation should have shape {space.shape}, not {given.shape[1:]}. "
            "get_action takes one observation, and get_actions a batch."
        )
    if given.dtype.kind == "f" and np.count_nonzero(np.isfinite(given)) != given.size:
        raise UsageError("An observation holds a NaN or an infinity.")
    array = given.astype(dtype, copy=False)
    changed = dtype.kind != "f" and array is not given and not np.array_equal(array, given)
    if changed or (
        isinstance(space, Discrete)
        and np.any((array < space.start) | (array >= space.start + space.n))
    ):
        raise UsageError(f"An observation is outside {space}.")
    return array


def checked_masks(masks: Any, space: Space[Any], rows: int) -> NDArray[np.bool_]:
    """Return a batch of action masks as flags, or say what is wrong with it."""
    if not isinstance(space, Discrete):
        raise UsageError(f"Masks are for Discrete actions, not {space}.")
    array = np.asarray(masks, dtype=np.bool_)
    if array.shape != (rows, space.n):
        raise UsageError(f"Each observation needs a mask of {space.n} flags, one for each action.")
    if not array.any(axis=1).all():
        raise UsageError("A mask allows no action.")
    return array


def _bound_to_json(bound: NDArray[Any]) -> list[Any]:
    flat = bound.ravel()
    numbers = (flat[:1] if np.all(flat == flat[:1]) else flat).tolist()
    # JSON has no infinity, and NumPy reads these strings back.
    return [str(number) if np.isinf(number) else number for number in numbers]
