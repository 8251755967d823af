"""Binds agents to policies, and sorts each step's events by who plays them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from rollick.envs import BatchEnv, Decisions, Endings, Steps, UsageError
from rollick.rl._arrays import grown
from rollick.rl.evaluation._scoreboard import GAME_STAT
from rollick.rl.evaluation._trajectories import Trajectories
from rollick.rl.policy import Agent, Player, Policy, PolicyMap
from rollick.rl.policy._inputs import check_fits

_Events = TypeVar("_Events", Decisions, Endings)


@dataclass(slots=True)
class Lane:
    """The agents of one behaviour that one policy plays.

    It holds the policy itself, so that episodes finish even if the policy is removed.

    Attributes:
        rows: Where its waiting agents are among the behaviour's, or ``None`` if they are all.
        is_greedy: Whether it is frozen, and has noise that was only ever there to help it learn.
    """

    policy_id: str
    birth: int
    policy: Player
    log: Trajectories
    rows: NDArray[np.intp] | None = None
    is_greedy: bool = False


@dataclass(slots=True)
class Route:
    """The lanes of one behaviour.

    Attributes:
        lanes: By a number, from 1, that is never used again.
        sole: The lane of all its agents, if the mapping allows no other. Nobody is then bound.
        bound: The number of each live agent's lane, or 0.
        asked: How many agents must act.
    """

    names: tuple[str, ...]
    lanes: dict[int, Lane] = dataclasses.field(default_factory=dict)
    sole: Lane | None = None
    bound: NDArray[np.int64] = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    asked: int = 0


class Router:
    """Logs an env's steps in a lane for each behaviour and policy.

    Attributes:
        routes: By behaviour.
        keeps_score: Whether the mapping asks for games' results, by having such an attribute.
        finished: The numbers of the games that have ended since, if it does.
    """

    def __init__(self, env: BatchEnv, policies: PolicyMap, *, logs_teams: bool) -> None:
        self.routes: dict[str, Route] = {}
        self.keeps_score = False
        self.finished: list[int] = []
        self._env, self._policies, self._logs_teams = env, policies, logs_teams
        self._numbers: dict[tuple[str, int], int] = {}
        self._opened = self._tick = self._shared_game = 0
        self._games = np.zeros(env.num_envs, np.int64)

    def clear(self) -> None:
        """Forget all running episodes."""
        for route in self.routes.values():
            route.bound[:], route.asked = 0, 0
            for lane in route.lanes.values():
                lane.log.clear()

    def review(self) -> None:
        """Take note of any change to the policies or the mapping. Valid after a drain."""
        self.keeps_score = getattr(self._policies.mapping, "keeps_score", False)
        if callable(self._policies.mapping):
            self._shared_game = _draw_games(1)[0]
        for name in self._env.behaviors:
            self._review(name, self.routes.get(name) or self._open(name))

    def record(self, steps: Mapping[str, Steps]) -> int:
        """Log what the env returned, and count the agents that must act."""
        self._tick += 1
        due, tick, late = 0, self._tick, []
        for name, step in steps.items():
            if (route := self.routes.get(name)) is None:
                self._review(name, route := self._open(name))
            decisions, endings = step.decisions, step.endings
            if (lane := route.sole) is not None:
                if endings is not None:
                    lane.log.add_endings(endings, tick)
                if decisions is not None:
                    lane.log.add_decisions(decisions, tick)
            else:
                if endings is not None:
                    self._end(route, endings)
                if decisions is not None:
                    late.append((name, route, decisions))
            if decisions is not None:
                route.asked = len(decisions.agents)
                due += route.asked
        # After every behaviour's endings, which tell whether a new agent starts a new game.
        for name, route, decisions in late:
            self._ask(name, route, decisions)
        return due

    def is_current(self, lane: Lane) -> bool:
        """Tell whether a lane's policy still has its id."""
        policies = self._policies
        return lane.policy_id in policies and policies.birth(lane.policy_id) == lane.birth

    def _open(self, name: str) -> Route:
        behavior = self._env.behaviors[name]
        if self._policies.on_new_behavior is not None:
            self._policies.on_new_behavior(name, behavior)
        self.routes[name] = Route(behavior.agent_names)
        return self.routes[name]

    def _review(self, name: str, route: Route) -> None:
        wanted = None
        if not callable(self._policies.mapping):
            ids = {self._policies.policy_for(Agent(one, name)) for one in route.names or (name,)}
            wanted = self._lane_number(name, ids.pop()) if len(ids) == 1 else None
        for number, lane in list(route.lanes.items()):
            if number != wanted and not len(lane.log.live_agents()):
                del route.lanes[number], self._numbers[name, lane.birth]
        for lane in route.lanes.values():
            lane.is_greedy = self._is_greedy(lane.policy_id, lane.policy)
        was_sole = route.sole is not None
        route.sole = route.lanes[wanted] if wanted and len(route.lanes) == 1 else None
        if route.sole is not None:
            route.sole.rows = None
        elif was_sole:
            route.bound[:] = 0
            for number, lane in route.lanes.items():
                self._bind(route, lane.log.live_agents(), number)

    def _lane_number(self, name: str, policy_id: str) -> int:
        policy, birth = self._policies[policy_id], self._policies.birth(policy_id)
        if (name, birth) not in self._numbers:
            behavior = self._env.behaviors[name]
            try:
                check_fits(policy, behavior)
            except UsageError as error:
                raise UsageError(f"'{policy_id}' cannot play {self._env.name}: {error}") from None
            self._opened = self._numbers[name, birth] = self._opened + 1
            log = Trajectories(policy, behavior, logs_teams=self._logs_teams)
            self.routes[name].lanes[self._opened] = Lane(
                policy_id, birth, policy, log, is_greedy=self._is_greedy(policy_id, policy)
            )
        return self._numbers[name, birth]

    def _is_greedy(self, policy_id: str, policy: Player) -> bool:
        trainable = self._policies.trainable
        if trainable is None or policy_id in trainable or not isinstance(policy, Policy):
            return False
        return policy.exploration.config.type not in (None, "sampling")

    def _end(self, route: Route, endings: Endings) -> None:
        numbers = self._numbers_of(route, endings.agents)
        if self.keeps_score and route.names:
            games = self._games[endings.agents // len(route.names)].astype(np.float64)
            endings = dataclasses.replace(endings, stats={**endings.stats, GAME_STAT: games})
        for lane, rows in _by_lane(route, numbers):
            lane.log.add_endings(_part(endings, rows), self._tick)
        route.bound[endings.agents] = 0

    def _ask(self, name: str, route: Route, decisions: Decisions) -> None:
        numbers = self._numbers_of(route, decisions.agents)
        if np.count_nonzero(numbers) < len(numbers):
            self._welcome(name, route, decisions.agents[numbers == 0])
            numbers = route.bound[decisions.agents]
        for lane, rows in _by_lane(route, numbers):
            lane.rows = rows
            lane.log.add_decisions(_part(decisions, rows), self._tick)

    def _welcome(self, name: str, route: Route, agents: NDArray[np.int64]) -> None:
        """Give agents that start an episode their policies."""
        names = route.names or (name,)
        worlds, seats = np.divmod(agents, len(names))
        games = np.zeros(len(agents), np.int64)
        if callable(self._policies.mapping):
            games = self._games_in(worlds) if route.names else games + self._shared_game
        # The mapping is asked once for each name in each game, however many agents that is.
        cases, which = np.unique(games * len(names) + seats, return_inverse=True)
        numbers = [
            self._lane_number(name, self._policies.policy_for(Agent(names[seat], name, game)))
            for game, seat in (divmod(case, len(names)) for case in cases.tolist())
        ]
        self._bind(route, agents, np.take(numbers, which))

    def _games_in(self, worlds: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the game in each world, which is a new one if nobody is playing there."""
        is_empty = np.zeros(len(self._games), np.bool_)
        is_empty[worlds] = True
        for route in self.routes.values():
            if route.names:
                is_empty[np.flatnonzero(route.bound) // len(route.names)] = False
        if self.keeps_score:
            self.finished += self._games[is_empty].tolist()
        self._games[is_empty] = _draw_games(int(np.count_nonzero(is_empty)))
        return self._games[worlds]

    def _numbers_of(self, route: Route, agents: NDArray[np.int64]) -> NDArray[np.int64]:
        try:
            return route.bound[agents]
        except IndexError:
            route.bound = grown(route.bound, int(agents.max()) + 1)
            return route.bound[agents]

    def _bind(self, route: Route, agents: NDArray[np.int64], numbers: Any) -> None:
        route.bound = grown(route.bound, int(agents.max(initial=0)) + 1)
        route.bound[agents] = numbers


def _by_lane(route: Route, numbers: NDArray[np.int64]) -> list[tuple[Lane, Any]]:
    """Return each lane among ``numbers`` with its rows, or with ``None`` if it has them all."""
    present = sorted(set(numbers.tolist()))
    if len(present) == 1:
        return [(route.lanes[present[0]], None)] if present[0] else []
    return [(route.lanes[one], np.flatnonzero(numbers == one)) for one in present if one]


def _part(events: _Events, rows: NDArray[np.intp] | None) -> _Events:
    if rows is None:
        return events
    columns: list[Any] = [getattr(events, name) for name in events.__slots__]
    return type(events)(*[_rows_of(column, rows) for column in columns])


def _rows_of(column: Any, rows: NDArray[np.intp]) -> Any:
    if column is None:
        return None
    if isinstance(column, np.ndarray):
        return column.take(rows, axis=0)
    return {name: values[rows] for name, values in column.items()}


def _draw_games(count: int) -> list[int]:
    games: list[int] = torch.randint(2**30, (count,)).tolist() if count else []
    return games
