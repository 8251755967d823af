"""Turns the stream of one behaviour's decisions and endings into transitions.

Each event is appended to preallocated columns as it comes, which is all that a step costs. Rows are
linked only when a rollout is over: a transition is a decision and the same agent's next event. So
agents may act in any pattern, and nothing depends on where rollouts are cut.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs import Decisions, Endings
from rollick.rl._arrays import grown
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.policy import ActionInfo, Policy

_DECIDED, _TERMINATED, _TRUNCATED = range(3)


class Trajectories:
    """The events of one behaviour that are not yet part of a finished transition.

    Attributes:
        waiting: How many agents have been asked to act and have not.
    """

    def __init__(self, policy: Policy) -> None:
        self.waiting = 0
        self._memory_size, self._has_state = policy.memory_size, bool(policy.state_size)
        self._size, self._capacity = 0, 256
        self._columns: dict[str, NDArray[Any]] = {}
        self._add_column("obs", policy.encoder.layout.shape, policy.encoder.dtype)
        if self._memory_size:
            self._add_column("states", (self._memory_size,), np.float32)
        self._add_column("agents", (), np.int64)
        self._add_column("rewards", (), np.float64)
        self._add_column("events", (), np.int8)
        self._stats: list[tuple[slice, Mapping[str, NDArray[np.float64]]]] = []
        # Of each agent's unfinished episode, by agent id.
        self._returns, self._lengths = np.zeros(0), np.zeros(0, np.int64)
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

    def add_endings(self, endings: Endings) -> None:
        """Log endings. They come before the same step's decisions."""
        rows = self._append(endings)
        self._columns["events"][rows] = _TERMINATED + endings.truncated
        if self._has_state:
            self._states[endings.agents[endings.agents < len(self._states)]] = 0
        if endings.stats:
            self._stats.append((rows, {name: one.copy() for name, one in endings.stats.items()}))

    def add_decisions(self, decisions: Decisions) -> None:
        """Log the agents that must act."""
        self._append(decisions)
        self.waiting = len(decisions.agents)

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
            if name not in ("events", "rewards")
        }
        if "masks" in log:
            taken["next_masks"] = log["masks"].take(second, axis=0)
        t, episodes = self._count_episodes(taken["agents"], rewards, outcomes != _DECIDED, second)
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
        agents = np.sort(self._columns["agents"][: self._size])
        self._make_room_for(agents.max(initial=0))
        return Episodes(agents, self._returns[agents], self._lengths[agents])

    def _append(self, events: Decisions | Endings) -> slice:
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
        return rows

    def _add_column(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        self._columns[name] = np.zeros((self._capacity, *shape), dtype)
        return self._columns[name]

    def _make_room_for(self, agent: int) -> None:
        self._returns = grown(self._returns, agent + 1)
        self._lengths = grown(self._lengths, agent + 1)

    def _keep(self, rows: NDArray[np.intp]) -> None:
        for column in self._columns.values():
            column[: len(rows)] = column[rows]
        self._columns["events"][: self._size] = _DECIDED
        self._size = len(rows)
        self._stats.clear()

    def _count_episodes(
        self,
        agents: NDArray[np.int64],
        rewards: NDArray[np.float64],
        done: NDArray[np.bool_],
        logged_at: NDArray[np.intp],
    ) -> tuple[NDArray[np.int64], Episodes]:
        """Return each transition's place in its episode, and the episodes that end."""
        count = len(agents)
        if not count:
            return agents, Episodes(agents, rewards, agents)
        self._make_room_for(agents[-1])
        # A piece is a run of rows from one episode. Only an agent's first can continue an old one.
        new_agent = np.concatenate(([True], agents[1:] != agents[:-1]))
        starts = np.flatnonzero(new_agent | np.concatenate(([False], done[:-1])))
        sizes = np.diff(starts, append=count)
        owners, continues, lasts = agents[starts], new_agent[starts], starts + sizes - 1
        before = self._lengths[owners] * continues
        returns = np.add.reduceat(rewards, starts) + self._returns[owners] * continues
        lengths, finished = before + sizes, done[lasts]

        running = ~finished
        self._returns[owners], self._lengths[owners] = 0, 0
        self._returns[owners[running]] = returns[running]
        self._lengths[owners[running]] = lengths[running]

        pieces = np.flatnonzero(finished)
        pieces = pieces[np.argsort(logged_at[lasts[pieces]])]
        stats = self._stats_at(logged_at[lasts[pieces]])
        episodes = Episodes(owners[pieces], returns[pieces], lengths[pieces], stats)
        return np.arange(count) + np.repeat(before - starts, sizes), episodes

    def _stats_at(self, rows: NDArray[np.intp]) -> dict[str, NDArray[np.float64]]:
        columns: dict[str, NDArray[np.float64]] = {}
        for logged, stats in self._stats:
            for name, values in stats.items():
                if name not in columns:
                    columns[name] = np.full(self._size, np.nan)
                columns[name][logged] = values
        return {name: column[rows] for name, column in columns.items()}
