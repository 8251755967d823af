"""Scoring a policy."""

import math
from collections.abc import Callable

import numpy as np

from rollick.envs import BatchEnv, UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._worker import RolloutWorker, sole_behavior
from rollick.rl.policy import Policy

# Long enough to spread the cost of linking a rollout, short enough to waste little at the end.
_STEPS_PER_ROLLOUT = 32


def evaluate(
    policy: Policy,
    env: BatchEnv,
    episodes: int = 10,
    *,
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int = 10_000,
    on_step: Callable[[], None] | None = None,
    on_batch: Callable[[SampleBatch], None] | None = None,
) -> Episodes:
    """Play whole episodes, without changing the policy or its statistics.

    Play goes in rounds: the env is reset, and each agent's first episode counts. Taking whichever
    episodes finish first instead would favour short ones.

    Args:
        policy: Who plays.
        env: An env with one behaviour.
        episodes: How many episodes to play.
        seed: The seed for the env.
        explore: Whether actions are drawn at random or are the most likely ones.
        max_steps: Where to cut off an episode, if the env states no time limit of its own.
        on_step: Called before each step of the env.
        on_batch: Called with the transitions of the episodes that count, as they come.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> env = EnvFactory("Pendulum-v1")(num_envs=2)
        >>> spaces = env.behaviors["default"]
        >>> policy = Policy(spaces.observation_space, spaces.action_space)
        >>> evaluate(policy, env, episodes=3).lengths.tolist()
        [200, 200, 200]
    """
    if episodes < 1:
        raise UsageError(f"episodes is {episodes}, but should be at least 1.")
    name, _ = sole_behavior(env)
    worker = RolloutWorker(env, policy, explore=explore)
    limit = math.inf if env.max_episode_steps else max_steps
    played: list[Episodes] = []
    while (count := sum(map(len, played))) < episodes:
        worker.reset(None if seed is None else seed + count)
        played.append(_play_round(worker, name, episodes - count, limit, on_step, on_batch))
    return Episodes.concat(played)


def copies_for(episodes: int, most: int) -> int:
    """Return the fewest envs that play ``episodes`` in as few rounds as ``most`` envs would."""
    return math.ceil(episodes / math.ceil(episodes / most))


def _play_round(
    worker: RolloutWorker,
    behavior: str,
    most: int,
    limit: float,
    on_step: Callable[[], None] | None,
    on_batch: Callable[[SampleBatch], None] | None,
) -> Episodes:
    """Return the current episodes of the first agents, once each has ended or reached ``limit``."""
    while not len(running := worker.unfinished(behavior)):
        worker.sample(1)
    running = running.take(np.arange(min(most, len(running))))
    parts = []
    while len(running) and (room := limit - running.lengths.max()) > 0:
        if on_step is not None:
            on_step()
        env_steps = 1 if on_step else int(min(_STEPS_PER_ROLLOUT, room))
        rollout = worker.sample(env_steps * worker.env.num_envs)
        ended = rollout.episodes[behavior]
        if on_batch is not None:
            on_batch(rollout.batches[behavior].first_episodes(running.agents))
        _, firsts = np.unique(ended.agents, return_index=True)
        parts.append(ended.take(firsts[np.isin(ended.agents[firsts], running.agents)]))
        still_playing = np.setdiff1d(running.agents, ended.agents)
        running = worker.unfinished(behavior)
        running = running.take(np.isin(running.agents, still_playing))
    played = Episodes.concat([*parts, running])
    return played.take(np.argsort(played.agents))
