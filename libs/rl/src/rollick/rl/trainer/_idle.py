"""What stands in for sampling in a run that learns from logged data alone."""

import numpy as np

from rollick.rl.batch import MultiAgentBatch, SampleBatch
from rollick.rl.evaluation import Rollout
from rollick.rl.policy import PolicyMap


class Idle:
    """Never steps the env. Its batches only count the gradient steps that are due."""

    is_between_episodes = True

    def __init__(self, policies: PolicyMap) -> None:
        self._policies = policies

    def reset(self, seed: int | None = None) -> None:
        """Do nothing."""

    def set_parameters(self, parameters: object, *, reset: bool = False) -> None:
        """Do nothing."""

    def sample(self, steps: int) -> Rollout:
        """Return so many empty rows, and no episodes."""
        batches = dict.fromkeys(self._policies.trainable or (), SampleBatch(t=np.arange(steps)))
        return Rollout(steps, MultiAgentBatch(batches), {})
