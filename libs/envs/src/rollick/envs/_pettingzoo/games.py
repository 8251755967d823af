"""One copy of a PettingZoo env, played on until its next decisions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick.envs._errors import EnvError
from rollick.envs._parameters import Dials
from rollick.envs._pettingzoo.cast import Cast

_MOST_EMPTY_GAMES = 100

# PettingZoo's wrappers that keep no agents, rewards or flags of their own.
_FORWARDERS = {
    "pettingzoo.utils.wrappers.assert_out_of_bounds",
    "pettingzoo.utils.wrappers.clip_out_of_bounds",
    "pettingzoo.utils.wrappers.order_enforcing",
    "pettingzoo.utils.wrappers.terminate_illegal",
}


@dataclass(slots=True)
class Events:
    """What this step has done to one behaviour's agents, in every game.

    The lists are flat: a tuple for each of thousands of agents would keep the garbage collector
    busy, and make each decision dearer as there are more.

    Attributes:
        due: The agent, observation, reward and info of one decision after another.
        ended: The same for each ending, and whether it was a truncation.
    """

    due: list[Any] = field(default_factory=list)
    ended: list[Any] = field(default_factory=list)


@dataclass(slots=True)
class Agent:
    """One agent of one game, and what it last observed."""

    name: Any
    id: int
    behavior: str
    game: "Game"
    events: Events
    obs: Any = None


class Game(ABC):
    """Keeps one env's accounts, and reports to the ``events`` of each behaviour.

    Attributes:
        actions: The action of each agent that is due, filled in by the adapter.
        dials: Gives it its parameters.
        keeps_state: Whether to note :attr:`final_state`.
        state: The global state at the latest decisions, filled in by the adapter.
        final_state: The global state when agents last ended.
    """

    def __init__(
        self, env: Any, cast: Cast, events: Mapping[str, Events], index: int, count: int
    ) -> None:
        self.env, self._cast, self._events = env, cast, events
        self._index, self._count, self.dials = index, count, Dials(env)
        self.actions: dict[Any, Any] = {}
        self.keeps_state = self._state_is_fresh = False
        self.state: Any = None
        self.final_state: Any = None
        self._live: dict[Any, Agent] = {}
        # Rewards that could not be reported yet: from before a first action, or while waiting.
        self._owed: dict[Any, Any] = {}
        self._free: dict[str, list[int]] = {}
        self._taken: dict[str, int] = {}
        self._seated: dict[Any, Agent] = {}

    def reset(self, seed: int | None = None) -> None:
        """Start a game, passing over any that are finished before anyone can act."""
        for _ in range(_MOST_EMPTY_GAMES):
            self.actions, self._live, self._owed, self._free, self._taken = {}, {}, {}, {}, {}
            self.dials.turn(seed)
            if self._begin(seed):
                return
            seed = None
        raise EnvError(f"{self._cast.name} has no agent that can act after a reset.")

    def step(self) -> None:
        """Play :attr:`actions`, and start a new game if this one ends."""
        actions, self.actions, self._state_is_fresh = self.actions, {}, False
        if not self._play(actions):
            self._end_missing(())
            self.reset()

    @abstractmethod
    def _begin(self, seed: int | None) -> bool:
        """Reset the env, report its first decisions, and tell whether the game is on."""

    @abstractmethod
    def _play(self, actions: dict[Any, Any]) -> bool:
        """Step the env, report what follows, and tell whether the game is still on."""

    def _ask(self, name: Any, obs: Any, reward: Any, info: Any) -> None:
        if self._owed:
            reward = reward + self._owed.pop(name, 0)
        agent = self._live.get(name)
        if agent is None:
            agent = self._live[name] = self._seated.get(name) or self._seat(name)
            if reward:
                self._owed[name], reward = reward, 0
        agent.obs = obs
        agent.events.due += agent, obs, reward, info
        self.actions[name] = None  # Holds its place in the env's own order.

    def _end(self, name: Any, obs: Any, reward: Any, info: Any, truncated: bool) -> None:
        owed, agent = self._owed.pop(name, 0), self._live.pop(name, None)
        if agent is None:  # It never acted, so there is nothing to credit.
            return
        if self.keeps_state and not self._state_is_fresh:
            self.final_state, self._state_is_fresh = self._state_at_end(truncated), True
        # Copied, since the env may reuse these for the next game before they are packed.
        obs = _snapshot(agent.obs if obs is None else obs)
        agent.events.ended += agent, obs, reward + owed, info and _snapshot(info), truncated
        if self._cast.seats is None:
            self._free[agent.behavior].append(agent.id)

    def _state_at_end(self, truncated: bool) -> Any:
        try:
            return _snapshot(self.env.state())
        except Exception:
            # Some envs take their world apart as it terminates. Nothing is bootstrapped from it.
            if truncated or self.state is None:
                raise
            return _snapshot(self.state)

    def _end_missing(self, present: Any) -> None:
        """Count agents that the env has dropped, with no flag, as terminated."""
        for name in [name for name in self._live if name not in present]:
            self._end(name, None, 0, None, False)

    def _seat(self, name: Any) -> Agent:
        cast = self._cast
        if cast.seats is not None and name in cast.seats:
            behavior, seat = cast.seats[name]
            number = self._index * len(cast.behaviors[behavior].agent_names) + seat
            self._seated[name] = Agent(name, number, behavior, self, self._events[behavior])
            return self._seated[name]
        if free := self._free.setdefault(behavior := cast.behavior_of(self.env, name), []):
            number = free.pop()
        else:
            # Copies take turns at the ids, so that none needs to know how many another uses.
            taken = self._taken.get(behavior, 0)
            number, self._taken[behavior] = taken * self._count + self._index, taken + 1
        return Agent(name, number, behavior, self, self._events[behavior])


class ParallelGame(Game):
    """A game whose agents act at once. One that is given no observation sits the step out."""

    def _begin(self, seed: int | None) -> bool:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError(f"{self._cast.name}'s reset must return (observations, infos).")
        return self._ask_all(self.env.agents, result[0], {}, result[1] or {})

    def _play(self, actions: dict[Any, Any]) -> bool:
        result = self.env.step(actions)
        try:
            observed, earned, terminated, truncated, infos = result
            over = [name for name, flag in terminated.items() if flag]
            over += [name for name, flag in truncated.items() if flag and not terminated.get(name)]
        except (AttributeError, TypeError, ValueError):
            raise EnvError(
                f"{self._cast.name}'s step must return "
                "(observations, rewards, terminations, truncations, infos), each a dict by agent."
            ) from None
        infos, playing = infos or {}, dict.fromkeys(self.env.agents)
        for name in over:
            playing.pop(name, None)
        gone = [name for name in self._live if name not in playing]
        for name in dict.fromkeys(gone + over):
            cut_short = bool(truncated.get(name)) and not terminated.get(name)
            self._end(name, observed.get(name), earned.get(name, 0), infos.get(name), cut_short)
        return self._ask_all(playing, observed, earned, infos)

    def _ask_all(self, playing: Any, observed: Any, earned: Any, infos: Any) -> bool:
        for name in playing:
            obs = observed.get(name)
            if obs is not None:
                self._ask(name, obs, earned.get(name, 0), infos.get(name))
            else:
                self._owed[name] = self._owed.get(name, 0) + earned.get(name, 0)
        return bool(playing)


class TurnGame(Game):
    """A game whose agents act in turn. Only the agent that is due, or has ended, is observed."""

    def __init__(self, env: Any, *args: Any) -> None:
        super().__init__(env, *args)
        # Every call goes through the wrappers. Reading attributes through them gives the same
        # values as reading them here, several times more slowly.
        self._table = env
        while type(self._table).__module__ in _FORWARDERS:
            self._table = self._table.env
        self._has_own_last = type(env).last.__module__ != "pettingzoo.utils.env"

    def _begin(self, seed: int | None) -> bool:
        self.env.reset(seed=seed)
        return self._next_turn()

    def _play(self, actions: dict[Any, Any]) -> bool:
        (action,) = actions.values()
        self.env.step(action)
        return self._next_turn()

    def _next_turn(self) -> bool:
        table, dead = self._table, None
        while table.agents:
            name = table.agent_selection
            if self._has_own_last:
                obs, reward, terminated, truncated, info = self.env.last()
            else:
                terminated, truncated = table.terminations[name], table.truncations[name]
                is_unseen = (terminated or truncated) and name not in self._live
                obs = None if is_unseen else self.env.observe(name)
                reward, info = table._cumulative_rewards[name], table.infos[name]
            if not (terminated or truncated):
                self._ask(name, obs, reward, info)
                if len(self._live) > len(table.agents):
                    self._end_missing(set(table.agents))
                return True
            if name in (dead := dead or set()):
                raise EnvError(f"{self._cast.name} must remove {name!r} when it is stepped dead.")
            dead.add(name)
            self._end(name, obs, reward, info, not terminated)
            self.env.step(None)
        return False


def _snapshot(value: Any) -> Any:
    """Copy the arrays and containers in a value, but not the other objects that an info holds."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: _snapshot(one) for key, one in value.items()}
    return type(value)(map(_snapshot, value)) if type(value) in (list, tuple) else value
