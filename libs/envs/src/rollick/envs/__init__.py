"""The env bridge: one batch-first interface, and adapters onto it."""

from rollick.envs._errors import EnvError, UsageError, did_you_mean
from rollick.envs._factory import EnvFactory
from rollick.envs._gymnasium import GymnasiumAdapter
from rollick.envs._imports import import_extra, import_object, import_path
from rollick.envs._interface import BatchEnv, Behavior, Decisions, Endings, Steps
from rollick.envs._make_vec import make_vec
from rollick.envs._parameters import Parameter, Sampler
from rollick.envs._pettingzoo.adapter import PettingZooAdapter
from rollick.envs._sources import EnvSource
from rollick.envs._validation import check_steps
from rollick.envs._vector import VectorAdapter

__all__ = [
    "BatchEnv",
    "Behavior",
    "Decisions",
    "Endings",
    "EnvError",
    "EnvFactory",
    "EnvSource",
    "GymnasiumAdapter",
    "Parameter",
    "PettingZooAdapter",
    "Sampler",
    "Steps",
    "UsageError",
    "VectorAdapter",
    "check_steps",
    "did_you_mean",
    "import_extra",
    "import_object",
    "import_path",
    "make_vec",
]
