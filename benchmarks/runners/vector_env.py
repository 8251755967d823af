"""Time 8 envs on random actions. Arguments: the env, and make_vec, sync or async."""

import json
import sys
import time

import gymnasium

from rollick.envs import make_vec

if __name__ == "__main__":
    name, mode = sys.argv[1:]
    envs = make_vec(name, 8) if mode == "make_vec" else gymnasium.make_vec(name, 8, mode)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(1000)]
    for repeats in (1, 10):  # The first pass warms up.
        began = time.perf_counter()
        for action in actions * repeats:
            envs.step(action)
    print(json.dumps({"rate": 8 * len(actions) * repeats / (time.perf_counter() - began)}))
    envs.close()
