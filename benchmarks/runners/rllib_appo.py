"""Time RLlib's APPO. Arguments: a workload as JSON, a seed, and the number of env runners.

It is credited with every step that it samples, whether or not it then learns from it.
"""

import json
import os
import sys
import time
from pathlib import Path

# The home is a new, empty one. These keep Ray from looking for a network or a cloud.
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray  # noqa: E402
from ray.rllib.algorithms.appo import APPOConfig  # noqa: E402

workload, seed, runners = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
ray.init("local", num_cpus=4, include_dashboard=False, log_to_driver=False)
algorithm = (
    APPOConfig()
    .environment(workload["env"])
    .debugging(seed=seed)
    .env_runners(
        num_env_runners=runners,
        num_envs_per_env_runner=workload["num_envs"] // runners,
        rollout_fragment_length=workload["rollout_steps"],
    )
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    .training(
        train_batch_size_per_learner=workload["num_envs"] * workload["rollout_steps"],
        minibatch_size=workload["minibatch_size"],
        num_epochs=1,
        circular_buffer_iterations_per_batch=1,
    )
    .reporting(min_time_s_per_iteration=4)
    .build_algo()
)
marks = []
for _ in range(3):
    steps = algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]
    marks.append((time.perf_counter(), steps))
ray.shutdown()
print(json.dumps({"rate": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])}), flush=True)
os._exit(0)  # Its learner thread would keep the process alive.
