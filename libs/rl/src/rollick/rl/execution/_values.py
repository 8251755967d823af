"""A policy's value estimates for a whole batch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rollick.rl.batch import SampleBatch
from rollick.rl.capture import Captured
from rollick.rl.policy import Policy


class ValueEstimator:
    """Runs a policy's critic over batches, so that acting never has to.

    Args:
        policy: Whose values to estimate.
        rows: How many rows to pass at a time.
        capture: Whether the pass is captured. If not, it runs in eager PyTorch.
    """

    def __init__(self, policy: Policy, *, rows: int, capture: bool = True) -> None:
        self._policy, self._rows = policy, rows
        self._estimate = Captured(self._values, "The critic", device=policy.device, enabled=capture)

    def __call__(self, batch: SampleBatch) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values of a rollout's ``obs``, and of its ``next_obs`` unless terminated."""
        # Elsewhere, the next observation is the next row's.
        unseen = np.flatnonzero(batch.trajectory_ends() & ~batch["terminated"])
        count = len(batch) + len(unseen)
        padding = np.zeros(-count % self._rows, np.intp)
        obs = np.concatenate([batch["obs"], batch["next_obs"][unseen], batch["obs"][padding]])
        chunks = obs.reshape(-1, self._rows, *obs.shape[1:])
        found = np.concatenate([one for (one,) in self._estimate.map([[one] for one in chunks])])
        values = found[: len(batch)]
        next_values = np.roll(values, -1)
        next_values[unseen] = found[len(batch) : count]
        return values, next_values

    @torch.no_grad()
    def _values(self, obs: Tensor) -> tuple[Tensor]:
        return (self._policy.eval()(obs)[1],)
