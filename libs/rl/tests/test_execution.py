import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rollick.rl.batch import SampleBatch
from rollick.rl.execution import (
    DivergedError,
    Learner,
    RewardScaler,
    StateCritic,
    Target,
    ValueEstimator,
    discounted_sums,
    estimate_advantages,
    standardize,
)
from rollick.rl.models import ModelConfig, Recall
from rollick.rl.policy import Policy

RNG = partial(np.random.default_rng, 0)


def trajectories(agents, t, endings, **columns):
    """``endings`` has a letter a row: T for terminated, c for cut short, or a dot."""
    flags = np.array(list(endings))
    return SampleBatch(
        agents=agents, t=t, terminated=flags == "T", truncated=flags == "c", **columns
    )


def test_advantages_worked_by_hand():
    batch = trajectories([0, 0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 0, 3, 4], ".c.T..T")
    found = estimate_advantages(
        batch,
        rewards=np.ones(7),
        values=np.array([1, 2, 3, 4, 5, 6, 7]),
        next_values=np.array([2, 10, 4, 99, 20, 7, 99]),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # The one-step errors are 1, 4 (bootstrapped), 0, -3 (not), 6 (bootstrapped), -1.5 and -6.
    assert found.tolist() == [1 + 4 / 4, 4, 0 - 3 / 4, -3, 6, -1.5 - 6 / 4, -6]


@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 0.99, 1])), max_size=70))
def test_discounted_sums_equal_a_plain_loop(pairs):
    wanted = [0.0]
    for term, discount in reversed(pairs):
        wanted.insert(0, term + discount * wanted[0])
    terms, discounts = np.array(pairs).reshape(-1, 2).T
    np.testing.assert_allclose(discounted_sums(terms, discounts), wanted[:-1], atol=1e-9)


def test_standardising_one_value_or_equal_ones_stays_finite():
    assert standardize(np.array([3.0])).tolist() == [3]
    assert standardize(np.array([3.0, 3.0])).tolist() == [0, 0]
    assert standardize(np.array([1.0, 5.0])) == pytest.approx([-1, 1])


def test_the_reward_scale_follows_returns_across_rollouts_but_not_across_episodes():
    scaler = RewardScaler(gamma=0.5)
    scaler(trajectories([0, 0, 1], [0, 1, 0], "..T", rewards=[4.0, 2, 1]))
    scaled = scaler(trajectories([0, 0, 1], [2, 0, 0], "c..", rewards=[1.0, 6, 2]))
    returns = np.array([4, 4, 1, 3, 6, 2])
    np.testing.assert_allclose(scaled, np.array([1, 6, 2]) / np.sqrt(np.mean(returns**2)))


def test_rewards_that_are_all_zero_stay_zero():
    assert RewardScaler(0.9)(trajectories([0], [0], ".", rewards=[0.0])).tolist() == [0]


def test_the_bootstrap_value_is_that_of_the_final_observation():
    policy = Policy(Box(-9, 9, (1,)), Discrete(2))
    obs, next_obs = np.array([[[0], [1], [0], [1], [5]], [[1], [2], [1], [3], [6]]], np.float32)
    batch = trajectories([0, 0, 0, 0, 1], [0, 1, 0, 1, 5], ".c...", obs=obs, next_obs=next_obs)
    critic = StateCritic(policy)
    found = ValueEstimator(policy, critic, rows=3)(batch)
    wanted = [critic.dense(torch.tensor(one)).detach() for one in (obs, next_obs)]
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_critics_memory_spans_rollouts_and_bootstraps_from_before_the_reset():
    policy = Policy(Box(-9, 9, (1,)), Discrete(2), ModelConfig(memory="lstm", memory_layers=2))
    critic = StateCritic(policy)
    estimate = ValueEstimator(policy, critic, rows=4)

    def values_along(*obs):
        features, _ = critic.trunk([torch.tensor(obs)[:, None]], Recall(length=len(obs)))
        return critic.dense(features).flatten().tolist()

    def rollout(t, endings, obs, next_obs):
        columns = {"obs": np.float32(obs)[:, None], "next_obs": np.float32(next_obs)[:, None]}
        batch = trajectories([3] * len(t), t, endings, **columns)
        return [one.ravel() for one in estimate(batch, estimate.states(batch))]

    rollout([0, 1], "..", [1, 2], [2, 3])
    values, next_values = rollout([2, 0], "c.", [3, 5], [4, 6])
    old, new = values_along(1.0, 2, 3, 4), values_along(5.0, 6)
    np.testing.assert_allclose(
        [values, next_values], [[old[2], new[0]], [old[3], new[1]]], atol=1e-6
    )


def test_a_target_shares_nothing_stays_in_eval_mode_and_gets_the_statistics():
    def build():
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    online = build()
    learner = Learner(online, squared_error(online))
    target, before = Target(build(), online, learner), copy.deepcopy(online.state_dict())
    learner.learn(regression(8), {"learning_rate": 0.1}, minibatch_size=8, epochs=1, rng=RNG())
    torch.testing.assert_close(target.network.state_dict(), before)
    target.follow(0.25)
    found, after = target.network.state_dict(), online.state_dict()
    torch.testing.assert_close(found["2.bias"], before["2.bias"].lerp(after["2.bias"], 0.25))
    assert found["1.running_mean"].equal(after["1.running_mean"])
    assert after["1.running_mean"].any()
    assert not target.network.training


def regression(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return SampleBatch(x=x, y=np.sin(x).sum(1))


def squared_error(network):
    return lambda batch, _: {"loss": (network(batch["x"])[:, 0] - batch["y"]) ** 2}


@pytest.mark.parametrize("count", [1, 50, 64, 3001])
@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
@pytest.mark.parametrize("capture", [True, False])
def test_steps_equal_pytorchs_adam_whether_padded_sharded_or_plain(
    count, max_grad_norm, capture, caplog
):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 128), nn.Tanh(), nn.Linear(128, 128), nn.Linear(128, 1))
    ours[0].bias.requires_grad = False
    theirs, batch = copy.deepcopy(ours), regression(count)
    ours.unused = nn.Parameter(torch.ones(2))
    learner = Learner(ours, squared_error(ours), max_grad_norm=max_grad_norm, capture=capture)
    adam = torch.optim.Adam(theirs.parameters(), eps=1e-5)
    for rate in (1e-3, 3e-4, 0, 1e-3):
        found = learner.learn(
            batch, {"learning_rate": rate}, minibatch_size=3001, epochs=1, rng=RNG()
        )
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        loss = squared_error(theirs)({key: torch.tensor(batch[key]) for key in batch}, {})[
            "loss"
        ].mean()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or np.inf)
        adam.step()
        assert found == pytest.approx({"loss": loss.item(), "grad_norm": norm.item()}, rel=1e-3)
    for name, wanted in theirs.state_dict().items():
        torch.testing.assert_close(ours.state_dict()[name], wanted, atol=2e-5, rtol=0)
    assert not caplog.messages


@pytest.mark.parametrize(("count", "steps"), [(96, 3), (97, 4), (5, 1)])
def test_an_epoch_weighs_every_row_once_in_minibatches_of_nearly_equal_size(count, steps):
    layer, seen = nn.Linear(1, 1), []

    def loss(batch, _):
        losses = layer(batch["id"][:, None])[:, 0]
        losses.register_hook(lambda weights: seen.append(batch["id"][weights > 0].tolist()))
        return {"loss": losses}

    learner = Learner(layer, loss, capture=False)
    batch = SampleBatch(id=np.arange(count, dtype=np.float32))
    learner.learn(batch, {"learning_rate": 0}, minibatch_size=32, epochs=1, rng=RNG())
    assert len(seen) == steps == learner.optimizer.steps
    assert sorted(row for rows in seen for row in rows) == list(range(count))
    assert max(map(len, seen)) - min(map(len, seen)) <= 1


def test_varying_batches_and_settings_do_not_keep_recapturing():
    layer, rng = nn.Linear(3, 1), RNG()
    learner = Learner(layer, squared_error(layer))
    for count in rng.integers(450, 512, 30):
        learner.learn(
            regression(count, count),
            {"learning_rate": 1 / count},
            minibatch_size=32,
            epochs=1,
            rng=rng,
        )
    assert learner._descend.captures == 1


def test_a_step_trains_dropout_and_batch_norm_captured_as_eager(caplog):
    states = []
    for capture in (True, False):
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        )
        learner = Learner(network.eval(), squared_error(network), capture=capture)
        learner.learn(
            regression(64), {"learning_rate": 0.01}, minibatch_size=16, epochs=2, rng=RNG()
        )
        assert (network.training, network[1].num_batches_tracked) == (False, 8)
        states.append(network.state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)
    assert not caplog.messages


def test_a_gradient_that_is_not_finite_raises():
    layer = nn.Linear(3, 1)
    learner = Learner(layer, lambda b, _: {"loss": (layer(b["x"])[:, 0] * 0).sqrt()})
    with pytest.raises(DivergedError, match="grad_norm"):
        learner.learn(regression(8), {"learning_rate": 0.1}, minibatch_size=8, epochs=1, rng=RNG())
