"""The steps that a training plan is made of."""

from rollick.rl.execution._adam import Adam
from rollick.rl.execution._async_sampling import AsyncSampler
from rollick.rl.execution._learner import DivergedError, Learner, Loss
from rollick.rl.execution._returns import (
    RewardScaler,
    discounted_sums,
    estimate_advantages,
    standardize,
    vtrace,
)
from rollick.rl.execution._values import ValueEstimator

__all__ = [
    "Adam",
    "AsyncSampler",
    "DivergedError",
    "Learner",
    "Loss",
    "RewardScaler",
    "ValueEstimator",
    "discounted_sums",
    "estimate_advantages",
    "standardize",
    "vtrace",
]
