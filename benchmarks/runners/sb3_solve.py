"""Solve CartPole with SB3 or SBX and RL Zoo's settings. Arguments: the peer, and a seed."""

import json
import sys

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

peer, seed = sys.argv[1], int(sys.argv[2])
if peer == "SBX":
    from sbx import PPO
else:
    from stable_baselines3 import PPO

returns = []


class UntilSolved(BaseCallback):
    """Stops as soon as the last 20 episodes average 475."""

    def _on_step(self):
        returns.extend(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
        return sum(returns[-20:]) < 20 * 475


PPO(
    "MlpPolicy",
    make_vec_env("CartPole-v1", 8, seed=seed),
    n_steps=32,
    batch_size=256,
    n_epochs=20,
    gamma=0.98,
    gae_lambda=0.8,
    learning_rate=lambda remaining: 1e-3 * remaining,
    clip_range=lambda remaining: 0.2 * remaining,
    seed=seed,
    device="cpu",
).learn(100_000, callback=UntilSolved())
print(json.dumps({"return_mean": float(sum(returns[-20:]) / 20)}))
