"""All the agents of a scene, as a Gymnasium vector env."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from rollick.envs.unity._errors import UnityGymException
from rollick.envs.unity._gymnasium import close_quietly
from rollick.envs.unity._specs import ActionTuple
from rollick.envs.unity._steps import BaseEnv
from rollick.envs.unity._views import ActionView, ObservationView


class UnityVectorEnv(VectorEnv[Any, Any, Any]):
    """A scene's agents as the copies of a vector env. They must all decide at the same ticks.

    An episode restarts in the step that ends it, with ``final_obs`` in the infos. An agent that is
    replaced hands its place on. The infos also hold ``group_reward`` and any ``action_mask``.

    Args:
        unity_env: The environment, which closing this closes.
        uint8_visual: Whether images run from 0 to 255.
        flatten_branched: Whether several branches become one Discrete.
        allow_multiple_obs: Whether observations are tuples, as in :class:`UnityToGymWrapper`.
        behavior_names: The behaviours to play, by default all. They must have one spec.
    """

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        *,
        behavior_names: Sequence[str] | None = None,
    ) -> None:
        self._env = unity_env
        unity_env.reset()
        self._names = list(behavior_names or unity_env.behavior_specs)
        self.num_envs = sum(len(unity_env.get_steps(name)[0]) for name in self._names)
        first, *others = (unity_env.behavior_specs[name] for name in self._names)
        if any(one != first for one in others):
            raise UnityGymException(
                f"The behaviours {self._names} differ in their specs. Choose with behavior_names."
            )
        self._observations = ObservationView(
            first.observation_specs, uint8_visual, allow_multiple_obs
        )
        self._actions = ActionView(first.action_spec, flatten_branched)
        self.single_observation_space = self._observations.space
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        # Each agent's place by its id, and the places of each behaviour's rows.
        self._places: dict[int, int] = {}
        self._rows: dict[str, list[int]] = {}
        self._collect()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the scene. A seed does not reach Unity."""
        super().reset(seed=seed)
        self._env.reset()
        self._places = {}
        obs, *_, infos = self._collect()
        return obs, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Run until the agents' next decisions."""
        chosen = self._actions.to_unity(actions, self.num_envs)
        for name, rows in self._rows.items():
            self._env.set_actions(name, ActionTuple(chosen.continuous[rows], chosen.discrete[rows]))
        self._env.step()
        return self._collect()

    def close_extras(self, **kwargs: Any) -> None:
        """Close the Unity environment."""
        close_quietly(self._env)

    def _collect(self) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        count, view = self.num_envs, self._observations
        rewards, group_rewards = np.zeros((2, count))
        ended, truncated = np.zeros((2, count), bool)
        final: NDArray[Any] = np.full(count, None)
        left: dict[int, int] = {}
        while True:
            steps = [self._env.get_steps(name) for name in self._names]
            for endings in (one for _, one in steps if one):
                batch = view.batch(endings.obs)
                for row, agent in enumerate(endings.agent_id.tolist()):
                    if (place := self._places.pop(agent, None)) is not None:
                        left[agent], ended[place], final[place] = place, True, view.row(batch, row)
                        rewards[place], truncated[place] = (
                            endings.reward[row],
                            endings.interrupted[row],
                        )
                        group_rewards[place] = endings.group_reward[row]
            if deciding := {n: one for n, (one, _) in zip(self._names, steps, strict=True) if one}:
                break
            self._env.step()
        self._seat([agent for one in deciding.values() for agent in one], left)
        self._rows = {
            name: [self._places[agent] for agent in one] for name, one in deciding.items()
        }
        order = np.argsort([place for rows in self._rows.values() for place in rows])

        def column(parts: Any) -> NDArray[Any]:
            return np.concatenate(list(parts))[order]

        decisions = deciding.values()
        obs = view.batch(
            [column(parts) for parts in zip(*(one.obs for one in decisions), strict=True)]
        )
        rewards = np.where(ended, rewards, column(one.reward for one in decisions))
        earned = np.where(ended, group_rewards, column(one.group_reward for one in decisions))
        infos = {"group_reward": earned}
        if (masks := [self._actions.allowed(one) for one in decisions])[0] is not None:
            infos["action_mask"] = column(masks)
        infos |= {f"_{key}": np.ones(count, bool) for key in infos}
        if ended.any():
            infos |= {"final_obs": final, "_final_obs": ended, "_final_info": ended.copy()}
            infos["final_info"] = {}  # type: ignore[assignment]
        return obs, rewards, ended & ~truncated, truncated, infos

    def _seat(self, agents: list[int], left: dict[int, int]) -> None:
        """Give each agent the place that it had, or else one that is free."""
        self._places |= {agent: left[agent] for agent in agents if agent in left}
        if len(agents) != self.num_envs or not self._places.keys() <= set(agents):
            raise UnityGymException(
                f"A vector env needs its {self.num_envs} agents to decide together, but "
                f"{len(agents)} are deciding now. Use UnityAECEnv or UnityBatchEnv for this scene."
            )
        free = sorted(set(range(self.num_envs)).difference(self._places.values()))
        self._places.update(
            zip([one for one in agents if one not in self._places], free, strict=True)
        )
