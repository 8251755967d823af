"""Reward signals: the env's own, and those that a policy earns for novelty or for imitation."""

from rollick.rl.rewards._signal import RewardSignal, SignalConfig
from rollick.rl.rewards._signals import Rewards, RewardsConfig
from rollick.rl.rewards.curiosity import Curiosity, CuriosityConfig
from rollick.rl.rewards.gail import GAIL, GAILConfig
from rollick.rl.rewards.rnd import RND, RNDConfig

__all__ = [
    "GAIL",
    "RND",
    "Curiosity",
    "CuriosityConfig",
    "GAILConfig",
    "RNDConfig",
    "RewardSignal",
    "Rewards",
    "RewardsConfig",
    "SignalConfig",
]
