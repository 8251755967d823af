"""Gymnasium vector envs, in each of their autoreset modes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._gymnasium import cannot_draw, describe, is_numeric
from rollick.envs._interface import SOLE_BEHAVIOR, BatchEnv, Decisions, Endings, Steps
from rollick.envs._validation import stack


class VectorAdapter(BatchEnv):
    """A Gymnasium vector env or an EnvPool, in which agent ``i`` plays sub-env ``i``.

    All three autoreset modes give the same transitions. A sub-env that spends a step on its reset,
    as in next-step mode, is left out of the decisions until it has a first observation.

    Args:
        env: The vector env. Closing the adapter closes it.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        describe(self, env, env.single_observation_space, env.single_action_space)
        self.num_envs = env.num_envs
        self._env = env
        self._mode = _autoreset_mode(env)
        self._is_envpool = hasattr(env.unwrapped, "is_async")
        if self._is_envpool:
            self._describe_envpool(env.unwrapped)
        self._everyone = np.arange(env.num_envs)
        self._acting = self._everyone
        # Sub-envs that are resetting ignore their action, but it must still be a valid one.
        self._actions: NDArray[Any] | None = None

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every sub-env anew. An EnvPool keeps the seed that it was built with."""
        obs, _ = self._env.reset(seed=None if self._is_envpool else seed)
        self._acting = self._everyone
        decisions = Decisions(self._everyone, np.asarray(obs), np.zeros(self.num_envs))
        return {SOLE_BEHAVIOR: Steps(decisions)}

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Step every sub-env."""
        obs, rewards, terminated, truncated, info = self._env.step(self._for_everyone(actions))
        obs, rewards = np.asarray(obs), np.asarray(rewards)
        done = np.logical_or(terminated, truncated)
        self._check_lengths(observation=obs, reward=rewards, terminated=done)
        self._acting = self._everyone
        if not np.count_nonzero(done):
            return {SOLE_BEHAVIOR: Steps(Decisions(self._everyone, obs, rewards))}

        ended = np.flatnonzero(done)
        if self._mode is AutoresetMode.SAME_STEP:
            final_obs, info = self._final_obs(info, ended, obs), info.get("final_info", {})
        else:
            final_obs = obs[ended]
        cut_short = np.logical_not(terminated)[ended]
        endings = Endings(ended, final_obs, rewards[ended], cut_short, dict(_stats(info, ended)))

        if self._mode is AutoresetMode.NEXT_STEP:
            acting = self._acting = np.flatnonzero(~done)
            decisions = Decisions(acting, obs.take(acting, axis=0), rewards[acting])
            return {SOLE_BEHAVIOR: Steps(decisions if len(acting) else None, endings)}
        rewards = np.where(done, 0.0, rewards)
        if self._mode is AutoresetMode.DISABLED:
            # Only the restarted rows are taken: wrappers may redo their work on the others.
            obs = obs.copy()
            obs[ended] = self._env.reset(options={"reset_mask": done})[0][ended]
        return {SOLE_BEHAVIOR: Steps(Decisions(self._everyone, obs, rewards), endings)}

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

    def _final_obs(
        self, info: Mapping[str, Any], ended: NDArray[np.intp], like: NDArray[Any]
    ) -> NDArray[Any]:
        if "final_obs" not in info:
            raise EnvError(f"{self.name} resets in the same step but gives no info['final_obs'].")
        rows = [info["final_obs"][i] for i in ended]
        return stack(self, "final observation", rows, like.shape[1:], like.dtype)

    def _describe_envpool(self, pool: Any) -> None:
        if pool.is_async:
            raise UsageError(f"{self.name} is asynchronous. Build it without batch_size.")
        self.max_episode_steps = pool.config.get("max_episode_steps")


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # Gymnasium's own vector envs write their mode into the metadata of the sub-env's *class*,
    # where a vector env built later overwrites it, so their attribute is the safer source.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _stats(
    info: Mapping[str, Any], ended: NDArray[np.intp], prefix: str = ""
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Yield the numeric columns of a vector env's info. ``_key`` marks the rows with a ``key``."""
    for key, column in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        if isinstance(column, Mapping):
            found = _stats(column, ended, f"{prefix}{key}/")
        elif isinstance(column, np.ndarray) and column.ndim == 1 and is_numeric(column):
            found = iter([(f"{prefix}{key}", column[ended].astype(np.float64))])
        else:
            continue
        present = info[f"_{key}"][ended] if f"_{key}" in info else True
        yield from ((name, np.where(present, values, np.nan)) for name, values in found)
