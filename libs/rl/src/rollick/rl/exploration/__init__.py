"""How a run's appetite for the unknown changes as it goes."""

from rollick.rl.exploration._schedule import Schedule

__all__ = ["Schedule"]
