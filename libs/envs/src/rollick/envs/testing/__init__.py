"""Tiny envs whose right answers can be worked out by hand, for testing learners."""

from rollick.envs.testing._basic import Clock, Faulty, Fragile, Target
from rollick.envs.testing._masked import AnySpaces, Forbidden
from rollick.envs.testing._skills import Nearest, Recall, Sparse, Spot

__all__ = [
    "AnySpaces",
    "Clock",
    "Faulty",
    "Forbidden",
    "Fragile",
    "Nearest",
    "Recall",
    "Sparse",
    "Spot",
    "Target",
]
