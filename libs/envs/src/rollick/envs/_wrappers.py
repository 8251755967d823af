"""What a Gymnasium env's wrappers tell about it, and the wrappers that adapters add."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import Env, ObservationWrapper, Wrapper
from gymnasium.spaces import Box, Space
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import FrameStackObservation

from rollick.envs._errors import UsageError
from rollick.envs._interface import SOLE_BEHAVIOR, BatchEnv, Behavior
from rollick.envs._parameters import Dials, Parameter
from rollick.envs._translator import Translator, numbers_in
from rollick.envs.spaces import MASK_KEY, Stacked
from rollick.envs.spaces._kinds import map_leaves

MASK_METHOD = "action_masks"

# Around a frame stack, these leave observations that no longer move on by one frame a step.
_SKIPPERS = {"MaxAndSkipObservation", "RepeatAction", "MaxAndSkipEnv"}


def name_of(env: Any) -> str:
    """Return what messages call a plain or vector Gymnasium env."""
    return str(getattr(env.spec, "id", type(env.unwrapped).__name__))


def describe(adapter: BatchEnv, env: Any, translator: Translator) -> None:
    """Fill in an adapter's attributes from a plain or vector Gymnasium env."""
    adapter.name = name_of(env)
    spaces = translator.observed.space, translator.actions.space
    adapter.behaviors = {SOLE_BEHAVIOR: Behavior(*spaces)}
    adapter.reward_threshold = getattr(env.spec, "reward_threshold", None)
    limits = (vars(layer).get("_max_episode_steps") for layer in layers(env))
    adapter.max_episode_steps = min(filter(None, limits), default=None) or getattr(
        env.spec, "max_episode_steps", None
    )
    adapter.render_fps = env.metadata.get("render_fps") or adapter.render_fps
    adapter.reward_clip = env.metadata.get("reward_clip")


def translator_of(env: Env[Any, Any], max_entities: int) -> Translator:
    """Return the translator for copies of a plain env."""
    return Translator(name_of(env), observation_space_of(env), env.action_space, max_entities)


def observation_space_of(env: Env[Any, Any]) -> Space[Any]:
    """Return an env's observation space, as :class:`Stacked` if it is a stack of frames."""
    for layer in layers(env):
        if isinstance(layer, FrameStackObservation):
            if layer.observation_space is env.observation_space:
                return map_leaves(_as_stacked, env.observation_space)
            break
        if isinstance(layer, ObservationWrapper) or type(layer).__name__ in _SKIPPERS:
            break
    return env.observation_space


def layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env itself."""
    while isinstance(env, Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def cannot_draw(adapter: BatchEnv) -> UsageError:
    """Return the error for an env that was not built to give pictures."""
    return UsageError(f"{adapter.name} gives no pictures: it needs render_mode='rgb_array'.")


def with_masks_in_info(env: Env[Any, Any]) -> Env[Any, Any]:
    """Return an env whose infos hold what its ``action_masks`` method gives, if it has one."""
    has_method = env.has_wrapper_attr(MASK_METHOD) and callable(env.get_wrapper_attr(MASK_METHOD))
    return _MasksInInfo(env) if has_method else env


class _MasksInInfo(Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env[Any, Any]) -> None:
        super().__init__(env)
        self._masks = env.get_wrapper_attr(MASK_METHOD)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return obs, {**(info or {}), MASK_KEY: self._masks()}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # Other libraries never ask in a terminal state, so the method may well fail there.
        if not terminated:
            info = {**(info or {}), MASK_KEY: self._masks()}
        return obs, reward, terminated, truncated, info


class Lean(Wrapper[Any, Any, Any, Any]):
    """Keeps of an info only the mask and an episode's last numbers, so little crosses processes."""

    def __init__(self, env: Env[Any, Any], translator: Translator) -> None:
        super().__init__(with_masks_in_info(env))
        self._translator, self.observation_space = translator, translator.observed.space
        self._dials = Dials(env)

    def set_dials(self, parameters: Mapping[str, Parameter]) -> None:
        """Take on parameters for the episodes to come."""
        self._dials.set(parameters)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Reset, and trim the info."""
        self._dials.turn(kwargs.get("seed"))
        obs, info = self.env.reset(**kwargs)
        return obs, self._mask(obs, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step, and trim the info."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        kept = self._mask(obs, info)
        if (terminated or truncated) and info:
            kept = {name: float(one) for name, one in numbers_in(info)} | kept
        return obs, reward, terminated, truncated, kept

    def _mask(self, obs: Any, info: Any) -> dict[str, Any]:
        if not (self._translator.mask_is_observed or (info and MASK_KEY in info)):
            return {}
        masks = self._translator.masks([obs], [info])
        return {} if masks is None else {MASK_KEY: masks[0]}


def _as_stacked(leaf: Any) -> Space[Any]:
    return Stacked(leaf.low, leaf.high, leaf.shape, leaf.dtype) if type(leaf) is Box else leaf
