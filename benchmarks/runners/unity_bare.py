"""Time a player under random actions, which caps any trainer on it.

Arguments: the build, and the number of teams, of which only one's steps count.
"""

import json
import sys
import time

from rollick.envs.unity import UnityBatchEnv

SECONDS = 4

with UnityBatchEnv(sys.argv[1], no_graphics=True) as env:
    steps, decisions, began = env.reset(), 0, time.perf_counter()
    actions = {
        name: one.action_layout.pack([one.action_space.sample() for _ in range(1024)])
        for name, one in env.behaviors.items()
    }
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        due = {name: len(one.decisions.agents) for name, one in steps.items() if one.decisions}
        decisions += sum(due.values())
        steps = env.step({k: actions[k][decisions % 509 :][:count] for k, count in due.items()})
rate = decisions / seconds / int(sys.argv[2])
print(json.dumps({"rate": rate, "steps": decisions / int(sys.argv[2])}))
