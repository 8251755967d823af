"""Time RLlib. Arguments: a workload as JSON, a seed, and the number of env runners.

APPO is credited with every step that it samples, whether or not it then learns from it. PPO is for
PettingZoo envs, with one policy for all agents, and its steps are their decisions.
"""

import json
import os
import pkgutil
import sys
import time
from functools import partial
from pathlib import Path

# The home is a new, empty one. These keep Ray from looking for a network or a cloud.
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import numpy as np  # noqa: E402
import ray  # noqa: E402
from gymnasium.spaces import Box, Dict  # noqa: E402
from pettingzoo import ParallelEnv  # noqa: E402
from pettingzoo.utils import BaseWrapper  # noqa: E402
from ray.rllib.algorithms.appo import APPOConfig  # noqa: E402
from ray.rllib.algorithms.ppo import PPOConfig  # noqa: E402
from ray.rllib.core.rl_module import RLModuleSpec  # noqa: E402
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv  # noqa: E402
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import (  # noqa: E402
    ActionMaskingTorchRLModule,
)
from ray.tune import register_env  # noqa: E402

MODEL = {"fcnet_hiddens": [64, 64], "vf_share_layers": False}


class FlatBoard(BaseWrapper):
    """Gives a board and its mask in the form that RLlib's masking module takes."""

    def observation_space(self, agent):
        """Return flat float spaces."""
        board, mask = (self.env.observation_space(agent)[k] for k in ("observation", "action_mask"))
        flat = Box(0, 1, (int(np.prod(board.shape)),))
        return Dict(observations=flat, action_mask=Box(0, 1, mask.shape))

    def observe(self, agent):
        """Return flat floats."""
        seen = self.env.observe(agent)
        return {
            "observations": seen["observation"].ravel().astype(np.float32),
            "action_mask": seen["action_mask"].astype(np.float32),
        }


def make_game(name, _=None):
    """Build a PettingZoo env for RLlib."""
    env = pkgutil.resolve_name(name)()
    if isinstance(env, ParallelEnv):
        return ParallelPettingZooEnv(env)
    return PettingZooEnv(FlatBoard(env))


def time_appo(config):
    """Return the rate over two spells of training, after one to warm up."""
    config.environment(workload["env"]).rl_module(model_config=MODEL)
    config.training(circular_buffer_iterations_per_batch=1).reporting(min_time_s_per_iteration=4)
    algorithm, marks = config.build_algo(), []
    while len(marks) < 3:
        # On a busy machine, the first spell can end before any rollout has.
        if steps := algorithm.train()["env_runners"].get("num_env_steps_sampled_lifetime"):
            marks.append((time.perf_counter(), steps))
    return {"rate": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])}


def time_ppo(config):
    """Return the rate after warm-up, and the work done."""
    register_env("game", partial(make_game, workload["env"]))
    is_masked = isinstance(make_game(workload["env"]), PettingZooEnv)
    module = ActionMaskingTorchRLModule if is_masked else None
    config.environment("game", disable_env_checking=True).training(use_kl_loss=False)
    config.multi_agent(
        policies={"shared"},
        policy_mapping_fn=lambda *_, **__: "shared",
        count_steps_by="agent_steps",
    )
    config.rl_module(rl_module_spec=RLModuleSpec(module, model_config=MODEL))
    algorithm, marks = config.build_algo(), []
    # It pads each episode with a row, and left to itself would take more gradient steps for those.
    learners = algorithm.learner_group
    wanted = workload["epochs"] * config.train_batch_size_per_learner // config.minibatch_size
    learners.update = partial(learners.update, num_total_minibatches=wanted)
    for key in ("warm_up", "rollouts"):
        for _ in range(workload[key]):
            sampled = algorithm.train()["env_runners"]["num_module_steps_sampled_lifetime"]
        adam = learners._learner.get_optimizer("shared")
        updates = int(next(iter(adam.state.values()))["step"])
        marks.append((time.perf_counter(), int(sampled["shared"]), updates))
    seconds, steps, updates = (b - a for a, b in zip(*marks, strict=True))
    return {"rate": steps / seconds, "steps": steps, "gradient_steps": updates}


workload, seed, runners = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
kind, time_it = {"appo": (APPOConfig, time_appo), "ppo": (PPOConfig, time_ppo)}[workload["algo"]]
ray.init("local", num_cpus=4, include_dashboard=False, log_to_driver=False)
result = time_it(
    kind()
    .debugging(seed=seed)
    .env_runners(
        num_env_runners=runners,
        num_envs_per_env_runner=workload["num_envs"] // max(runners, 1),
        rollout_fragment_length=workload["rollout_steps"],
    )
    .training(
        train_batch_size_per_learner=workload["num_envs"] * workload["rollout_steps"],
        minibatch_size=workload["minibatch_size"],
        num_epochs=workload["epochs"],
    )
)
ray.shutdown()
print(json.dumps(result), flush=True)
os._exit(0)  # APPO's learner thread would keep the process alive.
