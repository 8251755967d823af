"""The steps that a training plan is made of."""

from rollick.rl.execution._adam import Adam
from rollick.rl.execution._async_sampling import AsyncSampler
from rollick.rl.execution._cloning import Cloning, CloningConfig, DemonstrationConfig, Tutor
from rollick.rl.execution._columns import Inference, Minibatch, Stage
from rollick.rl.execution._critics import ActionCritic, StateCritic
from rollick.rl.execution._learner import DivergedError, Learner, Loss
from rollick.rl.execution._logged import ReplayMix
from rollick.rl.execution._mixer import Mixer
from rollick.rl.execution._replay import ReplayBuffer
from rollick.rl.execution._returns import (
    RewardScaler,
    discounted_sums,
    estimate_advantages,
    standardize,
    vtrace,
)
from rollick.rl.execution._sequences import Sequences
from rollick.rl.execution._targets import Target
from rollick.rl.execution._team_critics import TeamCritic
from rollick.rl.execution._team_frames import TeamFrames
from rollick.rl.execution._teams import TeamSteps, WaitingRoom
from rollick.rl.execution._values import ValueEstimator

__all__ = [
    "ActionCritic",
    "Adam",
    "AsyncSampler",
    "Cloning",
    "CloningConfig",
    "DemonstrationConfig",
    "DivergedError",
    "Inference",
    "Learner",
    "Loss",
    "Minibatch",
    "Mixer",
    "ReplayBuffer",
    "ReplayMix",
    "RewardScaler",
    "Sequences",
    "Stage",
    "StateCritic",
    "Target",
    "TeamCritic",
    "TeamFrames",
    "TeamSteps",
    "Tutor",
    "ValueEstimator",
    "WaitingRoom",
    "discounted_sums",
    "estimate_advantages",
    "standardize",
    "vtrace",
]
