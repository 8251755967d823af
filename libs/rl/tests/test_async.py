"""V-trace, and training on rollouts that are streamed."""

import statistics
import sys
import time
from functools import partial

import cloudpickle
import numpy as np
import pytest
import torch

import rollick.runtime as rt
from rollick.envs import EnvError, EnvFactory
from rollick.envs.testing import Clock, Faulty, Fragile
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import AsyncSampler, estimate_advantages, vtrace
from rollick.rl.policy import Policy
from rollick.rl.trainer import Trainer
from rollick.runtime import testing

SMALL = dict(seed=0, num_envs=2, workers=2, rollout_steps=16, eval_every=0)

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test file.


@pytest.fixture(autouse=True)
def runtime():
    yield
    rt.shutdown()


def steps_of_one_agent(t, terminated, truncated):
    flags = {"terminated": np.array(terminated, bool), "truncated": np.array(truncated, bool)}
    return SampleBatch(agents=[0] * len(t), t=t, **flags)


def test_vtrace_worked_by_hand():
    batch = steps_of_one_agent([0, 1, 2, 0, 1], [0, 0, 0, 0, 1], [0, 0, 1, 0, 0])
    advantages, targets = vtrace(
        batch,
        rewards=np.array([1, 2, 3, 4, 5]),
        values=np.array([2, 4, 2, 8, 4]),
        next_values=np.array([4, 2, 6, 4, 99]),
        weights=np.array([0.5, 2, 0.25, 1, 0.5]),
        gamma=0.5,
    )
    # One-step errors: 1, -1, 4 (bootstrapped at the time limit), -2, 1 (not at the true end).
    # Weighted: 0.5, -2, 1, -2, 0.5. The trace after each step is cut at 1: 0.5, 1, ends, 1, ends.
    assert targets.tolist() == [
        2 + 0.5 + 0.25 * -1.5,
        4 - 2 + 0.5 * 1,
        2 + 1,
        8 - 2 + 0.5 * 0.5,
        4 + 0.5,
    ]
    # Each is the reward, plus the next target discounted, minus the value.
    assert advantages.tolist() == [
        1 + 2.5 / 2 - 2,
        2 + 3 / 2 - 4,
        3 + 6 / 2 - 2,
        4 + 4.5 / 2 - 8,
        5 - 4,
    ]


def test_vtrace_on_policy_is_gae_and_with_no_weight_trusts_the_values():
    rng = np.random.default_rng(0)
    batch = steps_of_one_agent(range(50), rng.random(50) < 0.1, rng.random(50) < 0.1)
    given = dict(zip(("rewards", "values", "next_values"), rng.normal(size=(3, 50)), strict=True))
    given |= {"gamma": 0.9, "gae_lambda": 0.8}
    gae = estimate_advantages(batch, **given)
    np.testing.assert_allclose(
        vtrace(batch, weights=np.ones(50), **given), [gae, gae + given["values"]]
    )
    np.testing.assert_array_equal(vtrace(batch, weights=np.zeros(50), **given)[1], given["values"])


def test_impalas_gradient_is_the_advantage_times_the_cut_off_ratio():
    impala = Trainer(Clock, algo="impala", workers=0).algorithm
    log_ratio = torch.tensor([0.5, 1.0, 4.0]).log().requires_grad_()
    terms = impala.policy_terms(log_ratio, log_ratio.exp(), torch.tensor([2.0, -3, 5]), {})
    assert torch.autograd.grad(terms["policy_loss"].sum(), log_ratio)[0].tolist() == [-1, 3, -5]


@pytest.mark.parametrize("algo", ["appo", "impala"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_captured_learning_equals_eager_learning(algo, env, caplog):
    trainers = [
        Trainer(env, algo=algo, capture=on, **SMALL | {"workers": 0}) for on in (True, False)
    ]
    for trainer in trainers:
        trainer.train(64)
    torch.testing.assert_close(
        *(one.algorithm.state_dict() for one in trainers), atol=2e-4, rtol=1e-3
    )
    assert not caplog.messages


@pytest.mark.parametrize("window", [1, 3])
def test_the_window_bounds_the_lag_which_is_reported_truly(window):
    policy = Policy(Clock().observation_space, Clock().action_space)
    sampler, found = AsyncSampler(EnvFactory(Clock), policy, [2], window=window), []
    for version in range(20):
        # The bias tells, through the log-probabilities, which weights a rollout came from.
        policy.network.dense[-1].weight.data.zero_()
        policy.network.dense[-1].bias.data[:] = torch.tensor([0, version / 10])
        rollout = sampler.sample(20)
        batch = rollout.batches["default"]
        chance = np.exp(batch["log_probs"][0, 0])
        used = round(10 * np.log(chance / (1 - chance)) * (1 if batch["actions"][0] else -1))
        found.append((rollout.metrics["policy_lag"], version - used))
        time.sleep(0.05)  # A slow learner, so that the worker gets as far ahead as it may.
    sampler.close()
    assert all(reported == real for reported, real in found)
    # One more if the credit overtakes the weights that were offered just before it.
    assert statistics.median_low(real for _, real in found[5:]) in (window, window + 1)


def test_training_goes_on_past_a_worker_that_crashes_or_hangs_which_is_replaced(tmp_path, caplog):
    with Trainer(partial(Fragile, tmp_path), algo="appo", worker_timeout=2, **SMALL) as trainer:
        for fault, message in {"crash": "died", "hang": "no rollout in 2 s"}.items():
            while (
                any(feed.is_starting for feed in trainer._worker._feeds.values())
                or not trainer.history
            ):
                trainer.train(320)
            (tmp_path / fault).touch()
            while not any(message in one for one in caplog.messages):
                trainer.train(320)
        assert (trainer.train(320).return_mean, len(caplog.messages)) == (4, 2)


def test_any_algorithm_can_sample_asynchronously_and_resume(tmp_path):
    with Trainer(Clock, algo="ppo", asynchronous=True, out=tmp_path, **SMALL) as trainer:
        trainer.train(320)
    with Trainer.load(tmp_path) as trainer:
        assert (trainer.train(320).steps, trainer.result.return_mean) == (640, 5)
        assert all("policy_lag" in row for row in trainer.history)


def test_a_bad_value_in_a_worker_stops_the_run_with_its_own_error():
    spoil = partial(Faulty, field="reward", value=np.nan, after=40)
    with Trainer(Clock, algo="impala", wrappers=[spoil], **SMALL) as trainer:  # noqa: SIM117
        with pytest.raises(EnvError, match=r"^Clock returned NaN in its reward"):
            trainer.train(10**6)


@pytest.mark.ray
@pytest.mark.parametrize("algo", ["appo", "impala"])
def test_it_solves_cartpole_on_a_cluster_that_loses_a_node(algo, caplog):
    with testing.private_ray(), testing.ray_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
        rt.init(cluster.address)

        def kill_a_node(trainer, metrics):
            if metrics["steps"] > 10_000 and cluster.worker_nodes:
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        with Trainer(
            "CartPole-v1", algo=algo, seed=0, workers=2, callbacks=[kill_a_node]
        ) as trainer:
            assert trainer.train().reason == "return"
            while not caplog.messages:
                trainer.train(2048)
        rt.shutdown()
    assert "a new one takes its place" in caplog.messages[0]
