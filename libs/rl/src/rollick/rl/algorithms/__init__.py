"""Learning algorithms: each is a config, a loss and a short plan."""

from rollick.rl.algorithms._actor_critic import ActorCritic
from rollick.rl.algorithms._actor_critic_config import ActorCriticConfig
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.algorithms._lessons import Criteria, Lesson, ParameterConfig
from rollick.rl.algorithms._off_policy import OffPolicy, OffPolicyConfig
from rollick.rl.algorithms._offline import Offline, OfflineConfig, WeightedConfig
from rollick.rl.algorithms._q_actor_critic import QActorCritic, QActorCriticConfig
from rollick.rl.algorithms._registry import ALGORITHMS, find_algorithm
from rollick.rl.algorithms._self_play import SelfPlayConfig
from rollick.rl.algorithms.bc import BC, MARWIL, BCConfig, MARWILConfig
from rollick.rl.algorithms.cql import CQL, CQLConfig
from rollick.rl.algorithms.dqn import DQN, ApeX, ApeXConfig, DQNConfig
from rollick.rl.algorithms.impala import APPO, IMPALA, APPOConfig, IMPALAConfig
from rollick.rl.algorithms.iql import IQL, IQLConfig
from rollick.rl.algorithms.mappo import MAPPO, MAPPOConfig
from rollick.rl.algorithms.poca import POCA, POCAConfig
from rollick.rl.algorithms.ppo import PPO, PPOConfig
from rollick.rl.algorithms.qmix import QMIX, VDN, QMIXConfig, VDNConfig
from rollick.rl.algorithms.sac import SAC, SACConfig
from rollick.rl.algorithms.td3 import DDPG, TD3, DDPGConfig, TD3Config

__all__ = [
    "ALGORITHMS",
    "APPO",
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "IMPALA",
    "IQL",
    "MAPPO",
    "MARWIL",
    "POCA",
    "PPO",
    "QMIX",
    "SAC",
    "TD3",
    "VDN",
    "APPOConfig",
    "ActorCritic",
    "ActorCriticConfig",
    "Algorithm",
    "ApeX",
    "ApeXConfig",
    "BCConfig",
    "CQLConfig",
    "Config",
    "Criteria",
    "DDPGConfig",
    "DQNConfig",
    "IMPALAConfig",
    "IQLConfig",
    "Lesson",
    "MAPPOConfig",
    "MARWILConfig",
    "OffPolicy",
    "OffPolicyConfig",
    "Offline",
    "OfflineConfig",
    "POCAConfig",
    "PPOConfig",
    "ParameterConfig",
    "QActorCritic",
    "QActorCriticConfig",
    "QMIXConfig",
    "SACConfig",
    "SelfPlayConfig",
    "TD3Config",
    "VDNConfig",
    "WeightedConfig",
    "find_algorithm",
]
