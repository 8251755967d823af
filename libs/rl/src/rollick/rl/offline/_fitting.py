"""Makes logged observations and actions members of an env's spaces."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from numpy.typing import NDArray

from rollick.envs.spaces import MASK_KEY, Layout, branches, split
from rollick.rl.offline._checks import form, require
from rollick.rl.offline._config import ActionUnits
from rollick.rl.offline._errors import Unreadable

_log = logging.getLogger(__name__)

# No policy that acts in [-1, 1] draws this far outside it.
_FURTHEST_DRAW = 20


class Fitting:
    """Fits columns to one space.

    It undoes what RLlib does before logging, which is to flatten a nested space and to make a
    discrete observation one-hot.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space, self.layout = space, Layout(space)
        self.leaves: list[Any] = [leaf for _, leaf in self.layout.leaves]
        self._bounds_checked = False

    def fit(self, column: NDArray[Any], name: str) -> NDArray[Any]:
        """Return a column packed as the space's :class:`Layout` says."""
        pairs = zip(self.layout.leaves, self._parts(column, name), strict=True)
        return self.layout.join(
            [_fit_leaf(one, leaf, f"{name}.{path}".rstrip(".")) for (path, leaf), one in pairs]
        )

    def warn_if_outside(self, obs: NDArray[Any]) -> None:
        """Look once for the sign of observations that were logged after being normalised."""
        for leaf, values in zip(self.leaves, split(obs), strict=True):
            if isinstance(leaf, Box) and values.dtype.kind == "f" and not self._bounds_checked:
                outside = (values < leaf.low - 1e-3) | (values > leaf.high + 1e-3)
                if (share := outside.reshape(len(obs), -1).any(axis=1).mean()) > 0.05:
                    message = "%.0f%% of logged observations lie outside %s. Were they normalised?"
                    _log.warning(message, 100 * share, leaf)
        self._bounds_checked = True

    def scaled(self, actions: NDArray[Any]) -> Iterator[tuple[Box, NDArray[Any]]]:
        """Yield each continuous part of fitted actions for which the two units differ."""
        for leaf, values in zip(self.leaves, split(actions), strict=True):
            continuous = isinstance(leaf, Box) and values.dtype.kind == "f" and leaf.is_bounded()
            if continuous and ((leaf.low != -1).any() or (leaf.high != 1).any()):
                yield leaf, values

    def _parts(self, column: NDArray[Any], name: str) -> list[NDArray[Any]]:
        if not isinstance(self.space, Dict | Tuple):
            if column.dtype.names:
                raise Unreadable(f"{name} has the parts {form(column)}, unlike {self.space}")
            return [column]
        if column.dtype.names:
            return list(_by_name(column, self.layout.dtype, name))
        flat = column.reshape(len(column), -1)
        for one_hot in (False, True):
            sizes = [_size(leaf, one_hot) for leaf in self.leaves]
            if sum(sizes) == flat.shape[1]:
                return np.split(flat, np.cumsum(sizes)[:-1], axis=1)
        raise Unreadable(f"{name} has the shape {form(column)}, which does not fit {self.space}")


def take_masks(columns: dict[str, NDArray[Any]]) -> None:
    """Copy out the masks that observations hold."""
    if "masks" not in columns and MASK_KEY in (columns["obs"].dtype.names or ()):
        columns["masks"] = columns["obs"][MASK_KEY] != 0
        columns["next_masks"] = columns["next_obs"][MASK_KEY] != 0


def fit_actions(columns: dict[str, NDArray[Any]], fitting: Fitting, units: ActionUnits) -> None:
    """Put actions in the env's form and units, and their log-probabilities with them."""
    columns["actions"] = fitting.fit(columns["actions"], "actions")
    if units == "normalized":
        columns["actions"] = columns["actions"].copy()
        for box, values in fitting.scaled(columns["actions"]):
            half = (box.high - box.low) / 2
            values[...] = box.low + (values + 1) * half
            if "log_probs" in columns:
                columns["log_probs"] = columns["log_probs"] - np.float32(np.log(half).sum())
        if "overshoot" in columns:
            columns["overshoot"] = _in_env_units(columns["overshoot"], fitting)
    flags = sum(branches(fitting.space))
    for name in columns.keys() & {"masks", "next_masks"}:
        if columns[name].shape[1:] != (flags,):
            raise Unreadable(
                f"{name} has the shape {form(columns[name])}, but {fitting.space} needs {flags} "
                "flags for each step"
            )


def infer_units(fitting: Fitting, actions: Sequence[NDArray[Any]]) -> ActionUnits:
    """Return the one unit in which fitted actions make sense.

    RLlib logs draws before it clips them, so in either unit some may lie out of bounds.
    """
    parts = [part for one in actions for part in fitting.scaled(one)]
    count = sum(values.size for _, values in parts)
    if not count:
        return "env"
    small = sum(np.count_nonzero(np.abs(values) <= 1 + 1e-6) for _, values in parts)
    inside = sum(np.count_nonzero((v >= box.low) & (v <= box.high)) for box, v in parts)
    reach = max(np.max(np.abs(2 * v - b.low - b.high) / (b.high - b.low + 1e-9)) for b, v in parts)
    low, high = min(v.min() for _, v in parts), max(v.max() for _, v in parts)
    too_large = small < count / 2 or max(-low, high) > _FURTHEST_DRAW
    if too_large or (small < count and inside == count and reach >= 0.5):
        return "env"
    if inside < count / 2 and small == count and reach > 4:
        _log.warning("Taking the actions as normalized, since they lie far from %s", fitting.space)
        return "normalized"
    raise Unreadable(
        f"the actions run from {low:.3g} to {high:.3g}, which fits both {fitting.space} and that "
        "space scaled to [-1, 1]. Say which they are in: set input_config.action_units to env or "
        "to normalized"
    )


def _in_env_units(overshoot: NDArray[Any], fitting: Fitting) -> NDArray[Any]:
    """Scale a column that has one number for each continuous number of an action."""
    halves = [
        np.ravel((leaf.high - leaf.low) / 2 if leaf.is_bounded() else np.ones(leaf.shape))
        for leaf in fitting.leaves
        if isinstance(leaf, Box) and np.issubdtype(leaf.dtype, np.floating)
    ]
    scales = np.concatenate([[], *halves]).astype(np.float32)
    if overshoot.shape[1:] != scales.shape:
        raise Unreadable(f"overshoot has the shape {form(overshoot)}, unlike {fitting.space}")
    scaled: NDArray[Any] = overshoot * scales
    return scaled


def _by_name(column: NDArray[Any], wanted: np.dtype[Any], name: str) -> Iterator[NDArray[Any]]:
    has = column.dtype.names or ()
    if wanted.names is None and not has:
        yield column
        return
    if not wanted.names or set(has) - {MASK_KEY} != set(wanted.names) - {MASK_KEY}:
        needs = list(wanted.names or ()) or "none"
        raise Unreadable(f"{name} has the parts {list(has) or 'none'}, but its space has {needs}")
    for key in wanted.names:
        yield from _by_name(column[key], wanted[key], f"{name}.{key}")


def _size(leaf: Any, one_hot: bool) -> int:
    if one_hot and isinstance(leaf, Discrete | MultiDiscrete):
        return sum(branches(leaf))
    return int(np.prod(leaf.shape))


def _fit_leaf(values: NDArray[Any], leaf: Any, name: str) -> NDArray[Any]:
    shape, found = leaf.shape, values.shape[1:]
    if found != shape:
        # Only a flat row is reshaped: an image with its axes in another order must be refused.
        width = int(np.prod(found)) if len(found) < 2 else -1
        if width == _size(leaf, one_hot=False):
            values = values.reshape(len(values), *shape)
        elif width == _size(leaf, one_hot=True):
            values = _from_one_hot(values, leaf, name)
        else:
            raise Unreadable(f"{name} has the shape {found}, but {leaf} has {shape}")
    if isinstance(leaf, Discrete | MultiDiscrete | MultiBinary):
        start = getattr(leaf, "start", 0)
        stop = start + np.reshape(branches(leaf), shape)
        fine = (values >= start) & (values < stop) & (values % 1 == 0)
        require(fine, f"{name} holds {values[~fine][:1].tolist()}, which is outside {leaf}")
    elif values.dtype != leaf.dtype:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(leaf.dtype)
        fine = np.isfinite(cast) if cast.dtype.kind == "f" else cast == values
        require(fine, f"{name} holds {values[~fine][:1].tolist()}, which {leaf} cannot hold")
        return cast
    return values


def _from_one_hot(values: NDArray[Any], leaf: Any, name: str) -> NDArray[Any]:
    parts = np.split(values, np.cumsum(branches(leaf))[:-1], axis=1)
    for part in parts:
        one_hot = ((part == 1).sum(axis=1) == 1) & (np.count_nonzero(part, axis=1) == 1)
        require(one_hot, f"{name} is neither a member of {leaf} nor a one-hot vector")
    chosen = np.stack([part.argmax(axis=1) for part in parts], axis=1)
    fitted: NDArray[Any] = chosen.reshape(len(values), *leaf.shape) + leaf.start
    return fitted
