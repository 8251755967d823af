import math
from dataclasses import replace

import numpy as np
import pytest

from rollick.rl.offline import (
    LoggedSteps,
    direct_method,
    doubly_robust,
    importance_sampling,
    logged_return,
    weighted_importance_sampling,
)

# Two states and two actions. Each action has its own chance to end, so a policy sets the lengths.
GAMMA = 0.9
REWARDS = np.array([[0.0, 1.0], [2.0, -1.0]])
NEXT = np.array([[[0.2, 0.5], [0.4, 0.1]], [[0.3, 0.3], [0.1, 0.2]]])
LOGGING = np.array([[0.5, 0.5], [0.4, 0.6]])
TARGET = np.array([[0.7, 0.3], [0.7, 0.3]])
V = np.linalg.solve(
    np.eye(2) - GAMMA * np.einsum("sa,san->sn", TARGET, NEXT), (TARGET * REWARDS).sum(axis=1)
)
Q = REWARDS + GAMMA * NEXT @ V
ESTIMATORS = [importance_sampling, weighted_importance_sampling, direct_method, doubly_robust]


def play(episodes, seed, target=TARGET, q=Q):
    rng, rows = np.random.default_rng(seed), []
    who, s = np.arange(episodes), rng.integers(2, size=episodes)
    while len(who):
        a = (rng.random(len(who)) < LOGGING[s, 1]).astype(int)
        rows.append((who, s, a))
        s = (rng.random((len(who), 1)) > NEXT[s, a].cumsum(axis=1)).sum(axis=1)
        who, s = who[s < 2], s[s < 2]
    who, s, a = np.concatenate(rows, axis=1)
    s, a = (one[np.argsort(who, kind="stable")] for one in (s, a))
    with np.errstate(divide="ignore"):
        ratios = np.log(target / LOGGING)[s, a]
    v = (q * target).sum(axis=1)
    return LoggedSteps(np.bincount(who), REWARDS[s, a], GAMMA, ratios, q[s, a], v[s])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_converges_to_the_true_value(estimator):
    steps = play(200_000, seed=0)
    assert estimator(steps).value == pytest.approx(V.mean(), abs=0.02)
    assert abs(logged_return(steps).value - V.mean()) > 0.5


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_intervals_cover_the_true_value_as_often_as_they_say(estimator):
    found = [estimator(play(1000, seed), confidence=0.9) for seed in range(200)]
    assert 0.83 <= np.mean([one.low <= V.mean() <= one.high for one in found]) <= 0.96


def test_the_logging_policy_is_valued_at_its_logged_return():
    steps = play(50, seed=1, target=LOGGING)
    for estimator in (importance_sampling, weighted_importance_sampling):
        assert vars(estimator(steps)) == pytest.approx(vars(logged_return(steps)))


def test_doubly_robust_survives_a_wrong_model_or_wrong_ratios():
    steps = play(100_000, seed=2, q=Q * 0)
    assert doubly_robust(steps).value == pytest.approx(importance_sampling(steps).value)
    steps = play(100_000, seed=2, q=Q + 3)
    assert doubly_robust(steps).value == pytest.approx(V.mean(), abs=0.04)
    steps = play(100_000, seed=2)
    unweighted = replace(steps, log_ratios=0 * steps.log_ratios)
    assert doubly_robust(unweighted).value == pytest.approx(V.mean(), abs=0.02)


def test_weights_by_hand_with_an_action_that_the_target_never_takes():
    ratios = np.array([math.log(2), math.log(3), -np.inf, 0.0, math.log(0.5)])
    steps = LoggedSteps(np.array([2, 2, 1]), np.array([1.0, 10, 5, 5, 4]), 0.5, ratios)
    assert importance_sampling(steps).value == pytest.approx((2 + 0.5 * 60 + 2) / 3)
    weighted = weighted_importance_sampling(steps)
    assert weighted.value == pytest.approx(4 / 2.5 + 0.5 * 60 / 6.5)
    assert weighted.effective_episodes == pytest.approx(6.5**2 / 36.25)
    assert (weighted.low, weighted.high) == (-math.inf, math.inf)


def test_long_episodes_do_not_overflow_the_weighted_estimate():
    steps = LoggedSteps(np.full(3, 2000), np.ones(6000), 1.0, np.full(6000, 2.0))
    assert weighted_importance_sampling(steps).value == pytest.approx(2000)
