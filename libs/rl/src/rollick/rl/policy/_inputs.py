"""What users pass to a policy, checked against its spaces."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from numpy.typing import NDArray

from rollick.envs import Behavior, UsageError
from rollick.envs.spaces import MASK_KEY, Layout, pack_masks, split
from rollick.rl.models import ActionHead, Encoder


def checked_observations(obs: Any, encoder: Encoder) -> NDArray[Any]:
    """Return a batch of observations packed for an encoder, or say what is wrong with it."""
    layout = encoder.layout
    try:
        packed = layout.pack_batch(obs)
    except ValueError as error:
        raise UsageError(
            f"An observation does not fit {layout.space!s:.200}: {error} get_action takes one "
            "observation, and get_actions a batch. Of env.reset()'s results, pass only the first."
        ) from None
    for values, (_, space) in zip(split(packed), layout.leaves, strict=True):
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) != values.size:
            raise UsageError("An observation holds a NaN or an infinity.")
        if isinstance(space, Discrete | MultiDiscrete):
            sizes = space.n if isinstance(space, Discrete) else space.nvec
            if np.any((values < space.start) | (values >= space.start + sizes)):
                raise UsageError(f"An observation is outside {space}.")
    return packed.astype(encoder.dtype, copy=False)


def masks_within(obs: Any) -> Any:
    """Return the action masks that a batch of raw observations carries, if it does."""
    if isinstance(obs, Mapping):
        return obs.get(MASK_KEY)
    if isinstance(obs, Sequence) and obs and isinstance(obs[0], Mapping) and MASK_KEY in obs[0]:
        return [one[MASK_KEY] for one in obs]
    return None


def checked_masks(masks: Any, head: ActionHead, rows: int) -> NDArray[np.bool_]:
    """Return a batch of action masks as flags, or say what is wrong with it."""
    if not head.branches:
        raise UsageError(f"Masks are for discrete actions, not {head.layout.space}.")
    try:
        packed = pack_masks(head.layout.space, masks)
    except ValueError as error:
        raise UsageError(f"A mask does not fit {head.layout.space}: {error}") from None
    if len(packed) != rows:
        raise UsageError(f"There are {len(packed)} masks for {rows} observations.")
    return packed


def checked_states(state: Any, rows: int, memory: int, whole: int) -> NDArray[np.float32] | None:
    """Return a batch of states in their whole width, from those of either width or none."""
    states = np.zeros((rows, whole), np.float32)
    if state is not None:
        if not whole:
            raise UsageError("This policy has no memory, so its state is always None.")
        if np.shape(state) not in ((rows, memory), (rows, whole)):
            raise UsageError(
                f"A state should have shape ({memory or whole},), not {np.shape(state)[1:]}. "
                "Pass the last decision's, or None at the start of an episode."
            )
        states[:, : np.shape(state)[1]] = state
    return states if whole else None


def observation_form(space: Space[Any]) -> list[Any]:
    """Return what matters to a policy about a space: not a Box's bounds, nor its precision."""
    return [
        (path, (leaf.shape, leaf.dtype == "uint8") if isinstance(leaf, Box) else leaf)
        for path, leaf in Layout(space).leaves
    ]


def check_fits(policy: Any, behavior: Behavior) -> None:
    """Refuse a policy that is for other spaces than a behaviour's."""
    observes = observation_form(behavior.observation_space) == observation_form(
        policy.observation_space
    )
    if not observes or behavior.action_space != policy.action_space:
        raise UsageError(
            f"it observes {policy.observation_space!s:.200} and acts in {policy.action_space}, but "
            f"the env has {behavior.observation_space!s:.200} and {behavior.action_space}."
        )
