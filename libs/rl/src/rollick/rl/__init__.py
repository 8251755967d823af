"""Policies, sampling, algorithms and the trainer that joins them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollick.rl.algorithms import Config, PPOConfig
    from rollick.rl.batch import MultiAgentBatch, SampleBatch
    from rollick.rl.evaluation import RolloutWorker, evaluate
    from rollick.rl.exploration import Schedule
    from rollick.rl.models import ModelConfig
    from rollick.rl.policy import ActionInfo, Agent, Policy, PolicyMap, ScriptedPolicy
    from rollick.rl.trainer import Callback, Trainer, TrainResult, load_config

__all__ = [
    "ActionInfo",
    "Agent",
    "Callback",
    "Config",
    "ModelConfig",
    "MultiAgentBatch",
    "PPOConfig",
    "Policy",
    "PolicyMap",
    "RolloutWorker",
    "SampleBatch",
    "Schedule",
    "ScriptedPolicy",
    "TrainResult",
    "Trainer",
    "evaluate",
    "load_config",
]

# Each name loads on first use, so that importing one part of the library does not import the rest.
_HOMES = {
    "ActionInfo": "policy",
    "Agent": "policy",
    "Callback": "trainer",
    "Config": "algorithms",
    "ModelConfig": "models",
    "MultiAgentBatch": "batch",
    "PPOConfig": "algorithms",
    "Policy": "policy",
    "PolicyMap": "policy",
    "RolloutWorker": "evaluation",
    "SampleBatch": "batch",
    "Schedule": "exploration",
    "ScriptedPolicy": "policy",
    "TrainResult": "trainer",
    "Trainer": "trainer",
    "evaluate": "evaluation",
    "load_config": "trainer",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
