"""Time exchanges with a player, on Linux. Arguments: the API, the build and how many.

The API is rollick, batch (Rollick's env interface) or mlagents_envs, which runs on Python 3.10.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

API, BUILD, COUNT = sys.argv[1], sys.argv[2], int(sys.argv[3])
if API == "mlagents_envs":
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment
else:
    from rollick.envs.unity import ActionTuple, UnityBatchEnv, UnityEnvironment


def player_seconds():
    """Return the CPU time of this process's children, all their threads included."""
    lists = Path("/proc/self/task").glob("*/children")
    children = [Path("/proc", pid) for one in lists for pid in one.read_text().split()]
    threads = [one for child in children for one in child.glob("task/*/schedstat")]
    return sum(int(one.read_text().split()[0]) for one in threads) / 1e9


def resident_pages():
    """Return this process's memory."""
    return int(Path("/proc/self/statm").read_text().split()[1])


def low_level():
    """Return the env, and a function that reads a step and answers it."""
    env = UnityEnvironment(BUILD, no_graphics=True)
    env.reset()
    ((name, spec),) = env.behavior_specs.items()

    def exchange(actions):
        decisions, _ = env.get_steps(name)
        env.set_actions(name, ActionTuple(actions[: len(decisions)]))
        env.step()

    return env, spec, exchange


def batch():
    """Return the same for the interface that training uses."""
    env = UnityBatchEnv(BUILD, no_graphics=True)
    ((name, spec),), latest = env.specs.items(), [env.reset()]

    def exchange(actions):
        decisions = name in latest[0] and latest[0][name].decisions
        latest[0] = env.step({name: actions[: len(decisions.agents)]} if decisions else {})

    return env, spec, exchange


env, spec, exchange = batch() if API == "batch" else low_level()
shape = 2048, spec.action_spec.continuous_size
random_actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
clocks = {"own": time.process_time, "player": player_seconds, "wall": time.perf_counter}
for count in (min(COUNT // 10, 10_000), COUNT):  # The first pass warms up.
    pages, began = resident_pages(), {name: clock() for name, clock in clocks.items()}
    for step in range(count):
        exchange(random_actions[step * 13 % 1024 :])
micros = {name: (clock() - began[name]) / COUNT * 1e6 for name, clock in clocks.items()}
print(json.dumps({**micros, "grown": resident_pages() / pages}))
env.close()
