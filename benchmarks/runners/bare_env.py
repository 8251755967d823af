"""Time a PettingZoo env alone, on random legal moves. Arguments: module:name, and processes."""

import json
import multiprocessing
import pkgutil
import random
import sys
import time

from pettingzoo import ParallelEnv

WARM_UP_SECONDS, SECONDS = 0.5, 3


def play_at_once(env):
    """Play an episode of a parallel env, and return its decisions."""
    counts, decisions = {one: int(env.action_space(one).n) for one in env.agents}, 0
    while env.agents:
        decisions += len(env.agents)
        env.step({agent: random.randrange(counts[agent]) for agent in env.agents})
    return decisions


def play_in_turns(env):
    """Play an episode of a turn-based env with masks, and return its decisions."""
    decisions = 0
    for _ in env.agent_iter():
        seen, _, terminated, truncated, _ = env.last()
        acts = not (terminated or truncated)
        env.step(random.choice(seen["action_mask"].nonzero()[0].tolist()) if acts else None)
        decisions += acts
    return decisions


def play(name, start, rates):
    """Report the decisions a second of this process, which starts together with the others."""
    env = pkgutil.resolve_name(name)()
    episode = play_at_once if isinstance(env, ParallelEnv) else play_in_turns
    start.wait()
    for seconds in (WARM_UP_SECONDS, SECONDS):
        began, decisions = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            env.reset()
            decisions += episode(env)
    rates.put(decisions / (time.perf_counter() - began))


if __name__ == "__main__":
    count = int(sys.argv[2])
    start, rates = multiprocessing.Barrier(count), multiprocessing.Queue()
    for _ in range(count):
        multiprocessing.Process(target=play, args=(sys.argv[1], start, rates)).start()
    print(json.dumps({"rate": sum(rates.get(timeout=30) for _ in range(count))}))
