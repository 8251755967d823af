"""Training with sampling in other processes."""

import os
import sys
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import psutil
import pytest

import rollick.runtime as rt
from rollick.envs import EnvError, EnvFactory, UsageError
from rollick.envs.testing import Clock, Faulty, Fragile
from rollick.rl.evaluation import RolloutWorker, WorkerSet
from rollick.rl.policy import Policy
from rollick.rl.trainer import Trainer
from rollick.runtime import testing

SMALL = dict(seed=0, num_envs=3, workers=2, rollout_steps=16, epochs=2, eval_every=0)
ROLLOUT = 48

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test file.


@pytest.fixture(autouse=True)
def runtime():
    yield
    rt.shutdown()


def state(trainer):
    return {name: one.numpy().copy() for name, one in trainer.algorithm.state_dict().items()}


def test_workers_see_the_envs_of_one_process_and_act_with_current_weights_and_statistics():
    make = EnvFactory(partial(Clock, (2, 9)))
    policy = Policy(Clock().observation_space, Clock().action_space)
    local, workers = RolloutWorker(make(3), policy), WorkerSet(make, policy, [2, 1])
    local.reset(7), workers.reset(7)
    for _ in range(3):
        for weight in policy.parameters():
            weight.data.normal_(0, 0.3)
        wanted, found = local.sample(60), workers.sample(60)
        batch = found.batches["default"]
        assert (found.steps, len(set(batch["agents"]))) == (60, 3)
        for key in ("obs", "next_obs", "t", "terminated"):
            np.testing.assert_array_equal(batch[key], wanted.batches["default"][key])
        assert sorted(found.episodes["default"].returns) == sorted(
            wanted.episodes["default"].returns
        )
        chosen = policy.get_actions(batch["obs"])
        likeliest = np.exp(chosen.log_probs)
        chances = np.where(chosen.raw_action == batch["actions"], likeliest, 1 - likeliest)
        np.testing.assert_allclose(np.exp(batch["log_probs"]), chances, atol=1e-5)
        policy.encoder.update(batch["obs"])
    workers.close()


def test_a_run_with_workers_repeats_and_resumes_bit_for_bit(tmp_path):
    env = dict(env="Pendulum-v1", env_kwargs={"max_episode_steps": 8})
    with Trainer(env, **SMALL) as whole, Trainer(env, out=tmp_path, **SMALL) as first:
        whole.train(4 * ROLLOUT), first.train(2 * ROLLOUT)
    with Trainer.load(tmp_path) as second:
        second.train(2 * ROLLOUT)
    np.testing.assert_equal(state(second), state(whole))


def test_a_worker_that_crashes_or_hangs_is_replaced_and_one_that_always_does_ends_the_run(
    tmp_path, caplog
):
    with Trainer(
        partial(Fragile, tmp_path), worker_timeout=4, out=tmp_path / "run", **SMALL
    ) as trainer:
        for fault in ("none", "crash", "hang"):
            (tmp_path / fault).touch()
            trainer.train(ROLLOUT)
        assert (trainer.result.steps, trainer.result.return_mean) == (3 * ROLLOUT, 4)
        assert ["died" in caplog.messages[0], "no rollout in 4 s" in caplog.messages[1]] == [
            True,
            True,
        ]
        (tmp_path / "always").touch()
        with pytest.raises(EnvError, match="died, 4 times in a row"):
            trainer.train(ROLLOUT)
    assert Policy.load(tmp_path / "run").encoder.leaves[0].count == 3 * ROLLOUT


def test_closing_closes_the_workers_envs_and_ends_them(tmp_path):
    with Trainer(partial(Fragile, tmp_path), **SMALL) as trainer:
        trainer.train(ROLLOUT)
    pids = {int(file.name.split()[1]) for file in tmp_path.glob("closed *")} - {os.getpid()}
    assert len(pids) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_a_bad_value_in_a_worker_is_the_same_error_as_here():
    spoil = partial(Faulty, field="reward", value=np.nan)
    with (
        Trainer(Clock, wrappers=[spoil], **SMALL | {"workers": 1}) as trainer,
        pytest.raises(EnvError) as raised,
    ):
        trainer.train(ROLLOUT)
    assert str(raised.value) == "Clock returned NaN in its reward (agent 0)."


def test_what_workers_cannot_do_is_refused():
    numbers = (n for n in range(3))
    with pytest.raises(UsageError, match="can be pickled"):
        Trainer(lambda: numbers and Clock(), **SMALL)
    with pytest.raises(UsageError, match="only 3 envs"):
        Trainer(Clock, **SMALL | {"workers": 4})


def test_stepping_envs_in_helper_processes_changes_nothing(monkeypatch):
    gymnasium.register("Ticking-v0", "rollick.envs.testing:Clock", kwargs={"length": (3, 30)})
    monkeypatch.setattr("rollick.rl.trainer._sampling._SELF_CONTAINED", ("rollick.",))
    runs = []
    for processes in (1, 3):
        monkeypatch.setattr("rollick.envs._factory.choose_processes", lambda *_, n=processes: n)
        with Trainer("Ticking-v0", **SMALL | {"workers": "auto", "num_envs": 5}) as trainer:
            trainer.train(400)
            rows = [{k: v for k, v in row.items() if "second" not in k} for row in trainer.history]
            runs.append((state(trainer), rows, type(trainer._env).__name__))
    np.testing.assert_equal(runs[0][:2], runs[1][:2])
    assert [run[2] for run in runs] == ["GymnasiumAdapter", "VectorAdapter"]


@pytest.mark.ray
def test_training_goes_on_when_a_node_of_the_cluster_is_killed(caplog):
    with testing.private_ray(), testing.ray_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
        rt.init(cluster.address)

        def kill_a_node(trainer, metrics):
            if metrics["steps"] == 3 * 2048:
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        with Trainer("CartPole-v1", seed=0, workers=2, callbacks=[kill_a_node]) as trainer:
            assert trainer.train().reason == "return"
        rt.shutdown()
    assert any("a new one takes its place" in message for message in caplog.messages)
