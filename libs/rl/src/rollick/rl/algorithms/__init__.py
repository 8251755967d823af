"""Learning algorithms: each is a config, a loss and a short plan."""

from rollick.rl.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.algorithms._registry import ALGORITHMS
from rollick.rl.algorithms.impala import APPO, IMPALA, APPOConfig, IMPALAConfig
from rollick.rl.algorithms.ppo import PPO, PPOConfig

__all__ = [
    "ALGORITHMS",
    "APPO",
    "IMPALA",
    "PPO",
    "APPOConfig",
    "ActorCritic",
    "ActorCriticConfig",
    "Algorithm",
    "Config",
    "IMPALAConfig",
    "PPOConfig",
]
