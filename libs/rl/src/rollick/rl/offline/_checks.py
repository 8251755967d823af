"""Gives a file's columns their usual types, or says which value is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.spaces import split
from rollick.rl.offline._errors import Unreadable

_FLAGS = ("terminated", "truncated", "dones", "masks", "next_masks")
_SCALARS = ("rewards", "log_probs", "probs", "t", *_FLAGS[:3])


def checked(given: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return columns with flags as flags, a number a row where that is due, and no NaN."""
    columns = dict(given)
    for name in columns.keys() & _SCALARS:
        column = columns[name]
        if column.size != len(column) or column.dtype.names:
            raise Unreadable(f"{name} should be one number for each step, not {column[0]!r:.40}")
        columns[name] = column.reshape(-1)
    for name in ("obs", "next_obs", "actions", "rewards"):
        for leaf in split(columns[name]):
            if leaf.dtype.kind == "f":
                require(np.isfinite(leaf), f"{name} holds a NaN or an infinity")
    if form(columns["obs"]) != form(columns["next_obs"]):
        obs, next_obs = form(columns["obs"]), form(columns["next_obs"])
        raise Unreadable(f"obs has the shape {obs}, but next_obs has {next_obs}")
    for name in _FLAGS:
        if name in columns and (column := columns[name]).dtype != np.bool_:
            require((column == 0) | (column == 1), f"{name} should be true or false")
            columns[name] = column != 0
    if "t" in columns:
        require((columns["t"] >= 0) & (columns["t"] % 1 == 0), "t should count steps from 0")
        columns["t"] = columns["t"].astype(np.int64, copy=False)
    if "probs" in columns:
        require(columns["probs"] >= 0, "an action's probability is negative, or a NaN")
        with np.errstate(divide="ignore"):
            columns["log_probs"] = np.log(columns.pop("probs"), dtype=np.float64)
    if "log_probs" in columns:
        require(columns["log_probs"] < np.inf, "an action's log-probability is a NaN or infinite")
        columns["log_probs"] = columns["log_probs"].astype(np.float32, copy=False)
    columns["rewards"] = columns["rewards"].astype(np.float64, copy=False)
    return columns


def require(fine: NDArray[np.bool_], cause: str) -> None:
    """Raise for the first row in which something is not fine."""
    if np.count_nonzero(fine) != fine.size:
        raise Unreadable(cause, int(fine.reshape(len(fine), -1).all(axis=1).argmin()))


def form(column: NDArray[Any]) -> Any:
    """Return the shape of one row, or that of each of its parts."""
    names = column.dtype.names
    return column.shape[1:] if names is None else {name: form(column[name]) for name in names}
