"""The algorithms that a config can name."""

from collections.abc import Mapping

from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms.impala import APPO, IMPALA
from rollick.rl.algorithms.ppo import PPO

ALGORITHMS: Mapping[str, type[Algorithm]] = {"ppo": PPO, "appo": APPO, "impala": IMPALA}
"""Each algorithm, under its value of the ``algo`` key."""
