"""Policies, sampling, algorithms and the trainer that joins them."""

from rollick.rl.algorithms import Config, PPOConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation import RolloutWorker, evaluate
from rollick.rl.exploration import Schedule
from rollick.rl.models import Model, ModelConfig
from rollick.rl.policy import ActionInfo, Policy
from rollick.rl.trainer import Callback, Trainer, TrainResult, load_config

__all__ = [
    "ActionInfo",
    "Callback",
    "Config",
    "Model",
    "ModelConfig",
    "PPOConfig",
    "Policy",
    "RolloutWorker",
    "SampleBatch",
    "Schedule",
    "TrainResult",
    "Trainer",
    "evaluate",
    "load_config",
]
