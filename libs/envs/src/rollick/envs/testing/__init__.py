"""Tiny envs whose right answers can be worked out by hand, for testing learners."""

from typing import TYPE_CHECKING, Any

from rollick.envs._imports import import_extra
from rollick.envs.testing._basic import Clock, Faulty, Fragile, Target
from rollick.envs.testing._masked import AnySpaces, Forbidden
from rollick.envs.testing._skills import Nearest, Recall, Sparse, Spot

if TYPE_CHECKING:
    from rollick.envs.testing._games import Crowd, Sacrifice, TwoStep

__all__ = [
    "AnySpaces",
    "Clock",
    "Crowd",
    "Faulty",
    "Forbidden",
    "Fragile",
    "Nearest",
    "Recall",
    "Sacrifice",
    "Sparse",
    "Spot",
    "Target",
    "TwoStep",
]


def __getattr__(name: str) -> Any:
    # Only the games are left to find, and they need PettingZoo.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_extra(f"{__name__}._games", "pettingzoo"), name)


def __dir__() -> list[str]:
    return __all__
