"""Copies of a PettingZoo env, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs._imports import explain_missing_packages
from rollick.envs._interface import BatchEnv, Decisions, Endings, Steps
from rollick.envs._parameters import Parameter
from rollick.envs._pettingzoo.cast import Cast
from rollick.envs._pettingzoo.games import Agent, Events, Game, ParallelGame, TurnGame
from rollick.envs._translator import blame, episode_stats, stack_rewards
from rollick.envs._wrappers import cannot_draw
from rollick.envs.spaces._columns import MisfitError
from rollick.envs.spaces._kinds import MAX_ENTITIES


class PettingZooAdapter(BatchEnv):
    """Copies of a parallel or turn-based PettingZoo env. Each copy's agents form a group.

    Agents share a behaviour if their spaces are equal and their names differ only in a final
    number. A step reports only the behaviours in which something has happened. When a game is
    over, all its agents end in that step, which also holds the next game's first decisions.

    Args:
        envs: Distinct env objects of one game. Closing the adapter closes them.
        max_entities: The longest list that a Sequence space may hold.
    """

    def __init__(self, envs: Sequence[Any], max_entities: int = MAX_ENTITIES) -> None:
        self._set_up(envs, Cast(envs[0], max_entities), 0, len(envs))

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every copy anew, copy ``i`` with ``seed + i``."""
        for events in self._events.values():
            events.due, events.ended = [], []
        for index, game in enumerate(self._games, self._first):
            game.reset(None if seed is None else seed + index)
        return self._report()

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Play the actions, and then each copy on to its next decisions."""
        self._play(actions)
        return self._report()

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set attributes of each copy, or call its ``set_parameters``, before each game."""
        for game in self._games:
            game.dials.set(parameters)

    def render(self) -> NDArray[np.uint8]:
        """Return the first copy's picture."""
        env = self._games[0].env
        if getattr(env, "render_mode", None) != "rgb_array":
            raise cannot_draw(self)
        with explain_missing_packages():
            return np.asarray(env.render())

    def close(self) -> None:
        """Close every copy."""
        for game in self._games:
            game.env.close()

    @property
    def _reports_states(self) -> bool:
        return self.gives_world_states and self._state_layout is not None

    def _set_up(self, envs: Sequence[Any], cast: Cast, first: int, count: int) -> None:
        """Take ``envs`` as the copies from ``first`` on, of ``count`` in all."""
        env = envs[0]
        self.name, self.behaviors, self.num_envs = cast.name, cast.behaviors, count
        self.render_fps = (getattr(env, "metadata", None) or {}).get(
            "render_fps"
        ) or self.render_fps
        self._first, self._translators = first, cast.translators
        self._state_layout = next(iter(cast.behaviors.values())).state_layout
        self._events = {name: Events() for name in cast.behaviors}
        self._asked: dict[str, Sequence[Agent]] = {}
        kind = TurnGame if hasattr(env, "agent_iter") else ParallelGame
        self._games: list[Game] = [
            kind(one, cast, self._events, index, count) for index, one in enumerate(envs, first)
        ]

    def _play(self, actions: Mapping[str, NDArray[Any]]) -> None:
        for name, agents in self._asked.items():
            members = self._translators[name].actions.unpack(actions[name])
            for agent, action in zip(agents, members, strict=True):
                agent.game.actions[agent.name] = action
        keeps_state = self._reports_states
        for game in self._games:
            game.keeps_state = keeps_state
            game.step()

    def _report(self) -> dict[str, Steps]:
        self._asked, steps = {}, {}
        if self._reports_states:
            for game in self._games:
                game.state = game.env.state()
        for name, events in self._events.items():
            due, ended = events.due, events.ended
            if not (due or ended):
                continue
            events.due, events.ended, step = [], [], Steps()
            if ended:
                agents, observed, earned, infos, cut_short = (ended[i::5] for i in range(5))
                ids, obs, rewards, masks, groups = self._pack(name, agents, observed, earned, infos)
                stats, final = episode_stats(infos), self._translators[name].final(masks)
                truncated = np.array(cut_short, np.bool_)
                step.endings = Endings(ids, obs, rewards, truncated, stats, groups, masks=final)
                step.endings.world_states = self._world_states(groups, "final_state")
            if due:
                self._asked[name], observed, earned, infos = (
                    due[::4],
                    due[1::4],
                    due[2::4],
                    due[3::4],
                )
                rows = self._pack(name, self._asked[name], observed, earned, infos)
                step.decisions = Decisions(*rows, world_states=self._world_states(rows[4], "state"))
            steps[name] = step
        return steps

    def _pack(
        self, name: str, agents: Sequence[Agent], observed: Any, earned: Any, infos: Any
    ) -> tuple[Any, Any, Any, Any, Any]:
        """Return the agents' ids, observations, rewards, masks and groups."""
        translator, seats = self._translators[name], len(self.behaviors[name].agent_names)
        ids = np.array([agent.id for agent in agents], np.int64)
        obs, rewards = translator.observations(observed), stack_rewards(self.name, earned)
        groups = ids // seats if seats else ids % self.num_envs
        return ids, obs, rewards, translator.masks(observed, infos), groups

    def _world_states(self, groups: NDArray[np.int64], which: str) -> NDArray[Any] | None:
        """Return the ``state`` or ``final_state`` of each row's game."""
        if not self.gives_world_states or self._state_layout is None:
            return None
        copies, rows = np.unique(groups - self._first, return_inverse=True)
        states = [getattr(self._games[index], which) for index in copies.tolist()]
        try:
            return self._state_layout.pack(states).take(rows, axis=0)
        except MisfitError as error:
            raise blame(self.name, "state", error) from None
