"""What the trainer needs of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import nn

from rollick.rl.algorithms._config import Config
from rollick.rl.batch import SampleBatch
from rollick.rl.policy import Policy


class Algorithm(nn.Module, ABC):
    """Improves one policy from experience.

    The trainer collects :attr:`steps_per_iteration` decisions, calls :meth:`learn`, and repeats.
    Whatever must survive a resume is a parameter or buffer of this module.

    Args:
        config: An instance of :attr:`config_class`.
        policy: The policy to improve.

    Attributes:
        config_class: The config with this algorithm's keys.
        steps_per_iteration: How many decisions it wants between calls of :meth:`learn`.
    """

    config_class: ClassVar[type[Config]]
    steps_per_iteration: int

    def __init__(self, config: Any, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    @property
    @abstractmethod
    def gradient_steps(self) -> int:
        """How many optimiser steps it has taken in the whole run."""

    @abstractmethod
    def learn(
        self, batch: SampleBatch, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Learn from new transitions, and return numbers to log.

        Args:
            batch: What the policy did since the last call.
            progress: The fraction of the run that was done before this batch, for schedules.
            rng: The source of any NumPy randomness.
        """
