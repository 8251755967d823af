"""The algorithms that a config can name."""

from collections.abc import Mapping
from typing import Any

from rollick.envs import UsageError, did_you_mean
from rollick.rl._settings import load_class
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms.bc import BC, MARWIL
from rollick.rl.algorithms.cql import CQL
from rollick.rl.algorithms.dqn import DQN, ApeX
from rollick.rl.algorithms.impala import APPO, IMPALA
from rollick.rl.algorithms.iql import IQL
from rollick.rl.algorithms.mappo import MAPPO
from rollick.rl.algorithms.poca import POCA
from rollick.rl.algorithms.ppo import PPO
from rollick.rl.algorithms.qmix import QMIX, VDN
from rollick.rl.algorithms.sac import SAC
from rollick.rl.algorithms.td3 import DDPG, TD3

ALGORITHMS: Mapping[str, type[Algorithm]] = {
    "ppo": PPO,
    "appo": APPO,
    "impala": IMPALA,
    "dqn": DQN,
    "apex": ApeX,
    "sac": SAC,
    "td3": TD3,
    "ddpg": DDPG,
    "mappo": MAPPO,
    "poca": POCA,
    "qmix": QMIX,
    "vdn": VDN,
    "bc": BC,
    "marwil": MARWIL,
    "iql": IQL,
    "cql": CQL,
}
"""Each built-in algorithm, under its value of the ``algo`` key."""


def find_algorithm(algo: Any) -> type[Algorithm]:
    """Return the algorithm that a name, an import path or a class stands for.

    Raises:
        rollick.envs.UsageError: If there is none.
    """
    if callable(algo) or ":" in str(algo):
        found: type[Algorithm] = load_class(algo, Algorithm, "algo")
        return found
    name = str(algo).lower().replace("-", "")
    if name not in ALGORITHMS:
        raise UsageError(
            f"Unknown algorithm '{algo}'.{did_you_mean(name, ALGORITHMS)} "
            f"The choices are: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[name]
