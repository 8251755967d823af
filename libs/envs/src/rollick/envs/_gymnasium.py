"""Plain Gymnasium envs, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from numpy.typing import NDArray

from rollick.envs._errors import EnvError
from rollick.envs._imports import explain_missing_packages
from rollick.envs._interface import SOLE_BEHAVIOR, BatchEnv, Decisions, Endings, Steps
from rollick.envs._parameters import Dials, Parameter
from rollick.envs._translator import episode_stats, stack_rewards
from rollick.envs._wrappers import cannot_draw, describe, translator_of, with_masks_in_info
from rollick.envs.spaces._kinds import MAX_ENTITIES


class GymnasiumAdapter(BatchEnv):
    """Copies of a Gymnasium env as one behaviour, in which agent ``i`` plays copy ``i``.

    Args:
        envs: Distinct env objects with the same spaces. Closing the adapter closes them.
        max_entities: The longest list that a Sequence space may hold.
    """

    def __init__(self, envs: Sequence[Env[Any, Any]], max_entities: int = MAX_ENTITIES) -> None:
        self._translator = translator_of(envs[0], max_entities)
        describe(self, envs[0], self._translator)
        self.num_envs = len(envs)
        self._envs = [with_masks_in_info(env) for env in envs]
        self._agents, self._dials = np.arange(len(envs)), list[Dials]()

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every copy anew, copy ``i`` with ``seed + i``."""
        obs, masks = self._restart(range(self.num_envs), seed)
        return {SOLE_BEHAVIOR: Steps(Decisions(self._agents, obs, np.zeros(self.num_envs), masks))}

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Step every copy, and restart at once those that end."""
        translator = self._translator
        pairs = zip(self._envs, translator.actions.unpack(actions[SOLE_BEHAVIOR]), strict=True)
        results = [env.step(action) for env, action in pairs]
        try:
            observed, earned, terminated, truncated, infos = zip(*results, strict=True)
            any_ended = any(terminated) | any(truncated)
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name}'s step must return "
                "(observation, reward, terminated, truncated, info), with single flags."
            ) from None
        obs, rewards = translator.observations(observed), stack_rewards(self.name, earned)
        masks, endings = translator.masks(observed, infos), None
        if any_ended:
            ended = [i for i in range(self.num_envs) if terminated[i] or truncated[i]]
            agents = np.array(ended)
            cut_short = np.array([not terminated[i] for i in ended])
            stats = episode_stats([infos[i] for i in ended])
            endings = Endings(agents, obs[agents], rewards[agents], cut_short, stats)
            if masks is not None:
                endings.masks = translator.final(masks[agents])
            obs[agents], first_masks = self._restart(ended)
            masks = translator.replaced(masks, self.num_envs, agents, first_masks)
            rewards[agents] = 0
        return {SOLE_BEHAVIOR: Steps(Decisions(self._agents, obs, rewards, masks), endings)}

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set attributes of each copy, or call its ``set_parameters``, before each episode."""
        self._dials = self._dials or [Dials(env) for env in self._envs]
        for dials in self._dials:
            dials.set(parameters)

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

    def _restart(
        self, copies: Sequence[int], seed: int | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        for i in copies if self._dials else ():
            self._dials[i].turn(None if seed is None else seed + i)
        results = [self._envs[i].reset(seed=None if seed is None else seed + i) for i in copies]
        if not all(isinstance(result, tuple) and len(result) == 2 for result in results):
            raise EnvError(f"{self.name}'s reset must return (observation, info).")
        observed, infos = zip(*results, strict=True)
        return self._translator.observations(observed), self._translator.masks(observed, infos)
