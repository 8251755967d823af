"""Plain Gymnasium envs, stepped one after another in this process."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.spaces import Space
from gymnasium.vector import VectorWrapper
from numpy.typing import NDArray

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._imports import explain_missing_packages
from rollick.envs._interface import SOLE_BEHAVIOR, BatchEnv, Behavior, Decisions, Endings, Steps
from rollick.envs._validation import stack, stack_rewards


class GymnasiumAdapter(BatchEnv):
    """Copies of a Gymnasium env as one behaviour, in which agent ``i`` plays copy ``i``.

    Args:
        envs: Distinct env objects with the same spaces. Closing the adapter closes them.
    """

    def __init__(self, envs: Sequence[Env[Any, Any]]) -> None:
        first = envs[0]
        describe(self, first, first.observation_space, first.action_space)
        self.num_envs = len(envs)
        self._envs = list(envs)
        self._agents = np.arange(len(envs))
        self._obs_form: Any = first.observation_space.shape, first.observation_space.dtype

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every copy anew, copy ``i`` with ``seed + i``."""
        obs = self._restart(range(self.num_envs), seed)
        return {SOLE_BEHAVIOR: Steps(Decisions(self._agents, obs, np.zeros(self.num_envs)))}

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Step every copy, and restart at once those that end."""
        pairs = zip(self._envs, actions[SOLE_BEHAVIOR], strict=True)
        results = [env.step(action) for env, action in pairs]
        try:
            observed, earned, terminated, truncated, infos = zip(*results, strict=True)
            any_ended = any(terminated) | any(truncated)
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name}'s step must return "
                "(observation, reward, terminated, truncated, info), with single flags."
            ) from None
        obs = stack(self, "observation", observed, *self._obs_form)
        rewards = stack_rewards(self, earned)
        endings = None
        if any_ended:
            ended = [i for i in range(self.num_envs) if terminated[i] or truncated[i]]
            agents = np.array(ended)
            cut_short = np.array([not terminated[i] for i in ended])
            stats = _episode_stats([infos[i] or {} for i in ended])
            endings = Endings(agents, obs[agents], rewards[agents], cut_short, stats)
            obs[agents] = self._restart(ended)
            rewards[agents] = 0
        return {SOLE_BEHAVIOR: Steps(Decisions(self._agents, obs, rewards), endings)}

    def render(self) -> NDArray[np.uint8]:
        """Return the first copy's picture."""
        if self._envs[0].render_mode != "rgb_array":
            raise cannot_draw(self)
        with explain_missing_packages():
            return np.asarray(self._envs[0].render())

    def close(self) -> None:
        """Close every copy."""
        for env in self._envs:
            env.close()

    def _restart(self, copies: Sequence[int], seed: int | None = None) -> NDArray[Any]:
        results = [self._envs[i].reset(seed=None if seed is None else seed + i) for i in copies]
        if not all(isinstance(result, tuple) and len(result) == 2 for result in results):
            raise EnvError(f"{self.name}'s reset must return (observation, info).")
        return stack(self, "observation", [obs for obs, _ in results], *self._obs_form)


class StatsOnly(Wrapper[Any, Any, Any, Any]):
    """Keeps only the numbers in an episode's last info, so that little crosses processes."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Reset, and drop the info."""
        return self.env.reset(**kwargs)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step, and drop the info unless the episode ends."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        numbers = _numbers(info or {}) if terminated or truncated else ()
        return obs, reward, terminated, truncated, {name: float(one) for name, one in numbers}


def name_of(env: Any) -> str:
    """Return what messages call a plain or vector Gymnasium env."""
    return str(getattr(env.spec, "id", type(env.unwrapped).__name__))


def describe(adapter: BatchEnv, env: Any, observes: Space[Any], acts: Space[Any]) -> None:
    """Fill in an adapter's attributes from a plain or vector Gymnasium env."""
    adapter.name = name_of(env)
    adapter.behaviors = {SOLE_BEHAVIOR: Behavior(observes, acts)}
    adapter.reward_threshold = getattr(env.spec, "reward_threshold", None)
    limits = (vars(layer).get("_max_episode_steps") for layer in layers(env))
    adapter.max_episode_steps = min(filter(None, limits), default=None) or getattr(
        env.spec, "max_episode_steps", None
    )
    adapter.render_fps = env.metadata.get("render_fps") or adapter.render_fps


def layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env itself."""
    while isinstance(env, Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def cannot_draw(adapter: BatchEnv) -> UsageError:
    """Return the error for an env that was not built to give pictures."""
    return UsageError(f"{adapter.name} gives no pictures: it needs render_mode='rgb_array'.")


def _episode_stats(infos: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[np.float64]]:
    stats: dict[str, NDArray[np.float64]] = {}
    for row, info in enumerate(infos):
        for name, value in _numbers(info):
            stats.setdefault(name, np.full(len(infos), np.nan))[row] = value
    return stats


def _numbers(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, int | float):
            yield f"{prefix}{key}", value
        elif isinstance(value, np.generic | np.ndarray) and is_numeric(value) and value.size == 1:
            yield f"{prefix}{key}", value.item()


def is_numeric(array: NDArray[Any] | np.generic) -> bool:
    """Tell whether an array holds flags or real numbers."""
    return array.dtype.kind in "biuf"
