"""Time exchanges with a player. Arguments: the package, the build and the number of exchanges.

This also runs on Python 3.10, for mlagents_envs.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

if sys.argv[1] == "mlagents_envs":
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment
else:
    from rollick.envs.unity import ActionTuple, UnityEnvironment


def player_seconds():
    """Return the CPU time of the children that are running, all their threads included."""
    own = Path(f"/proc/{os.getpid()}/task")
    children = [pid for one in own.glob("*/children") for pid in one.read_text().split()]
    threads = (one for pid in children for one in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(one.read_text().split()[0]) for one in threads) / 1e9


def run(env, exchanges):
    """Read each step and answer it, as a user's loop does."""
    ((name, spec),) = env.behavior_specs.items()
    actions = np.random.default_rng(0).uniform(-1, 1, (4096, spec.action_spec.continuous_size))
    actions = actions.astype(np.float32)
    for exchange in range(exchanges):
        decisions, _ = env.get_steps(name)
        first = exchange % 1024
        env.set_actions(name, ActionTuple(actions[first : first + len(decisions)]))
        env.step()


env, count = UnityEnvironment(sys.argv[2], no_graphics=True), int(sys.argv[3])
env.reset()
run(env, count // 10)
clocks = {"own": time.process_time, "player": player_seconds, "wall": time.perf_counter}
began = {name: clock() for name, clock in clocks.items()}
run(env, count)
micros = {name: (clock() - began[name]) / count * 1e6 for name, clock in clocks.items()}
env.close()
print(json.dumps(micros))
