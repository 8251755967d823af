"""A policy's value from logged data, without running it in an env."""

from rollick.rl.offline.estimation._estimate import METHODS, Estimates, estimate_value

__all__ = ["METHODS", "Estimates", "estimate_value"]
