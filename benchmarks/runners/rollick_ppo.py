"""Time Rollick's PPO or APPO. Arguments: a workload as JSON, and a seed.

Normalisers, metrics and checkpoints stay on, though the peers do none of that work.
"""

import json
import sys
import time

from rollick.rl import Trainer

WARM_UP = 2

workload, seed = json.loads(sys.argv[1]), int(sys.argv[2])
rollouts = workload.pop("rollouts")
if workload.pop("array_native", False):
    workload |= {"env": "gymnasium:make_vec", "env_kwargs": {"id": workload["env"]}}
marks = []


def mark(trainer, metrics):
    """Note the end of each iteration, and stop after the last."""
    marks.append((time.perf_counter(), metrics["steps"], metrics["gradient_steps"]))
    if len(marks) == WARM_UP + rollouts:
        trainer.stop()


with Trainer(
    workload, seed=seed, steps=10**9, eval_every=0, out="run", callbacks=[mark]
) as trainer:
    trainer.train()
seconds, steps, updates = (b - a for a, b in zip(marks[WARM_UP - 1], marks[-1], strict=True))
minibatches = workload["num_envs"] * workload["rollout_steps"] // workload["minibatch_size"]
assert updates == rollouts * workload["epochs"] * minibatches, "not the same work"
print(json.dumps({"rate": steps / seconds}))
