"""Sums over time: returns, advantages and the scale of rewards."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import EnvError
from rollick.rl._arrays import grown
from rollick.rl.batch import SampleBatch


def discounted_sums(terms: NDArray[Any], discounts: NDArray[Any]) -> NDArray[np.float64]:
    """Return ``y`` such that ``y[t] = terms[t] + discounts[t] * y[t + 1]``, with 0 past the end.

    A discount of zero separates one trajectory from the next.

    Example:
        >>> discounted_sums(np.ones(4), np.array([0.5, 0.5, 0, 0.5])).tolist()
        [1.75, 1.5, 1.0, 1.0]
    """
    sums, reach = np.array(terms, np.float64), np.array(discounts, np.float64)[:-1]
    # Each pass doubles the number of terms in every sum, so Python loops log(length) times.
    span = 1
    while reach.any():
        sums[:-span] += reach * sums[span:]
        reach = reach[:-span] * reach[span:]
        span *= 2
    return sums


def estimate_advantages(
    batch: SampleBatch,
    *,
    rewards: NDArray[Any],
    values: NDArray[Any],
    next_values: NDArray[Any],
    gamma: float,
    gae_lambda: float,
) -> NDArray[np.float64]:
    """Return generalised advantage estimates (Schulman et al., 2016).

    Only termination makes the future worthless. After a time limit, or at the end of the batch, the
    next observation's value stands in for it.

    Args:
        batch: The transitions, from a rollout.
        rewards: Each row's reward, scaled as the values are.
        values: The value of each row's ``obs``.
        next_values: The value of each row's ``next_obs``.
        gamma: The discount per step.
        gae_lambda: From 0, which trusts the values, to 1, which trusts the rewards.
    """
    errors = _one_step_errors(batch, rewards, values, next_values, gamma)
    return discounted_sums(errors, gamma * gae_lambda * ~batch.trajectory_ends())


def vtrace(
    batch: SampleBatch,
    *,
    rewards: NDArray[Any],
    values: NDArray[Any],
    next_values: NDArray[Any],
    weights: NDArray[Any],
    gamma: float,
    gae_lambda: float = 1.0,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return advantages and value targets for another policy's steps (Espeholt et al., 2018).

    An advantage is not yet weighted for its own action: the loss does that. With weights of 1, the
    results are those of :func:`estimate_advantages`.

    Args:
        batch: The transitions, from a rollout.
        rewards: Each row's reward, scaled as the values are.
        values: The value of each row's ``obs``.
        next_values: The value of each row's ``next_obs``.
        weights: Each action's probability now over that when it was taken, already cut off. The
            trace is cut at 1 as well.
        gamma: The discount per step.
        gae_lambda: A further decay of the trace.
    """
    errors = _one_step_errors(batch, rewards, values, next_values, gamma)
    onward = gamma * gae_lambda * ~batch.trajectory_ends()
    corrections = discounted_sums(weights * errors, onward * np.minimum(weights, 1))
    return errors + onward * np.roll(corrections, -1), values + corrections


def _one_step_errors(
    batch: SampleBatch, rewards: Any, values: Any, next_values: Any, gamma: float
) -> NDArray[np.float64]:
    errors: NDArray[np.float64] = (
        rewards + gamma * np.where(batch["terminated"], 0.0, next_values) - values
    )
    return errors


def standardize(values: NDArray[Any]) -> NDArray[Any]:
    """Return ``values`` with mean 0 and deviation 1. A lone value is left as it is."""
    if len(values) < 2:
        return values
    standardized: NDArray[Any] = (values - values.mean()) / (values.std() + 1e-8)
    return standardized


class RewardScaler(nn.Module):
    """Divides rewards by the root mean square of the discounted return so far.

    Values then stay near 1 whatever the env's units. Unlike a deviation, a root mean square is not
    zero for a constant reward, so nothing needs clipping, which would change what is best to do.

    Args:
        gamma: The discount per step.
    """

    count: Tensor
    mean_square: Tensor

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean_square", torch.zeros((), dtype=torch.float64))
        # By agent id. It need not be saved, since unfinished episodes restart on resuming.
        self._running = np.zeros(0)

    def forward(self, batch: SampleBatch) -> NDArray[np.float64]:
        """Fold a rollout's transitions into the statistics, and return their rewards scaled."""
        agents, ends = batch["agents"], batch.trajectory_ends()
        self._running = grown(self._running, agents.max() + 1)
        starts = np.roll(ends, 1)
        resumed = np.flatnonzero(starts & (batch["t"] > 0))
        terms = batch["rewards"].astype(np.float64)
        terms[resumed] += self._gamma * self._running[agents[resumed]]
        returns = discounted_sums(terms[::-1], self._gamma * ~starts[::-1])[::-1]
        cut = np.flatnonzero(ends & ~batch["terminated"] & ~batch["truncated"])
        self._running[agents[cut]] = returns[cut]

        count, mean_square = self.count.item() + len(batch), self.mean_square.item()
        mean_square += (np.square(returns).mean() - mean_square) * len(batch) / count
        if not np.isfinite(mean_square):
            raise EnvError(
                f"A reward of {np.abs(batch['rewards']).max()} is too large to learn from."
            )
        self.count.fill_(count)
        self.mean_square.fill_(mean_square)
        scaled: NDArray[np.float64] = batch["rewards"] / (np.sqrt(mean_square) or 1.0)
        return scaled
