"""Learning algorithms: each is a config, a loss and a short plan."""

from rollick.rl.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.algorithms._off_policy import OffPolicy, OffPolicyConfig
from rollick.rl.algorithms._q_actor_critic import QActorCritic, QActorCriticConfig
from rollick.rl.algorithms._registry import ALGORITHMS, find_algorithm
from rollick.rl.algorithms.dqn import DQN, ApeX, ApeXConfig, DQNConfig
from rollick.rl.algorithms.impala import APPO, IMPALA, APPOConfig, IMPALAConfig
from rollick.rl.algorithms.ppo import PPO, PPOConfig
from rollick.rl.algorithms.sac import SAC, SACConfig
from rollick.rl.algorithms.td3 import DDPG, TD3, DDPGConfig, TD3Config

__all__ = [
    "ALGORITHMS",
    "APPO",
    "DDPG",
    "DQN",
    "IMPALA",
    "PPO",
    "SAC",
    "TD3",
    "APPOConfig",
    "ActorCritic",
    "ActorCriticConfig",
    "Algorithm",
    "ApeX",
    "ApeXConfig",
    "Config",
    "DDPGConfig",
    "DQNConfig",
    "IMPALAConfig",
    "OffPolicy",
    "OffPolicyConfig",
    "PPOConfig",
    "QActorCritic",
    "QActorCriticConfig",
    "SACConfig",
    "TD3Config",
    "find_algorithm",
]
