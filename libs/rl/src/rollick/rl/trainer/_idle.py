"""What stands in for sampling in a run that learns from logged data alone."""

import numpy as np

from rollick.envs import BatchEnv
from rollick.rl.batch import SampleBatch
from rollick.rl.evaluation import Episodes, Rollout


class Idle:
    """Never steps the env. Its batches only count the gradient steps that are due."""

    is_between_episodes = True

    def __init__(self, env: BatchEnv) -> None:
        self._names = list(env.behaviors)

    def reset(self, seed: int | None = None) -> None:
        """Do nothing."""

    def sample(self, steps: int) -> Rollout:
        """Return so many empty rows, and no episodes."""
        batch, none = SampleBatch(t=np.arange(steps)), np.zeros(0, np.int64)
        episodes = Episodes(none, np.zeros(0), none)
        return Rollout(
            steps, dict.fromkeys(self._names, batch), dict.fromkeys(self._names, episodes)
        )
