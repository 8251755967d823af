"""Scoring policies."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs import BatchEnv, UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._worker import RolloutWorker
from rollick.rl.policy import Player

# Long enough to spread the cost of linking a rollout, short enough to waste little at the end.
_STEPS_PER_ROLLOUT = 32


def evaluate(
    policies: Player | Mapping[str, Player],
    env: BatchEnv,
    episodes: int = 10,
    *,
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int = 10_000,
    on_step: Callable[[], None] | None = None,
    on_batch: Callable[[SampleBatch, Any, str], None] | None = None,
) -> Episodes:
    """Play whole episodes, without changing any policy or its statistics.

    Play goes in rounds: the env is reset, and the first game in each copy counts. Taking whichever
    games finish first instead would favour short ones.

    Args:
        policies: Who plays, as for a :class:`RolloutWorker`. Of a
            :class:`~rollick.rl.policy.PolicyMap`, only the trainable ones' episodes are returned.
        env: The env.
        episodes: How many games to play. Each agent in a game has an episode of its own.
        seed: The seed for the env.
        explore: Whether actions are as in training, or are the most likely ones.
        max_steps: Where to cut off an episode, if the env states no time limit of its own.
        on_step: Called before each step of the env.
        on_batch: Called with the transitions that count, as they come, and their policy and its id.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> from rollick.rl import Policy
        >>> env = EnvFactory("Pendulum-v1")(num_envs=2)
        >>> spaces = env.behaviors["default"]
        >>> policy = Policy(spaces.observation_space, spaces.action_space)
        >>> evaluate(policy, env, episodes=3).lengths.tolist()
        [200, 200, 200]
    """
    worker = RolloutWorker(env, policies, explore=explore)
    rounds = Rounds(worker, max_steps=max_steps, on_step=on_step, on_batch=on_batch)
    counted = [rounds.counted(played) for played, _ in rounds.play(episodes, seed)]
    return Episodes.concat([one.take(np.argsort(one.agents, kind="stable")) for one in counted])


def copies_for(episodes: int, most: int) -> int:
    """Return the fewest envs that play ``episodes`` in as few rounds as ``most`` envs would."""
    return math.ceil(episodes / math.ceil(episodes / most))


class Rounds:
    """Plays the first game in each world. Where agents have no names, each is its own world."""

    def __init__(
        self,
        worker: RolloutWorker,
        *,
        max_steps: int = 10_000,
        on_step: Callable[[], None] | None = None,
        on_batch: Callable[[SampleBatch, Any, str], None] | None = None,
    ) -> None:
        self._worker, self._on_step, self._on_batch = worker, on_step, on_batch
        self._limit = math.inf if worker.env.max_episode_steps else max_steps
        self._has_names = all(one.agent_names for one in worker.env.behaviors.values())

    def play(
        self, games: int, seed: int | None
    ) -> Iterator[tuple[dict[str, Episodes], NDArray[np.int64]]]:
        """Yield each round's episodes, by policy, and its worlds."""
        if games < 1:
            raise UsageError(f"episodes is {games}, but should be at least 1.")
        count = 0
        while count < games:
            self._worker.reset(None if seed is None else seed + count)
            worlds = self._first_worlds(games - count)
            yield self._play_round(worlds), worlds
            count += len(worlds)

    def worlds_of(self, agents: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the world of each agent."""
        if not self._has_names:
            return agents
        seats = np.array([len(one.agent_names) for one in self._worker.env.behaviors.values()])
        worlds: NDArray[np.int64] = agents // len(seats) // seats[agents % len(seats)]
        return worlds

    def _first_worlds(self, most: int) -> NDArray[np.int64]:
        if self._has_names:
            return np.arange(min(most, self._worker.env.num_envs))
        while not len(running := self.counted(self._worker.unfinished())):
            self._worker.sample(1)
        return np.sort(running.agents)[:most]

    def _play_round(self, worlds: NDArray[np.int64]) -> dict[str, Episodes]:
        worker, parts = self._worker, defaultdict(list)
        while len(worlds):
            unfinished = {k: self._within(one, worlds) for k, one in worker.unfinished().items()}
            running = Episodes.concat([Episodes.none(), *unfinished.values()])
            if (room := self._limit - running.lengths.max(initial=0)) <= 0:
                for name, cut in unfinished.items():
                    parts[name].append(cut)
                break
            if self._on_step is not None:
                self._on_step()
            # Among several agents, only single steps show where one game stops and the next starts.
            is_slow = self._on_step or self._has_names
            env_steps = 0 if is_slow else int(min(_STEPS_PER_ROLLOUT, room))
            rollout, ended = worker.sample(env_steps * worker.env.num_envs), []
            for name, batch in rollout.batches.items():
                if self._on_batch is not None and len(batch):
                    agents = batch["agents"][np.isin(self.worlds_of(batch["agents"]), worlds)]
                    self._on_batch(batch.first_episodes(agents), worker.policies[name], name)
            for name, episodes in rollout.episodes.items():
                firsts = episodes.take(np.unique(episodes.agents, return_index=True)[1])
                parts[name].append(self._within(firsts, worlds))
                ended += episodes.agents.tolist()
            goes_on = self.worlds_of(np.setdiff1d(running.agents, ended).astype(np.int64))
            worlds = np.setdiff1d(worlds, np.setdiff1d(self.worlds_of(running.agents), goes_on))
        return {name: Episodes.concat(some) for name, some in parts.items()}

    def _within(self, episodes: Episodes, worlds: NDArray[np.int64]) -> Episodes:
        return episodes.take(np.isin(self.worlds_of(episodes.agents), worlds))

    def counted(self, episodes: Mapping[str, Episodes]) -> Episodes:
        """Return the trainable policies' episodes."""
        wanted = self._worker.policies.trainable
        kept = [one for name, one in episodes.items() if wanted is None or name in wanted]
        return Episodes.concat([Episodes.none(), *kept])
