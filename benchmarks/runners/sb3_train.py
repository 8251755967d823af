"""Time SB3, sb3-contrib or SBX. Arguments: the peer, a workload as JSON, a seed, and a way.

For PPO the way is where envs run. For DQN and SAC it is when they learn: `literal`, one gradient
step at a time, or `bursts`, as many as a rollout has earned.
"""

import importlib
import json
import sys
import time
from functools import partial

import gymnasium
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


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


class MaskFromInfo(gymnasium.Wrapper):
    """Keeps the mask that the env has already worked out, where sb3-contrib looks for it."""

    def reset(self, **kwargs):
        """Reset, and keep the mask."""
        obs, self.info = self.env.reset(**kwargs)
        return obs, self.info

    def step(self, action):
        """Step, and keep the mask."""
        *result, self.info = self.env.step(action)
        return *result, self.info

    def action_masks(self):
        """Return the legal actions."""
        return self.info["action_mask"].astype(bool)


def make_env(name):
    """Build one env, with Atari's standard preprocessing or Taxi's mask."""
    if name.startswith("ALE/"):
        frames = gymnasium.wrappers.AtariPreprocessing(
            gymnasium.make(f"ale_py:{name}", frameskip=1)
        )
        return gymnasium.wrappers.FrameStackObservation(frames, 4)
    return MaskFromInfo(gymnasium.make(name)) if is_masked(name) else gymnasium.make(name)


def is_masked(name):
    """Tell whether an env has an action mask."""
    return name.startswith("Taxi")


def make_envs(workload, way):
    """Build the vector env."""
    name, count = workload["env"], workload["num_envs"]
    if way == "array-native":
        if name.startswith("ALE/"):
            importlib.import_module("ale_py")
        return ArrayNative(gymnasium.make_vec(name, count))
    kind = SubprocVecEnv if way == "subprocesses" else DummyVecEnv
    return kind([partial(make_env, name)] * count)


def ppo(library, workload):
    """Return the peer's kind of PPO for a workload, with its settings."""
    kind, policy, model = library.PPO, "MlpPolicy", {"net_arch": [64, 64]}
    if workload["env"].startswith("ALE/"):
        policy, model = "CnnPolicy", {}
    elif is_masked(workload["env"]):
        kind = importlib.import_module("sb3_contrib").MaskablePPO
    elif "model.memory" in workload:
        kind, policy = importlib.import_module("sb3_contrib").RecurrentPPO, "MlpLstmPolicy"
        model["lstm_hidden_size"] = workload["model.memory_size"]
    return partial(
        kind,
        policy,
        n_steps=workload["rollout_steps"],
        n_epochs=workload["epochs"],
        policy_kwargs=model,
    )


def off_policy(library, workload, way):
    """Return the peer's DQN or SAC, with its settings."""
    between = workload["rollout_steps" if way == "bursts" else "train_every"]
    epsilon = dict.fromkeys(
        ["exploration_initial_eps", "exploration_final_eps"], workload.get("exploration.scale")
    )
    return partial(
        getattr(library, workload["algo"].upper()),
        "MlpPolicy",
        train_freq=between,
        gradient_steps=between // workload["train_every"],
        learning_starts=workload["learning_starts"],
        buffer_size=workload["buffer_size"],
        policy_kwargs={"net_arch": workload["model.hidden"]},
        **(epsilon if workload["algo"] == "dqn" else {}),
    )


def gradient_steps(model):
    """Return how many the model has taken. PPO's own counter is of epochs, so ask its optimiser."""
    if not hasattr(model, "n_epochs"):
        return model._n_updates
    if hasattr(model.policy, "actor_state"):
        return int(model.policy.actor_state.step)
    return int(next(iter(model.policy.optimizer.state.values()))["step"])


def main(peer, workload, seed, way):
    """Print steps a second after warm-up, and the work done in them."""
    library = importlib.import_module("sbx" if peer == "SBX" else "stable_baselines3")
    is_ppo = workload["algo"] == "ppo"
    build = ppo(library, workload) if is_ppo else off_policy(library, workload, way)
    env = make_envs(workload, way)
    model = build(env, batch_size=workload["minibatch_size"], seed=seed, device=workload["device"])
    assert model.device.type == workload["device"], "it fell back to the CPU"
    marks = []
    for key in ("warm_up", "rollouts"):
        steps = workload[key] * workload["num_envs"] * workload["rollout_steps"]
        model.learn(steps, reset_num_timesteps=not marks)
        marks.append((gradient_steps(model), model.num_timesteps, time.perf_counter()))
    updates, steps, seconds = (b - a for a, b in zip(*marks, strict=True))
    print(json.dumps({"rate": steps / seconds, "steps": steps, "gradient_steps": updates}))
    env.close()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
