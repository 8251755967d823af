"""Reward signals: the env's own, and those that a policy earns for finding something new."""

from rollick.rl.rewards._signal import RewardSignal, SignalConfig
from rollick.rl.rewards._signals import Rewards, RewardsConfig
from rollick.rl.rewards.curiosity import Curiosity, CuriosityConfig
from rollick.rl.rewards.rnd import RND, RNDConfig

__all__ = [
    "RND",
    "Curiosity",
    "CuriosityConfig",
    "RNDConfig",
    "RewardSignal",
    "Rewards",
    "RewardsConfig",
    "SignalConfig",
]
