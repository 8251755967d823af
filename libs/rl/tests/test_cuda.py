import numpy as np
import pytest
import torch

from rollick.envs.testing import Nearest, Spot
from rollick.rl import Policy, Trainer
from rollick.rl.policy import export_onnx

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SHORT_PENDULUM = {"env": "Pendulum-v1", "env_kwargs": {"max_episode_steps": 32}}


def trained(env, steps, **settings):
    trainer = Trainer(env, seed=0, device="cuda", rollout_steps=32, epochs=2, **settings)
    trainer.train(steps)
    return trainer


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_cuda_graphs_train_as_eager_pytorch_does(env, caplog):
    captured, eager = (trained(env, 768, capture=capture).algorithm for capture in (True, False))
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), atol=1e-4, rtol=1e-3)
    assert captured.learner._descend.captures == captured.policy._acting["explore"].captures == 1
    assert not caplog.messages


def test_a_gpu_run_resumes_exactly(tmp_path):
    trained(SHORT_PENDULUM, 512, out=tmp_path)
    resumed = Trainer.load(tmp_path)
    resumed.train(512)
    wanted = trained(SHORT_PENDULUM, 1024).algorithm.state_dict()
    torch.testing.assert_close(resumed.algorithm.state_dict(), wanted, atol=0, rtol=0)


def test_a_gpu_run_acts_exports_and_resumes_on_a_cpu(tmp_path):
    policy, obs = trained(SHORT_PENDULUM, 512, out=tmp_path).policy, np.eye(3)
    found = Policy.load(tmp_path).get_actions(obs).action
    np.testing.assert_allclose(found, policy.get_actions(obs).action, atol=1e-5)
    export_onnx(policy, tmp_path / "policy.onnx")
    assert Trainer.load(tmp_path, device="cpu").train(256).steps == 768


def test_it_solves_cartpole():
    assert Trainer("CartPole-v1", seed=0, device="cuda").train().reason == "return"


REPLAYED = {"learning_starts": 64, "train_every": 16, "buffer_size": 999, "minibatch_size": 32}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Taxi-v4", {"algo": "dqn", "atoms": 11, "prioritized": True, **REPLAYED}),
        ("Pendulum-v1", {"algo": "sac", "model.memory": "gru", "rewards.rnd": True, **REPLAYED}),
        ("Pendulum-v1", {"algo": "td3", "exploration": "ornstein_uhlenbeck", **REPLAYED}),
        (Spot, {"rollout_steps": 16, "epochs": 1, "model.memory": "lstm"}),
        (Nearest, {"rollout_steps": 16, "epochs": 1, "rewards.curiosity": True}),
    ],
)
def test_every_kind_of_model_and_update_is_a_cuda_graph_and_opens_on_a_cpu(
    env, settings, tmp_path, caplog
):
    captured, eager = (
        Trainer(env, seed=0, device="cuda", eval_every=0, capture=on, **settings)
        for on in (True, False)
    )
    for trainer in (captured, eager):
        trainer.train(256)
    states = [one.algorithm.state_dict() for one in (captured, eager)]
    torch.testing.assert_close(*states, atol=2e-3, rtol=1e-2)
    assert not caplog.messages
    captured.save(tmp_path)
    assert Trainer.load(tmp_path, device="cpu").train(128).steps == 384


def test_auto_takes_the_gpu_only_for_heavy_work():
    assert Trainer("CartPole-v1").config.device == "cpu"
    assert (
        Trainer(Spot).config.device == Trainer("Pendulum-v1", algo="sac").config.device == "cuda:0"
    )
