"""A scene's agents through one PettingZoo episode, in which no agent comes back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rollick.envs.unity._errors import UnityGymException
from rollick.envs.unity._spaces import sensor_space
from rollick.envs.unity._specs import BehaviorSpec
from rollick.envs.unity._steps import BaseEnv, DecisionStep, TerminalStep
from rollick.envs.unity._views import ActionView


class Form:
    """One behaviour's spaces."""

    def __init__(self, spec: BehaviorSpec, seed: int | None) -> None:
        self.actions, self._branches = (
            ActionView(spec.action_spec),
            spec.action_spec.discrete_branches,
        )
        self.actions.space.seed(seed)
        sensors = [sensor_space(one) for one in spec.observation_specs]
        # PettingZoo's checker takes no Tuple, and these keys index as a list's do.
        space: Space[Any] = sensors[0] if len(sensors) == 1 else Dict(dict(enumerate(sensors)))  # type: ignore[arg-type]
        self._shows_mask = isinstance(self.actions.space, Discrete | MultiDiscrete)
        if self._shows_mask:
            masks = [MultiBinary(size) for size in self._branches]
            space = Dict(
                observation=space, action_mask=masks[0] if len(masks) == 1 else Tuple(masks)
            )
        self.observation_space = space

    def observe(self, step: DecisionStep | TerminalStep, info: dict[str, Any]) -> Any:
        """Return an observation. A hybrid action's mask goes in ``info`` instead."""
        obs = step.obs[0] if len(step.obs) == 1 else dict(enumerate(step.obs))
        if not self._branches:
            return obs
        forbidden = getattr(step, "action_mask", None) or [
            np.zeros(n, bool) for n in self._branches
        ]
        masks = tuple((~one).view(np.int8) for one in forbidden)
        mask = masks[0] if len(masks) == 1 else masks
        if self._shows_mask:
            return {"observation": obs, "action_mask": mask}
        info["action_mask"] = None, mask
        return obs


@dataclass(slots=True)
class Agent:
    """The latest that is known of an agent, and what it earned in the last advance."""

    behavior: str
    id: int
    obs: Any = None
    info: Any = None
    reward: float = 0.0
    is_waiting: bool = False
    terminated: bool = False
    truncated: bool = False


class Episode:
    """Runs from a reset until every agent has ended once. Meanwhile, those that have are idle.

    Attributes:
        agents: Every agent of this episode, by name.
        live: Those that have not ended.
    """

    def __init__(self, env: BaseEnv, seed: int | None) -> None:
        self.env, self._seed = env, seed
        self._forms: dict[str, Form] = {}
        self.agents: dict[str, Agent] = {}
        self.live: dict[str, Agent] = {}

    def form(self, name: str) -> Form:
        """Return the spaces of the agent so named."""
        behavior = name.rpartition("?agent_id=")[0]
        if behavior not in self._forms:
            self._forms[behavior] = Form(self.env.behavior_specs[behavior], self._seed)
        return self._forms[behavior]

    def reset(self) -> None:
        """Reset the scene, and run until an agent must act."""
        self.env.reset()
        self.agents, self.live = {}, {}
        while not self._read_decisions():
            self.env.step()

    def act(self, name: str, action: Any) -> None:
        """Set an agent's action, if it is waiting for one."""
        if name not in self.agents:
            raise UnityGymException(
                f"There is no agent {name!r}. The agents are {list(self.live)}."
            )
        if (agent := self.agents[name]).is_waiting:
            chosen = self.form(name).actions.to_unity(action, 1)
            self.env.set_action_for_agent(agent.behavior, agent.id, chosen)
            agent.is_waiting = False

    def advance(self) -> dict[str, Agent]:
        """Run until an agent must act or all have ended. Return those that were live meanwhile."""
        if not self.live:
            raise UnityGymException("The episode has ended. Call reset before stepping again.")
        involved = dict(self.live)
        for agent in involved.values():
            agent.reward, agent.is_waiting = 0.0, False
            agent.info = agent.info | {"must_act": False, "group_reward": 0.0}
        while True:
            self.env.step()
            self._read_endings()
            # Once all have ended, whoever asks belongs to the scene's next episode.
            if not self.live or self._read_decisions():
                return involved | self.live

    def _read_endings(self) -> None:
        for behavior in self.env.behavior_specs:
            for step in self.env.get_steps(behavior)[1].values():
                if agent := self.live.pop(name := _name(behavior, step.agent_id), None):
                    self._note(name, agent, step)
                    agent.truncated = agent.info["interrupted"] = bool(step.interrupted)
                    agent.terminated = not agent.truncated

    def _read_decisions(self) -> bool:
        found = False
        for behavior in self.env.behavior_specs:
            for step in self.env.get_steps(behavior)[0].values():
                if is_new := (name := _name(behavior, step.agent_id)) not in self.agents:
                    self.agents[name] = self.live[name] = Agent(behavior, step.agent_id)
                if agent := self.live.get(name):
                    self._note(name, agent, step)
                    agent.reward *= not is_new
                    found = agent.is_waiting = agent.info["must_act"] = True
        return found

    def _note(self, name: str, agent: Agent, step: DecisionStep | TerminalStep) -> None:
        agent.reward = float(step.reward)
        agent.info = {
            "behavior_name": agent.behavior,
            "group_id": int(step.group_id),
            "group_reward": float(step.group_reward),
            "must_act": False,
        }
        agent.obs = self.form(name).observe(step, agent.info)


def _name(behavior: str, agent_id: int) -> str:
    return f"{behavior}?agent_id={agent_id}"
