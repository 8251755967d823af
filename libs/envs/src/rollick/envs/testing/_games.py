"""PettingZoo games whose best play is known."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from pettingzoo import ParallelEnv

_Dicts = tuple[dict[str, Any], ...]


class _Team(ParallelEnv):  # type: ignore[misc]
    """Agents with the same spaces."""

    render_mode = None

    def __init__(self, count: int, features: int, actions: int) -> None:
        self.possible_agents = [f"agent_{index}" for index in range(count)]
        self.agents: list[str] = []
        self._sees, self._does = Box(0, 1, (features,)), Discrete(actions)
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> Space[Any]:
        """Return what every agent observes."""
        return self._sees

    def action_space(self, agent: str) -> Space[Any]:
        """Return what every agent may do."""
        return self._does

    def reset(self, seed: int | None = None, options: Any = None) -> _Dicts:
        """Start a game."""
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._start()
        return self._observe(self.agents), {name: {} for name in self.agents}

    def _start(self) -> None:
        raise NotImplementedError

    def _observe(self, names: list[str]) -> dict[str, Any]:
        raise NotImplementedError

    def _results(self, rewards: dict[str, float], ended: Any, late: bool = False) -> _Dicts:
        """Return a step's results for the agents in ``rewards``, and remove those that end."""
        names = list(rewards)
        terminated = {name: name in ended for name in names}
        truncated = {name: late and name not in ended for name in names}
        self.agents = [] if late else [name for name in names if name not in ended]
        return self._observe(names), rewards, terminated, truncated, {name: {} for name in names}


class TwoStep(_Team):
    """The two-step game of the QMIX paper, for two agents with two actions.

    The first step pays nothing, and ``agent_0`` alone picks the second. After its action 0 the team
    earns 7 whatever it does. After action 1 it earns ``[[0, 1], [1, 8]]``, by the two actions. Each
    agent is paid half. The global state is the stage, one-hot, and each agent observes that and
    which agent it is.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "TwoStep"}

    def __init__(self) -> None:
        super().__init__(2, features=5, actions=2)
        self.state_space = Box(0, 1, (3,))
        self._stage = 0

    def state(self) -> Any:
        """Return the stage, one-hot."""
        return np.eye(3, dtype=np.float32)[self._stage]

    def step(self, actions: dict[str, Any]) -> _Dicts:
        """Pick the second stage, or pay for it."""
        first, second = (int(actions[name]) for name in self.agents)
        if self._stage == 0:
            self._stage = 1 + first
            return self._results(dict.fromkeys(self.agents, 0.0), ())
        team = 7 if self._stage == 1 else [[0, 1], [1, 8]][first][second]
        return self._results(dict.fromkeys(self.agents, team / 2), self.agents)

    def _start(self) -> None:
        self._stage = 0

    def _observe(self, names: list[str]) -> dict[str, Any]:
        badges = np.eye(2, dtype=np.float32)
        return {name: np.append(self.state(), badges[i]) for i, name in enumerate(names)}


class Sacrifice(_Team):
    """A door opens only if the agent that holds the key gives itself up.

    At any step an agent may stay (0) or give itself up (1), which costs it 0.1 and ends its
    episode. The survivors share 1 at the last step if the holder, drawn anew each game, went at
    the first. So the team's best total is 0.9, and an agent that minds only its own rewards stays,
    for a total of 0. Each observes whether it holds the key, whether the door is open, and the
    time.

    Args:
        agents: How many agents there are.
        length: Steps in a game.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "Sacrifice"}

    def __init__(self, agents: int = 3, length: int = 3) -> None:
        super().__init__(agents, features=3, actions=2)
        self._length, self._time, self._holder, self._is_open = length, 0, "", False

    def step(self, actions: dict[str, Any]) -> _Dicts:
        """Remove those that give themselves up, and pay the rest at the end."""
        gone = [name for name in self.agents if actions[name]]
        self._is_open |= self._time == 0 and self._holder in gone
        self._time += 1
        over, survivors = self._time == self._length, len(self.agents) - len(gone)
        share = 1 / survivors if over and self._is_open and survivors else 0.0
        rewards = {name: -0.1 if name in gone else share for name in self.agents}
        return self._results(rewards, self.agents if over else gone)

    def _start(self) -> None:
        self._time, self._is_open = 0, False
        self._holder = self.agents[self._random.integers(len(self.agents))]

    def _observe(self, names: list[str]) -> dict[str, Any]:
        shared = self._is_open, self._time / self._length
        return {name: np.array([name == self._holder, *shared], np.float32) for name in names}


class Crowd(_Team):
    """Any number of cheap agents. Each is paid 1 for saying whether its first number is over 0.5.

    Each observes four random numbers. The global state is the time and the share of agents present.

    Args:
        n: The most agents that can be present.
        length: Steps in a game, which then ends by truncation.
        joining: The chance at each step that an absent agent joins, or comes back. With any, only
            half are present at the start.
        leaving: The chance at each step that an agent terminates.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "Crowd"}

    def __init__(
        self, n: int = 10, length: int = 25, *, joining: float = 0, leaving: float = 0
    ) -> None:
        super().__init__(n, features=4, actions=2)
        self.state_space = Box(0, 1, (2,))
        self._length, self._joining, self._leaving, self._time = length, joining, leaving, 0
        self._answers: dict[str, bool] = {}

    def state(self) -> Any:
        """Return the time and the share of agents present."""
        present = len(self.agents) / len(self.possible_agents)
        return np.array([self._time / self._length, present], np.float32)

    def step(self, actions: dict[str, Any]) -> _Dicts:
        """Pay, and let agents come and go."""
        self._time += 1
        rewards = {name: float(int(actions[name]) == self._answers[name]) for name in self.agents}
        leavers = set(self._some(self.agents, self._leaving))
        if self._joining:
            absent = [name for name in self.possible_agents if name not in rewards]
            rewards |= dict.fromkeys(self._some(absent, self._joining), 0.0)
        return self._results(rewards, leavers, late=self._time == self._length)

    def _start(self) -> None:
        self._time = 0
        if self._joining:
            del self.agents[(len(self.agents) + 1) // 2 :]

    def _observe(self, names: list[str]) -> dict[str, Any]:
        numbers = self._random.random((len(names), 4), np.float32)
        self._answers = dict(zip(names, (numbers[:, 0] > 0.5).tolist(), strict=True))
        return dict(zip(names, numbers, strict=True))

    def _some(self, names: list[str], chance: float) -> list[str]:
        drawn = np.flatnonzero(self._random.random(len(names)) < chance) if chance else ()
        return [names[index] for index in drawn]
