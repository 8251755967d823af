"""The networks between an observation and an action."""

from rollick.rl.models._actions import ActionHead
from rollick.rl.models._attention import SetAttention
from rollick.rl.models._config import ModelConfig
from rollick.rl.models._distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    Gaussian,
    Joint,
    SquashedGaussian,
    chosen,
)
from rollick.rl.models._encoders import Encoder, Normalizer
from rollick.rl.models._heads import HeadConfig, QValueHead
from rollick.rl.models._memory import Recall
from rollick.rl.models._network import Network, Trunk, dense

__all__ = [
    "ActionDistribution",
    "ActionHead",
    "Categorical",
    "Deterministic",
    "Encoder",
    "Gaussian",
    "HeadConfig",
    "Joint",
    "ModelConfig",
    "Network",
    "Normalizer",
    "QValueHead",
    "Recall",
    "SetAttention",
    "SquashedGaussian",
    "Trunk",
    "chosen",
    "dense",
]
