"""The arithmetic of off-policy estimates."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from rollick.envs import UsageError

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A policy's expected discounted return, as one method sees it.

    Attributes:
        value: The estimate.
        low: The lower end of its confidence interval.
        high: The upper end. Both are infinite if fewer than two episodes' worth count.
        effective_episodes: The effective sample size: how many episodes of equal weight would
            tell as much. Trust neither the value nor the interval if this is small.
    """

    value: float
    low: float
    high: float
    effective_episodes: float


@dataclass(frozen=True)
class LoggedSteps:
    """Whole episodes end to end, and what a target policy makes of each step.

    Attributes:
        lengths: How many steps each episode has.
        rewards: Each step's reward.
        gamma: The discount.
        log_ratios: The log of the target's probability of the action over the logging policy's.
        q: A model's value of the step's action, under the target policy.
        v: The model's value of the step's observation: ``q`` averaged over the target's actions.

    Example:
        >>> steps = LoggedSteps(np.array([1, 1]), np.array([1.0, 0.0]), 0.9, np.log([1.6, 0.4]))
        >>> importance_sampling(steps).value, round(steps.effective_episodes, 2)
        (0.8, 1.47)
    """

    lengths: NDArray[np.int64]
    rewards: _Floats
    gamma: float
    log_ratios: _Floats | None = None
    q: _Floats | None = None
    v: _Floats | None = None

    def __post_init__(self) -> None:
        given = [one for one in (self.rewards, self.log_ratios, self.q, self.v) if one is not None]
        if self.lengths.min(initial=1) < 1 or {len(one) for one in given} != {self.lengths.sum()}:
            raise UsageError("Each column should have an entry for each step of each episode.")
        if not len(self.lengths):
            raise UsageError("An estimate needs at least one episode.")

    @property
    def effective_episodes(self) -> float:
        """Kish's effective sample size, from the weights of whole episodes."""
        if (greatest := self._final_log_weights.max()) == -np.inf:
            return 0.0
        weights = np.exp(self._final_log_weights - greatest)
        return float(weights.sum() ** 2 / np.square(weights).sum())

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def _t(self) -> NDArray[np.int64]:
        return np.arange(len(self.rewards)) - np.repeat(self._starts, self.lengths)

    @cached_property
    def _log_weights(self) -> _Floats:
        ratios = _needed(self.log_ratios, "log_ratios")
        # One running sum serves all episodes, once the infinities are counted apart.
        never = np.isneginf(ratios)
        sums = self._running_sum(np.where(never, 0.0, ratios))
        return np.where(self._running_sum(never.astype(np.float64)) > 0, -np.inf, sums)

    @cached_property
    def _final_log_weights(self) -> _Floats:
        return self._log_weights[self._starts + self.lengths - 1]

    def _running_sum(self, terms: _Floats) -> _Floats:
        sums = np.cumsum(terms, dtype=np.float64)
        return sums - np.repeat((sums - terms)[self._starts], self.lengths)

    def _discounted(self, terms: _Floats) -> _Floats:
        return np.add.reduceat(terms * self.gamma**self._t, self._starts)


def logged_return(steps: LoggedSteps, confidence: float = 0.95) -> Estimate:
    """Return the value of the policy that made the data, to compare the others with."""
    return _mean(steps._discounted(steps.rewards), len(steps.lengths), confidence)


def importance_sampling(steps: LoggedSteps, confidence: float = 0.95) -> Estimate:
    """Weigh each reward by the product of the ratios up to it. Unbiased, and often very noisy."""
    returns = steps._discounted(np.exp(steps._log_weights) * steps.rewards)
    return _mean(returns, steps.effective_episodes, confidence)


def weighted_importance_sampling(steps: LoggedSteps, confidence: float = 0.95) -> Estimate:
    """Scale each step's weights to sum to 1 over episodes. A little biased, and far less noisy.

    An episode that has ended keeps its last weight and earns nothing (Thomas and Brunskill, 2016).
    Leaving it out would measure lengths under the logging policy, and never converge.
    """
    t, lengths, final = steps._t, steps.lengths, steps._final_log_weights
    horizon, count = int(lengths.max()), len(lengths)
    running, ended = np.full(horizon, -np.inf), np.full(horizon + 1, -np.inf)
    np.logaddexp.at(running, t, steps._log_weights)
    np.logaddexp.at(ended, lengths, final)
    totals = np.logaddexp(running, np.logaddexp.accumulate(ended)[:-1])
    totals[np.isneginf(totals)] = 0
    shares = np.exp(steps._log_weights - totals[t])
    means = np.bincount(t, shares * steps.rewards, horizon)
    terms = means * steps.gamma ** np.arange(horizon)

    # The delta method: how far each episode pulls the estimate, while it runs and after its end.
    pulls = steps._discounted(shares * (steps.rewards - means[t]))
    for sign in (1, -1):
        with np.errstate(divide="ignore"):
            logs = np.append(np.log(np.maximum(sign * terms, 0)) - totals, -np.inf)
        pulls -= sign * np.exp(final + np.logaddexp.accumulate(logs[::-1])[::-1][lengths])
    return _mean(terms.sum() + count * pulls, steps.effective_episodes, confidence)


def direct_method(steps: LoggedSteps, confidence: float = 0.95) -> Estimate:
    """Average the model's value of each first observation.

    The interval covers the choice of first observations, and not the model's own error.
    """
    return _mean(_needed(steps.v, "v")[steps._starts], len(steps.lengths), confidence)


def doubly_robust(steps: LoggedSteps, confidence: float = 0.95) -> Estimate:
    """Correct the model by importance sampling its errors (Jiang and Li, 2016).

    It is unbiased if either the ratios or the model is right.
    """
    weights = np.exp(steps._log_weights)
    before = np.where(steps._t == 0, 1.0, np.roll(weights, 1))
    terms = weights * (steps.rewards - _needed(steps.q, "q")) + before * _needed(steps.v, "v")
    return _mean(steps._discounted(terms), steps.effective_episodes, confidence)


def _mean(returns: _Floats, effective: float, confidence: float) -> Estimate:
    if not 0 < confidence < 1:
        raise UsageError(f"confidence is {confidence}, but should be between 0 and 1.")
    value, margin = float(returns.mean()), math.inf
    if effective > 2 - 1e-9:
        error = float(returns.std(ddof=1)) / math.sqrt(len(returns))
        margin = error * _student_quantile((1 + confidence) / 2, effective - 1)
    return Estimate(value, value - margin, value + margin, float(effective))


def _student_quantile(probability: float, freedom: float) -> float:
    """Abramowitz and Stegun, 26.7.5. At 95% it is 11% short for one degree, and 1% for two."""
    z = NormalDist().inv_cdf(probability)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def _needed(column: _Floats | None, name: str) -> _Floats:
    if column is None:
        raise UsageError(f"This estimator needs {name}.")
    return column
