"""The networks between an observation and an action."""

from rollick.rl.models._distributions import ActionDistribution, Categorical, Gaussian
from rollick.rl.models._encoders import Encoder, Normalizer, make_encoder
from rollick.rl.models._heads import ActionHead, make_head
from rollick.rl.models._model import DenseModel, Model, ModelConfig

__all__ = [
    "ActionDistribution",
    "ActionHead",
    "Categorical",
    "DenseModel",
    "Encoder",
    "Gaussian",
    "Model",
    "ModelConfig",
    "Normalizer",
    "make_encoder",
    "make_head",
]
