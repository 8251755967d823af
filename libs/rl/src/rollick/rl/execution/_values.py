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
        self._estimate, self._judge = (
            Captured(function, "The critic", device=policy.device, enabled=capture)
            for function in (self._values, self._log_probs)
        )

    def __call__(self, batch: SampleBatch) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values of a rollout's ``obs``, and of its ``next_obs`` unless terminated."""
        # Elsewhere, the next observation is the next row's.
        unseen = np.flatnonzero(batch.trajectory_ends() & ~batch["terminated"])
        found = self._in_chunks(
            self._estimate, np.concatenate([batch["obs"], batch["next_obs"][unseen]])
        )
        values = found[: len(batch)]
        next_values = np.roll(values, -1)
        next_values[unseen] = found[len(batch) :]
        return values, next_values

    def log_probs(self, batch: SampleBatch) -> NDArray[Any]:
        """Return the log-probability that the policy now gives each of a rollout's actions."""
        columns = (batch[key] for key in ("obs", "actions", "masks") if key in batch)
        return self._in_chunks(self._judge, *columns)

    def _in_chunks(self, function: Captured, *columns: NDArray[Any]) -> NDArray[Any]:
        count, rows = len(columns[0]), self._rows
        padding = np.zeros(-count % rows, np.intp)
        padded = (np.concatenate([one, one[padding]]) for one in columns)
        chunks = zip(*(one.reshape(-1, rows, *one.shape[1:]) for one in padded), strict=True)
        return np.concatenate([found for (found,) in function.map(list(chunks))])[:count]

    @torch.no_grad()
    def _log_probs(self, obs: Tensor, actions: Tensor, mask: Tensor | None = None) -> tuple[Tensor]:
        return (self._policy.eval()(obs, mask)[0].log_prob(actions),)

    @torch.no_grad()
    def _values(self, obs: Tensor) -> tuple[Tensor]:
        return (self._policy.eval()(obs)[1],)
