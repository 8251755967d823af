"""Learning algorithms: each is a config, a loss and a short plan."""

from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.algorithms._registry import ALGORITHMS
from rollick.rl.algorithms.ppo import PPO, PPOConfig

__all__ = ["ALGORITHMS", "PPO", "Algorithm", "Config", "PPOConfig"]
