"""Gymnasium vector envs, in each of their autoreset modes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._interface import SOLE_BEHAVIOR, BatchEnv, Decisions, Endings, Steps
from rollick.envs._parameters import Dials, Parameter, Sampler
from rollick.envs._sharded import ShardedVectorEnv
from rollick.envs._translator import Translator, blame
from rollick.envs._wrappers import (
    MASK_METHOD,
    cannot_draw,
    describe,
    layers,
    name_of,
    observation_space_of,
)
from rollick.envs.spaces import MASK_KEY
from rollick.envs.spaces._columns import MisfitError, is_numeric, missing_key
from rollick.envs.spaces._kinds import MAX_ENTITIES


class VectorAdapter(BatchEnv):
    """A Gymnasium vector env or an EnvPool, in which agent ``i`` plays sub-env ``i``.

    All three autoreset modes give the same transitions. A sub-env that spends a step on its reset,
    as in next-step mode, is left out of the decisions until it has a first observation.

    Args:
        env: The vector env. Closing the adapter closes it.
        max_entities: The longest list that a Sequence space may hold.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], max_entities: int = MAX_ENTITIES) -> None:
        spaces = _observation_space(env), env.single_action_space
        self._translator = Translator(name_of(env), *spaces, max_entities)
        describe(self, env, self._translator)
        self.num_envs = env.num_envs
        self._env = env
        self._mode = _autoreset_mode(env)
        self._is_envpool = hasattr(env.unwrapped, "is_async")
        if self._is_envpool:
            self._describe_envpool(env.unwrapped)
        self._ask_for_masks = _mask_method(env) if self._translator.form.size else None
        self._everyone = np.arange(env.num_envs)
        self._acting = self._everyone
        # Sub-envs that are resetting ignore their action, but it must still be a valid one.
        self._actions: NDArray[Any] | None = None

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every sub-env anew. An EnvPool keeps the seed that it was built with."""
        obs, masks = self._read(*self._env.reset(seed=None if self._is_envpool else seed))
        self._acting = self._everyone
        decisions = Decisions(self._everyone, obs, np.zeros(self.num_envs), masks)
        return {SOLE_BEHAVIOR: Steps(decisions)}

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Step every sub-env."""
        translator = self._translator
        batch = translator.actions.unpack_batch(self._for_everyone(actions))
        obs, rewards, terminated, truncated, info = self._env.step(batch)
        (obs, masks), rewards = self._read(obs, info), np.asarray(rewards)
        done = np.logical_or(terminated, truncated)
        self._check_lengths(observation=obs, reward=rewards, terminated=done)
        self._acting = self._everyone
        if not np.count_nonzero(done):
            return {SOLE_BEHAVIOR: Steps(Decisions(self._everyone, obs, rewards, masks))}

        ended = np.flatnonzero(done)
        if self._mode is AutoresetMode.SAME_STEP:
            final_obs, final_masks = self._read_final(info, ended)
            info = info.get("final_info", {})
        else:
            final_obs, final_masks = obs[ended], None if masks is None else masks[ended]
        cut_short = np.logical_not(terminated)[ended]
        endings = Endings(ended, final_obs, rewards[ended], cut_short, dict(_stats(info, ended)))
        endings.masks = translator.final(final_masks)

        if self._mode is AutoresetMode.NEXT_STEP:
            acting = self._acting = np.flatnonzero(~done)
            masks = None if masks is None else masks[acting]
            decisions = Decisions(acting, obs.take(acting, axis=0), rewards[acting], masks)
            return {SOLE_BEHAVIOR: Steps(decisions if len(acting) else None, endings)}
        rewards = np.where(done, 0.0, rewards)
        if self._mode is AutoresetMode.DISABLED:
            # Only the restarted rows are taken: wrappers may redo their work on the others.
            obs, masks = obs.copy(), None if masks is None else masks.copy()
            first_obs, first_masks = self._read(*self._env.reset(options={"reset_mask": done}))
            obs[ended] = first_obs[ended]
            if first_masks is not None:
                masks = translator.replaced(masks, self.num_envs, ended, first_masks[ended])
        return {SOLE_BEHAVIOR: Steps(Decisions(self._everyone, obs, rewards, masks), endings)}

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set parameters. A user's vector env starts its own episodes, so it takes only numbers."""
        core: Any = self._env.unwrapped
        if getattr(core, "packs", False):
            core.call("set_dials", dict(parameters))
            return
        is_constant = all(Sampler.of(*one).kind == "constant" for one in parameters.items())
        if not is_constant or hasattr(core, "set_attr"):
            raise UsageError(
                f"{self.name} is a vector env, whose episodes cannot each be given parameters. "
                "Name the plain env instead."
            )
        dials = Dials(self._env)
        dials.set(parameters)
        dials.turn(None)

    def render(self) -> NDArray[np.uint8]:
        """Return the first sub-env's picture."""
        frames: Any = self._env.render() if self._env.render_mode == "rgb_array" else None
        if frames is None:
            raise cannot_draw(self)
        return np.asarray(frames[0])

    def close(self) -> None:
        """Close the vector env."""
        self._env.close()

    def _for_everyone(self, actions: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        if self._actions is None or len(self._acting) == self.num_envs:
            self._actions = actions[SOLE_BEHAVIOR]
        elif len(self._acting):
            self._actions = self._actions.copy()
            self._actions[self._acting] = actions[SOLE_BEHAVIOR]
        return self._actions

    def _check_lengths(self, **fields: NDArray[Any]) -> None:
        for field, array in fields.items():
            if array.shape[:1] != (self.num_envs,):
                raise EnvError(
                    f"{self.name} returned its {field} in shape {array.shape}; "
                    f"it should have a row for each of {self.num_envs} sub-envs."
                )

    def _read(self, batch: Any, info: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """Return every sub-env's observation and mask."""
        translator = self._translator
        try:
            obs = translator.observed.pack_batch(batch)
        except MisfitError as error:
            raise blame(self.name, "observation", error) from None
        if translator.mask_is_observed:
            if MASK_KEY not in batch:
                raise blame(self.name, "observation", missing_key(MASK_KEY))
            return obs, translator.pack_masks(batch[MASK_KEY])
        if self._ask_for_masks is not None:
            return obs, translator.pack_masks(self._ask_for_masks())
        return obs, self._masks_in(info, self._everyone)

    def _read_final(
        self, info: Mapping[str, Any], ended: NDArray[np.intp]
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        if "final_obs" not in info:
            raise EnvError(f"{self.name} resets in the same step but gives no info['final_obs'].")
        members = [_row(info, "final_obs", index) for index in ended]
        obs = self._translator.observations(members, "final observation")
        if self._translator.mask_is_observed:
            return obs, self._translator.masks(members, ())
        return obs, self._masks_in(info.get("final_info", {}), ended)

    def _masks_in(self, info: Any, rows: NDArray[np.intp]) -> NDArray[np.bool_] | None:
        if not info or MASK_KEY not in info or not self._translator.form.size:
            return self._translator.allow_all(len(rows))
        column, present = info[MASK_KEY], info.get(f"_{MASK_KEY}")
        if isinstance(column, np.ndarray) and (present is None or present[rows].all()):
            return self._translator.pack_masks(column[rows])
        return self._translator.pack_masks([_row(info, MASK_KEY, index) for index in rows])

    def _describe_envpool(self, pool: Any) -> None:
        if pool.is_async:
            raise UsageError(f"{self.name} is asynchronous. Build it without batch_size.")
        self.max_episode_steps = pool.config.get("max_episode_steps")


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # Gymnasium's own vector envs write their mode into the metadata of the sub-env's *class*,
    # where a vector env built later overwrites it, so their attribute is the safer source.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _observation_space(env: VectorEnv[Any, Any, Any]) -> Space[Any]:
    is_bare = type(env) is SyncVectorEnv
    return observation_space_of(env.envs[0]) if is_bare else env.single_observation_space  # type: ignore[attr-defined]


def _mask_method(env: VectorEnv[Any, Any, Any]) -> Callable[[], Any] | None:
    """Return what calls ``action_masks`` on a vector env, or on each sub-env, if they have it."""
    for layer in layers(env):
        if callable(getattr(layer, MASK_METHOD, None)):
            return getattr(layer, MASK_METHOD)  # type: ignore[no-any-return]
    core: Any = env.unwrapped
    # Asking for an attribute that is missing would end an AsyncVectorEnv's workers.
    if (
        isinstance(core, SyncVectorEnv | AsyncVectorEnv | ShardedVectorEnv)
        and not getattr(core, "packs", False)
        and all(core.call("has_wrapper_attr", MASK_METHOD))
    ):
        return lambda: list(core.call(MASK_METHOD))
    return None


def _row(info: Mapping[str, Any], key: str, index: int) -> Any:
    """Return one sub-env's value in a vector env's info, or ``None`` if it gave none."""
    column = info[key]
    if f"_{key}" in info and not info[f"_{key}"][index]:
        return None
    if not isinstance(column, Mapping):
        return column[index]
    return {one: _row(column, one, index) for one in column if not _marks_rows(column, one)}


def _marks_rows(info: Mapping[str, Any], key: Any) -> bool:
    return str(key).startswith("_") and key[1:] in info


def _stats(
    info: Mapping[str, Any], ended: NDArray[np.intp], prefix: str = ""
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Yield the numeric columns of a vector env's info. ``_key`` marks the rows with a ``key``."""
    for key, column in info.items():
        if _marks_rows(info, key):
            continue
        if isinstance(column, Mapping):
            found = _stats(column, ended, f"{prefix}{key}/")
        elif isinstance(column, np.ndarray) and column.ndim == 1 and is_numeric(column):
            found = iter([(f"{prefix}{key}", column[ended].astype(np.float64))])
        else:
            continue
        present = info[f"_{key}"][ended] if f"_{key}" in info else True
        yield from ((name, np.where(present, values, np.nan)) for name, values in found)
