"""Time Rollick's training. Arguments: a workload as JSON, and a seed.

Normalisers, metrics and checkpoints stay on, though the peers do none of that work.
"""

import json
import sys
import time

from rollick.rl import Trainer

workload, seed = json.loads(sys.argv[1]), int(sys.argv[2])
rollout = workload["num_envs"] * workload["rollout_steps"]
warm_up, timed = (workload.pop(key) * rollout for key in ("warm_up", "rollouts"))
if workload.pop("array_native", False):
    workload |= {"env": "gymnasium:make_vec", "env_kwargs": {"id": workload["env"]}}
marks = []


def mark(trainer, metrics):
    """Note the end of each iteration after the warm-up, and stop after the last."""
    if metrics["steps"] >= warm_up:
        marks.append((time.perf_counter(), metrics["steps"], metrics["gradient_steps"]))
        if marks[-1][1] - marks[0][1] >= timed:
            trainer.stop()


with Trainer(
    workload, seed=seed, steps=10**9, eval_every=0, out="run", callbacks=[mark]
) as trainer:
    trainer.train()
seconds, steps, updates = (b - a for a, b in zip(marks[0], marks[-1], strict=True))
print(json.dumps({"rate": steps / seconds, "steps": steps, "gradient_steps": updates}))
