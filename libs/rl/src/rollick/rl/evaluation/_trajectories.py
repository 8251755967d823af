"""Turns the stream of one behaviour's decisions and endings into transitions.

Each event is appended to preallocated columns as it comes, which is all that a step costs. Rows are
linked only when a rollout is over: a transition is a decision and the same agent's next event. So
agents may act in any pattern, and nothing depends on where rollouts are cut.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs import Behavior, Decisions, Endings
from rollick.rl._arrays import grown
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.policy import ActionInfo, Player

_DECIDED, _TERMINATED, _TRUNCATED = range(3)


class Trajectories:
    """The events of one behaviour that are not yet part of a finished transition.

    Attributes:
        waiting: How many agents have been asked to act and have not.
    """

    def __init__(self, policy: Player, behavior: Behavior, *, logs_teams: bool = False) -> None:
        self.waiting, self._logs_teams = 0, logs_teams
        self._memory_size, self._has_state = policy.memory_size, bool(policy.state_size)
        self._size, self._capacity = 0, 256
        self._columns: dict[str, NDArray[Any]] = {}
        self._add_column("obs", behavior.observation_layout.shape, policy.obs_dtype)
        if self._memory_size:
            self._add_column("states", (self._memory_size,), np.float32)
        self._add_column("agents", (), np.int64)
        self._add_column("rewards", (), np.float64)
        self._add_column("events", (), np.int8)
        if logs_teams:
            self._add_column("groups", (), np.int64)
            self._add_column("ticks", (), np.int64)
            self._add_column("team_sizes", (), np.int64)
        self._stats: list[tuple[slice, Mapping[str, NDArray[np.float64]]]] = []
        # Of each agent's unfinished episode, by agent id.
        self._returns, self._lengths = np.zeros(0), np.zeros(0, np.int64)
        self._group_returns = np.zeros(0)
        self._states = np.zeros((0, policy.state_size), np.float32)

    @property
    def is_between_episodes(self) -> bool:
        """Whether no agent has acted in an episode that is still running. Valid after a drain."""
        return self._size == self.waiting and not self._lengths.any()

    def clear(self) -> None:
        """Forget all unfinished episodes."""
        self._size = self.waiting = 0
        self._columns["events"][:] = _DECIDED
        self._stats.clear()
        self._returns[:], self._lengths[:], self._states[:] = 0, 0, 0
        self._group_returns[:] = 0

    def add_endings(self, endings: Endings, tick: int) -> None:
        """Log endings. They come before the same step's decisions."""
        rows = self._append(endings, tick)
        self._columns["events"][rows] = _TERMINATED + endings.truncated
        if self._has_state:
            self._states[endings.agents[endings.agents < len(self._states)]] = 0
        if endings.stats:
            self._stats.append((rows, {name: one.copy() for name, one in endings.stats.items()}))

    def add_decisions(self, decisions: Decisions, tick: int) -> None:
        """Log the agents that must act."""
        self._append(decisions, tick)
        self.waiting = len(decisions.agents)

    def live_agents(self) -> NDArray[np.int64]:
        """Return the ids of the agents in an episode. Valid after a drain."""
        return self._columns["agents"][: self._size]

    def waiting_agents(self) -> NDArray[np.int64]:
        """Return the ids of the agents that must act."""
        return self._columns["agents"][self._size - self.waiting : self._size]

    def question(self) -> tuple[NDArray[Any], NDArray[np.bool_] | None, NDArray[Any] | None]:
        """Return the observations, masks and states of the waiting agents."""
        rows = slice(self._size - self.waiting, self._size)
        masks, states = self._columns.get("masks"), None
        if self._has_state:
            agents = self.waiting_agents()
            self._states = grown(self._states, agents.max() + 1)
            states = self._states.take(agents, axis=0)
            if self._memory_size:
                self._columns["states"][rows] = states[:, : self._memory_size]
        return self._columns["obs"][rows], None if masks is None else masks[rows], states

    def answer(self, info: ActionInfo) -> None:
        """Log what the waiting agents did."""
        columns, rows = self._columns, slice(self._size - self.waiting, self._size)
        if "actions" not in columns:
            self._add_column("actions", info.raw_action.shape[1:], info.raw_action.dtype)
            self._add_column("log_probs", info.log_probs.shape[1:], np.float32)
        columns["actions"][rows] = info.raw_action
        columns["log_probs"][rows] = info.log_probs
        if info.state is not None:
            self._states[self.waiting_agents(), : info.state.shape[1]] = info.state
        self.waiting = 0

    def drain(self) -> tuple[SampleBatch, Episodes]:
        """Take out every finished transition, and the episodes that they finish."""
        log = {name: column[: self._size] for name, column in self._columns.items()}
        # NumPy sorts narrow integers by radix, in linear time.
        narrow = log["agents"].astype(np.min_scalar_type(log["agents"].max(initial=0)))
        order = np.argsort(narrow, kind="stable")
        agents, decided = narrow[order], log["events"][order] == _DECIDED
        followed = np.zeros(len(order), np.bool_)
        followed[:-1] = agents[1:] == agents[:-1]
        linked = np.flatnonzero(decided & followed)
        first, second = order[linked], order[linked + 1]

        outcomes, rewards = log["events"][second], log["rewards"][second]
        taken = {
            name: column.take(first, axis=0)
            for name, column in log.items()
            if name not in ("events", "rewards", "group_rewards")
        }
        for name in log.keys() & ("masks", "world_states"):
            taken[f"next_{name}"] = log[name].take(second, axis=0)
        if "group_rewards" in log:
            taken["group_rewards"] = log["group_rewards"][second]
        t, episodes = self._count_episodes(taken, rewards, outcomes, second)
        batch = SampleBatch(
            **taken,
            rewards=rewards,
            next_obs=log["obs"].take(second, axis=0),
            terminated=outcomes == _TERMINATED,
            truncated=outcomes == _TRUNCATED,
            t=t,
        )
        self._keep(np.sort(order[decided & ~followed]))
        return batch, episodes

    def unfinished(self) -> Episodes:
        """Return the running episodes. Valid after a drain."""
        agents = np.sort(self.live_agents())
        self._make_room_for(agents.max(initial=0))
        return Episodes(
            agents, self._returns[agents], self._lengths[agents], {}, np.full(len(agents), np.nan)
        )

    def _append(self, events: Decisions | Endings, tick: int) -> slice:
        rows = slice(self._size, self._size + len(events.agents))
        if rows.stop > self._capacity:
            self._capacity = 2 * rows.stop
            self._columns = {
                name: grown(column, self._capacity) for name, column in self._columns.items()
            }
        columns, self._size = self._columns, rows.stop
        columns["obs"][rows] = events.obs
        columns["agents"][rows] = events.agents
        columns["rewards"][rows] = events.rewards
        if events.masks is not None and "masks" not in columns:
            self._add_column("masks", events.masks.shape[1:], np.bool_)[:] = True
        if "masks" in columns:
            columns["masks"][rows] = True if events.masks is None else events.masks
        if events.group_rewards is not None and "group_rewards" not in columns:
            self._add_column("group_rewards", (), np.float64)
        if "group_rewards" in columns:
            shared = events.group_rewards
            columns["group_rewards"][rows] = 0 if shared is None else shared
        if self._logs_teams:
            self._append_team(events, rows, tick)
        return rows

    def _append_team(self, events: Decisions | Endings, rows: slice, tick: int) -> None:
        columns, states = self._columns, events.world_states
        # An agent with no group is a group of one. Odd and even keep the two kinds of id apart.
        alone = 2 * events.agents + 1
        groups = events.groups
        groups = alone if groups is None else np.where(groups < 0, alone, 2 * groups)
        columns["groups"][rows], columns["ticks"][rows] = groups, tick
        columns["team_sizes"][rows] = np.bincount(groups)[groups]
        if states is not None:
            if "world_states" not in columns:
                self._add_column("world_states", states.shape[1:], states.dtype)
            columns["world_states"][rows] = states

    def _add_column(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        self._columns[name] = np.zeros((self._capacity, *shape), dtype)
        return self._columns[name]

    def _make_room_for(self, agent: int) -> None:
        self._returns = grown(self._returns, agent + 1)
        self._lengths = grown(self._lengths, agent + 1)
        self._group_returns = grown(self._group_returns, agent + 1)

    def _keep(self, rows: NDArray[np.intp]) -> None:
        for column in self._columns.values():
            column[: len(rows)] = column[rows]
        self._columns["events"][: self._size] = _DECIDED
        self._size = len(rows)
        self._stats.clear()

    def _count_episodes(
        self,
        taken: Mapping[str, NDArray[Any]],
        rewards: NDArray[np.float64],
        outcomes: NDArray[np.int8],
        logged_at: NDArray[np.intp],
    ) -> tuple[NDArray[np.int64], Episodes]:
        """Return each transition's place in its episode, and the episodes that end."""
        agents, done = taken["agents"], outcomes != _DECIDED
        count = len(agents)
        if not count:
            return agents, Episodes(agents, rewards, agents, {}, rewards)
        self._make_room_for(agents[-1])
        # A piece is a run of rows from one episode. Only an agent's first can continue an old one.
        new_agent = np.concatenate(([True], agents[1:] != agents[:-1]))
        starts = np.flatnonzero(new_agent | np.concatenate(([False], done[:-1])))
        sizes = np.diff(starts, append=count)
        owners, continues, lasts = agents[starts], new_agent[starts], starts + sizes - 1
        before = self._lengths[owners] * continues
        finished = done[lasts]

        def carry(totals: NDArray[Any], added: NDArray[Any]) -> NDArray[Any]:
            """Return each piece's total, and keep those of the episodes that go on."""
            sums: NDArray[Any] = added + totals[owners] * continues
            totals[owners] = 0
            totals[owners[~finished]] = sums[~finished]
            return sums

        returns = carry(self._returns, np.add.reduceat(rewards, starts))
        lengths = carry(self._lengths, sizes)
        pieces = np.flatnonzero(finished)
        pieces = pieces[np.argsort(logged_at[lasts[pieces]])]
        stats = self._stats_at(logged_at[lasts[pieces]])
        final = rewards[lasts[pieces]]
        if (shared := taken.get("group_rewards")) is not None:
            stats["group_return"] = carry(self._group_returns, np.add.reduceat(shared, starts))[
                pieces
            ]
            final = final + shared[lasts[pieces]]
        final[outcomes[lasts[pieces]] == _TRUNCATED] = np.nan
        episodes = Episodes(owners[pieces], returns[pieces], lengths[pieces], stats, final)
        return np.arange(count) + np.repeat(before - starts, sizes), episodes

    def _stats_at(self, rows: NDArray[np.intp]) -> dict[str, NDArray[np.float64]]:
        columns: dict[str, NDArray[np.float64]] = {}
        for logged, stats in self._stats:
            for name, values in stats.items():
                if name not in columns:
                    columns[name] = np.full(self._size, np.nan)
                columns[name][logged] = values
        return {name: column[rows] for name, column in columns.items()}
