"""A Unity scene as a PettingZoo env.

Agents are named as in ``Striker?team=1?agent_id=4``. An episode lasts until every agent has ended
once. With discrete actions, an observation is a dict of ``observation`` and ``action_mask``, in
which 1 allows. Each info holds ``behavior_name``, ``group_id``, ``group_reward`` and ``must_act``.
"""

from typing import Any

from gymnasium.spaces import Space
from pettingzoo import AECEnv, ParallelEnv

from rollick.envs.unity._episode import Agent, Episode
from rollick.envs.unity._gymnasium import close_quietly
from rollick.envs.unity._side_channel import SideChannel
from rollick.envs.unity._steps import BaseEnv

__all__ = ["UnityAECEnv", "UnityParallelEnv"]


class _Scene:
    agents: list[str]

    def __init__(self, env: BaseEnv, seed: int | None = None) -> None:
        self._episode = Episode(env, seed)
        self.metadata, self.render_mode = {"name": "unity", "render_modes": []}, None
        self.reset()  # type: ignore[attr-defined]

    @property
    def possible_agents(self) -> list[str]:
        """The agents that this episode has had so far. Unity does not declare them."""
        return list(self._episode.agents)

    @property
    def side_channel(self) -> dict[str, SideChannel]:
        """The environment's side channels, by the names of their classes."""
        return {type(one).__name__: one for one in getattr(self._episode.env, "_channels", ())}

    @property
    def observation_spaces(self) -> dict[str, Space[Any]]:
        """The observation space of each of :attr:`possible_agents`."""
        return {name: self.observation_space(name) for name in self.possible_agents}

    @property
    def action_spaces(self) -> dict[str, Space[Any]]:
        """The action space of each of :attr:`possible_agents`."""
        return {name: self.action_space(name) for name in self.possible_agents}

    def observation_space(self, agent: str) -> Space[Any]:
        """Return what an agent observes. Several sensors are a Dict keyed 0, 1 and so on."""
        return self._episode.form(agent).observation_space

    def action_space(self, agent: str) -> Space[Any]:
        """Return what an agent may do."""
        return self._episode.form(agent).actions.space

    def render(self) -> None:
        """Do nothing: a player has a window of its own."""

    def close(self) -> None:
        """Close the Unity environment."""
        close_quietly(self._episode.env)


class UnityParallelEnv(_Scene, ParallelEnv):  # type: ignore[misc]
    """Every agent acts at each step. The action of one that was not asked is ignored.

    Args:
        env: The environment, which closing this closes.
        seed: Seeds the action spaces' samples.
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Reset the scene. A seed does not reach Unity."""
        self._episode.reset()
        self.agents = list(live := self._episode.live)
        return _each(live, "obs"), _each(live, "info")

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Run until an agent must act again, or all have ended. A missing action is zeros."""
        for name, action in actions.items():
            self._episode.act(name, action)
        involved = self._episode.advance()
        self.agents = list(self._episode.live)
        fields = "obs", "reward", "terminated", "truncated", "info"
        return tuple(_each(involved, field) for field in fields)


class UnityAECEnv(_Scene, AECEnv):  # type: ignore[misc]
    """Agents take turns as Unity asks for their decisions. It runs on once all have answered.

    Args:
        env: The environment, which closing this closes.
        seed: Seeds the action spaces' samples.
    """

    agent_selection: str
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    _turns: list[str]
    # Whether `rewards` holds anything, since clearing it at every turn would be quadratic.
    _is_paid: bool

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Reset the scene. A seed does not reach Unity."""
        self._episode.reset()
        self._cumulative_rewards: dict[str, float] = {}
        self._show(self._episode.live)

    def observe(self, agent: str) -> Any:
        """Return the latest that an agent saw."""
        return self._episode.agents[agent].obs

    def step(self, action: Any) -> None:
        """Act for the selected agent, with ``None`` if it has ended."""
        name = self.agent_selection
        if self.terminations[name] or self.truncations[name]:
            self._was_dead_step(action)
        else:
            self._episode.act(name, action)
            self._cumulative_rewards[name] = 0.0
            if self._is_paid:
                self._clear_rewards()
        self._is_paid = False
        if self._turns:
            self.agent_selection = self._turns.pop()
        elif self._episode.live:
            self._show(self._episode.advance())

    def _show(self, involved: dict[str, Agent]) -> None:
        self.agents, self.infos = list(involved), _each(involved, "info")
        self.rewards, self._is_paid = _each(involved, "reward"), True
        self.terminations = _each(involved, "terminated")
        self.truncations = _each(involved, "truncated")
        for name, reward in self.rewards.items():
            self._cumulative_rewards[name] = self._cumulative_rewards.get(name, 0.0) + reward
        ended = [name for name in involved if name not in self._episode.live]
        self._turns = [*ended, *(name for name, one in involved.items() if one.is_waiting)][::-1]
        self.agent_selection = self._turns.pop()


def _each(agents: dict[str, Agent], field: str) -> dict[str, Any]:
    return {name: getattr(agent, field) for name, agent in agents.items()}
