"""How a policy tries new things, and how its appetite for them changes as a run goes on."""

from rollick.rl.exploration._exploration import Exploration, ExplorationConfig, Explored
from rollick.rl.exploration._kinds import make_exploration
from rollick.rl.exploration._schedule import Schedule

__all__ = ["Exploration", "ExplorationConfig", "Explored", "Schedule", "make_exploration"]
