"""A scene with one agent, as a Gymnasium env."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from rollick.envs.unity._errors import UnityEnvironmentException, UnityGymException
from rollick.envs.unity._steps import BaseEnv, DecisionSteps, TerminalSteps
from rollick.envs.unity._views import ActionView, ObservationView


class UnityToGymWrapper(gymnasium.Env[Any, Any]):
    """A scene with one behaviour and one agent, as a Gymnasium env.

    ``info["step"]`` holds the low-level steps. With discrete actions, ``info["action_mask"]`` is
    true where one is allowed. A seed given to :meth:`reset` does not reach Unity.

    Args:
        unity_env: The environment, which closing this closes.
        uint8_visual: Whether images run from 0 to 255. They are channels first.
        flatten_branched: Whether several branches become one Discrete.
        allow_multiple_obs: Whether the observation is a tuple: each image, then the vectors
            joined, then any other sensors. Otherwise it is the first of those.
        action_space_seed: Seeds the action space's samples.
        render_mode: Accepted for Gymnasium's sake. A scene with a camera sensor always renders.
    """

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
        *,
        render_mode: str | None = None,
    ) -> None:
        self._env, self._is_over = unity_env, False
        self._steps: DecisionSteps | TerminalSteps = self._restart()
        (self.name,) = unity_env.behavior_specs
        sensors, actions = unity_env.behavior_specs[self.name]
        self._observations = ObservationView(sensors, uint8_visual, allow_multiple_obs)
        self._actions = ActionView(actions, flatten_branched)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        self.action_space.seed(action_space_seed)
        self.render_mode = None if self.render() is None else "rgb_array"
        self.metadata = {"render_modes": ["rgb_array"] * bool(self.render_mode), "render_fps": 10}
        options = uint8_visual, flatten_branched, allow_multiple_obs
        another: Any = partial(_another, getattr(unity_env, "_another", None), *options)
        another.metadata = self.metadata
        self.spec = EnvSpec("Unity", another, nondeterministic=True, disable_env_checker=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the scene."""
        super().reset(seed=seed)
        self._steps, self._is_over = self._restart(), False
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Run until the agent's next decision, or the end of its episode."""
        if self._is_over:
            raise UnityGymException("The episode has ended. Call reset before stepping again.")
        self._env.set_actions(self.name, self._actions.to_unity(action, 1))
        self._steps = steps = self._follow(int(self._steps.agent_id[0]))
        self._is_over = isinstance(steps, TerminalSteps)
        truncated = isinstance(steps, TerminalSteps) and bool(steps.interrupted[0])
        obs, info = self._observe()
        return obs, float(self._steps.reward[0]), self._is_over and not truncated, truncated, info

    def action_masks(self) -> NDArray[np.bool_] | None:
        """Return the choices that are allowed now, as sb3-contrib's MaskablePPO asks for them."""
        masks = (
            self._actions.allowed(self._steps) if isinstance(self._steps, DecisionSteps) else None
        )
        return None if masks is None else masks[0]

    def render(self) -> Any:
        """Return the agent's first image as RGB, or ``None`` if it has none."""
        return self._observations.picture(self._steps.obs)

    def close(self) -> None:
        """Close the Unity environment, unless it is closed."""
        close_quietly(self._env)

    def _restart(self) -> DecisionSteps:
        self._env.reset()
        while not (decisions := self._get_steps()[0]):
            self._env.step()
        return decisions

    def _follow(self, agent: int) -> DecisionSteps | TerminalSteps:
        """Run to this agent's next record, past the ending of any agent that it has replaced."""
        while True:
            self._env.step()
            decisions, endings = self._get_steps()
            if agent in endings:
                return endings
            if agent in decisions:
                return decisions
            if decisions:
                raise UnityGymException(
                    "A Gymnasium env has one agent, but this scene has several that take turns. "
                    "Use UnityAECEnv."
                )

    def _get_steps(self) -> tuple[DecisionSteps, TerminalSteps]:
        names = list(self._env.behavior_specs)
        if len(names) != 1:
            raise UnityGymException(
                f"A Gymnasium env has one behaviour, but this scene has {names}. "
                "Use UnityParallelEnv or UnityAECEnv."
            )
        steps = self._env.get_steps(names[0])
        if (agents := max(len(steps[0]), len(steps[1]))) > 1:
            raise UnityGymException(
                f"A Gymnasium env has one agent, but this scene has {agents}. Use UnityVectorEnv."
            )
        return steps

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        info: dict[str, Any] = {"step": self._steps}
        if (mask := self.action_masks()) is not None:
            info["action_mask"] = mask
        return self._observations.row(self._observations.batch(self._steps.obs), 0), info


def close_quietly(env: BaseEnv) -> None:
    """Close an environment that may be closed already."""
    with suppress(UnityEnvironmentException):
        env.close()


def _another(
    launch: Callable[[], BaseEnv] | None, *options: Any, **named: Any
) -> UnityToGymWrapper:
    if launch is None:
        raise UnityGymException("Only a build can be started a second time, and this is not one.")
    return UnityToGymWrapper(launch(), *options, **named)
