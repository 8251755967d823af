"""Checks that stop bad values at the env's door, before they reach a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from numpy.typing import NDArray

from rollick.envs._errors import EnvError
from rollick.envs._interface import BatchEnv, Behavior, Decisions, Endings, Steps
from rollick.envs._translator import blame
from rollick.envs.spaces import Layout, split
from rollick.envs.spaces._columns import wrong_shape


def check_steps(env: BatchEnv, steps: Mapping[str, Steps]) -> None:
    """Check what ``env`` has just returned against its spaces.

    Box bounds are not enforced, since many working envs stray past theirs. A final mask that
    allows nothing in a branch is changed to allow everything there.

    Raises:
        EnvError: For a wrong shape, a NaN, an infinity or a mask that allows nothing.
    """
    for name, step in steps.items():
        behavior = env.behaviors[name]
        if (endings := step.endings) is not None:
            _check_rows(env, endings, behavior, "final observation")
            if endings.masks is not None:
                endings.masks = behavior._mask_form.unstuck(endings.masks)
        if (decisions := step.decisions) is not None:
            _check_rows(env, decisions, behavior, "observation")
            if decisions.masks is not None and behavior._mask_form.any_stuck(decisions.masks):
                row, branch = np.argwhere(~behavior._mask_form.open_branches(decisions.masks))[0]
                raise EnvError(
                    f"{env.name} returned an action mask that allows agent {decisions.agents[row]} "
                    + (f"nothing in branch {branch}." if behavior._mask_form.many else "nothing.")
                )


def _check_rows(env: BatchEnv, rows: Decisions | Endings, behavior: Behavior, field: str) -> None:
    count = len(rows.agents)
    _check_packed(env, rows, rows.obs, behavior.observation_layout, field)
    _check_rewards(env, rows, rows.rewards, "reward")
    if rows.group_rewards is not None:
        _check_rewards(env, rows, rows.group_rewards, "group reward")
    if rows.world_states is not None and behavior.state_layout is not None:
        _check_packed(env, rows, rows.world_states, behavior.state_layout, "state")
    if rows.masks is not None and rows.masks.shape != (wanted := (count, behavior._mask_form.size)):
        raise blame(env.name, "action mask", wrong_shape(rows.masks.shape, wanted))


def _check_rewards(
    env: BatchEnv, rows: Decisions | Endings, rewards: NDArray[Any], field: str
) -> None:
    if rewards.shape != rows.agents.shape:
        raise blame(env.name, field, wrong_shape(rewards.shape, rows.agents.shape))
    # Counting is several times quicker than `all` on the small arrays of a single step.
    if np.count_nonzero(np.isfinite(rewards)) != len(rewards):
        raise _bad_value(env, field, rows, rewards, ~np.isfinite(rewards))


def _check_packed(
    env: BatchEnv, rows: Decisions | Endings, array: NDArray[Any], layout: Layout, field: str
) -> None:
    # The short way, for a single Box of floats.
    if (
        array.dtype.kind == layout.dtype.kind == "f"
        and array.shape == rows.agents.shape + layout.shape
        and np.count_nonzero(np.isfinite(array)) == array.size
    ):
        return
    leaves = split(array)
    if array.dtype.names != layout.dtype.names or len(leaves) != len(layout.leaves):
        raise EnvError(f"{env.name} returned its {field} as {array.dtype}, not {layout.dtype}.")
    for index, (path, space) in enumerate(layout.leaves):
        leaf = leaves[index]
        name = f"{field} at '{path}'" if path else field
        if leaf.shape[1:] != space.shape:
            raise blame(env.name, name, wrong_shape(leaf.shape[1:], space.shape))
        if leaf.dtype.kind == "f" and np.count_nonzero(np.isfinite(leaf)) != leaf.size:
            raise _bad_value(env, name, rows, leaf, ~np.isfinite(leaf))
        if type(space) is Discrete or type(space) is MultiDiscrete:
            last = space.start + ((space.n if type(space) is Discrete else space.nvec) - 1)  # type: ignore[union-attr]
            if np.count_nonzero(outside := (leaf < space.start) | (leaf > last)):
                raise _bad_value(env, f"{name}, outside {space}", rows, leaf, outside)
    if len(array) != len(rows.agents):
        raise EnvError(f"{env.name} returned {len(array)} {field}s for {len(rows.agents)} agents.")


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
