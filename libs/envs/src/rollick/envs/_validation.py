"""Checks that stop bad values at the env's door, before they reach a policy."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from rollick.envs._errors import EnvError
from rollick.envs._interface import BatchEnv, Decisions, Endings, Steps

_REWARD = np.dtype(np.float64)


class _Named(Protocol):
    name: str


def check_steps(env: BatchEnv, steps: Mapping[str, Steps]) -> None:
    """Check what ``env`` has just returned against its spaces.

    Box bounds are not enforced, since many working envs stray past theirs.

    Raises:
        EnvError: For a wrong shape, a NaN, an infinity or a mask that allows nothing.
    """
    for name, step in steps.items():
        behavior = env.behaviors[name]
        if step.endings is not None:
            _check_rows(env, step.endings, behavior.observation_space, "final observation")
        if step.decisions is not None:
            _check_rows(env, step.decisions, behavior.observation_space, "observation")
            if step.decisions.masks is not None:
                _check_masks(env, step.decisions.masks, step.decisions, behavior.action_space)


def stack_rewards(env: _Named, earned: Sequence[Any]) -> NDArray[np.float64]:
    """Join one reward per agent into a new array."""
    try:
        return stack(env, "reward", earned, (), _REWARD)
    except EnvError:
        # A reward computed from a one-element action is a one-element array.
        return stack(env, "reward", [np.squeeze(one) for one in earned], (), _REWARD)


def stack(env: _Named, field: str, rows: Any, shape: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Join one value per agent into a new array, or name the value that is not of ``shape``."""
    try:
        array = np.array(rows, dtype if dtype.kind == "f" else None)
        if array.shape[1:] == shape:
            return array if array.dtype == dtype else _as_integers(env, field, array, dtype)
    except (TypeError, ValueError):
        pass
    for row in rows:
        try:
            found = np.array(row, np.float64).shape
        except (TypeError, ValueError):
            raise EnvError(f"{env.name} returned {row!r:.80} as its {field}.") from None
        if found != shape:
            raise _wrong_shape(env, field, found, shape)
    raise EnvError(f"{env.name} returned no {field}.")


def _as_integers(
    env: _Named, field: str, array: NDArray[Any], dtype: np.dtype[Any]
) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if len(changed := array[cast != array]):
        raise EnvError(
            f"{env.name} returned {changed[0]} in its {field}, whose space holds {dtype}."
        )
    return cast


def _check_rows(env: BatchEnv, rows: Decisions | Endings, space: Space[Any], field: str) -> None:
    count, obs, rewards = len(rows.agents), rows.obs, rows.rewards
    if obs.shape[1:] != space.shape:
        raise _wrong_shape(env, field, obs.shape[1:], space.shape)
    if len(obs) != count:
        raise EnvError(f"{env.name} returned {len(obs)} {field}s for {count} agents.")
    if rewards.shape != (count,):
        raise _wrong_shape(env, "reward", rewards.shape, (count,))
    # Counting is several times quicker than `all` on the small arrays of a single step.
    if obs.dtype.kind == "f" and np.count_nonzero(np.isfinite(obs)) != obs.size:
        raise _bad_value(env, field, rows, obs, ~np.isfinite(obs))
    if np.count_nonzero(np.isfinite(rewards)) != count:
        raise _bad_value(env, "reward", rows, rewards, ~np.isfinite(rewards))
    if type(space) is Discrete:
        outside = (obs < space.start) | (obs >= space.start + space.n)
        if np.count_nonzero(outside):
            raise _bad_value(env, f"{field}, outside {space}", rows, obs, outside)


def _check_masks(
    env: BatchEnv, masks: NDArray[np.bool_], rows: Decisions, space: Space[Any]
) -> None:
    if isinstance(space, Discrete) and masks.shape != (len(rows.agents), space.n):
        raise _wrong_shape(env, "action mask", masks.shape, (len(rows.agents), int(space.n)))
    stuck = rows.agents[~masks.any(axis=1)]
    if len(stuck):
        raise EnvError(f"{env.name} returned an action mask that allows agent {stuck[0]} nothing.")


def _wrong_shape(env: _Named, field: str, found: Any, wanted: Any) -> EnvError:
    return EnvError(f"{env.name} returned its {field} in shape {found}; it should be {wanted}.")


def _bad_value(
    env: BatchEnv,
    field: str,
    rows: Decisions | Endings,
    values: NDArray[Any],
    bad: NDArray[np.bool_],
) -> EnvError:
    row, *index = np.argwhere(bad)[0].tolist()
    value = values[bad][0]
    place = f"agent {rows.agents[row]}" + (f", index {index}" if index else "")
    shown = "NaN" if np.isnan(value) else value
    return EnvError(f"{env.name} returned {shown} in its {field} ({place}).")
