"""Time Sample Factory's APPO. Arguments: a workload as JSON, a seed, and workers (0: serial)."""

import json
import sys
import time

import gymnasium
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

WARM_UP_SECONDS, SECONDS = 3, 8


def make_env(name, cfg=None, env_config=None, render_mode=None):
    """Build the env. It needs Gymnasium 0.29, whose HalfCheetah-v4 has the physics of v5."""
    return gymnasium.make(name.replace("HalfCheetah-v5", "HalfCheetah-v4"))


class Stopwatch(AlgoObserver):
    """Notes the step count after each update, and stops the run."""

    def __init__(self):
        self.marks = []

    def on_training_step(self, runner, training_iteration_since_resume):
        """Note the time."""
        self.marks.append((time.perf_counter(), runner.env_steps[0]))
        if self.marks[-1][0] - self.marks[0][0] > WARM_UP_SECONDS + SECONDS:
            runner.cfg.train_for_env_steps = 0


def main(workload, seed, workers):
    """Print steps a second after warm-up."""
    register_env(workload["env"], make_env)
    settings = {
        "env": workload["env"],
        "seed": seed,
        "device": "cpu",
        "serial_mode": not workers,
        "num_workers": workers or 1,
        "num_envs_per_worker": workload["num_envs"] // (workers or 1),
        "worker_num_splits": 2 if workers else 1,
        "rollout": workload["rollout_steps"],
        "batch_size": workload["minibatch_size"],
        "num_batches_per_epoch": workload["num_envs"]
        * workload["rollout_steps"]
        // workload["minibatch_size"],
        "num_epochs": 1,
        "use_rnn": False,
        "recurrence": 1,
        "nonlinearity": "tanh",
        "actor_critic_share_weights": False,
        "decorrelate_envs_on_one_worker": False,
        "decorrelate_experience_max_seconds": 0,
    }
    argv = [
        *(f"--{key}={value}" for key, value in settings.items()),
        "--encoder_mlp_layers",
        "64",
        "64",
    ]
    _, runner = make_runner(parse_full_cfg(parse_sf_args(argv)[0], argv))
    runner.register_observer(stopwatch := Stopwatch())
    runner.init()
    runner.run()
    first = stopwatch.marks[0][0]
    marks = [one for one in stopwatch.marks if 0 < one[0] - first - WARM_UP_SECONDS < SECONDS]
    print(json.dumps({"rate": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
