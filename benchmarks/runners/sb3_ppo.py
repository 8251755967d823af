"""Time SB3's or SBX's PPO. Arguments: the peer, a workload as JSON, a seed, and where envs run."""

import json
import sys
import time
from functools import partial

import gymnasium
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

WARM_UP = 2


class ArrayNative(VecEnv):
    """The thinnest VecEnv over a Gymnasium vector env: no infos, and reset steps count as steps."""

    def __init__(self, env):
        self.env, self.infos = env, [{}] * env.num_envs
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self):
        """Reset every sub-env."""
        return self.env.reset(seed=self._seeds[0])[0]

    def step_async(self, actions):
        """Keep the actions."""
        self.actions = actions

    def step_wait(self):
        """Step every sub-env."""
        obs, rewards, terminated, truncated, _ = self.env.step(self.actions)
        return obs, rewards, terminated | truncated, self.infos

    def get_attr(self, name, indices=None):
        """Return the vector env's attribute for each sub-env."""
        return [getattr(self.env, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = lambda *_: None


def main(peer, workload, seed, place):
    """Print steps a second after warm-up."""
    if peer == "SBX":
        from sbx import PPO
    else:
        from stable_baselines3 import PPO

    name, count = workload["env"], workload["num_envs"]
    if workload.get("array_native"):
        env = ArrayNative(gymnasium.make_vec(name, count))
    else:
        kind = SubprocVecEnv if place == "subprocesses" else DummyVecEnv
        env = kind([partial(gymnasium.make, name)] * count)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=workload["rollout_steps"],
        batch_size=workload["minibatch_size"],
        n_epochs=workload["epochs"],
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        device="cpu",
    )
    rollout = count * workload["rollout_steps"]
    model.learn(WARM_UP * rollout)
    began, before = time.perf_counter(), model.num_timesteps
    model.learn(workload["rollouts"] * rollout, reset_num_timesteps=False)
    print(json.dumps({"rate": (model.num_timesteps - before) / (time.perf_counter() - began)}))
    env.close()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
