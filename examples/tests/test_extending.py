from functools import partial

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete

from rollick.envs.testing import Forbidden, Target
from rollick.rl import ModelConfig, Policy, Trainer
from rollick.rl.policy import export_onnx
from rollick.rl.unity import export_unity


def test_an_outside_algorithm_gets_masks_memory_and_checkpoints(data_file, tmp_path, caplog):
    algo, env = (
        f"{data_file('examples/own_algorithm.py')}:ExpectedSarsa",
        partial(Forbidden, length=2),
    )
    settings = dict(
        seed=0, train_every=4, learning_starts=64, minibatch_size=32, gamma=0.5, burn_in=0
    )
    model = {"memory": "gru", "memory_size": 8, "sequence_length": 2}
    Trainer(env, algo=algo, model=model, learning_rate=0.01, out=tmp_path, **settings).train(1024)
    assert Trainer.load(tmp_path, env=env).train(1024).best_eval_return == 2
    assert not caplog.messages


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_keras_model_is_captured_learns_resumes_and_exports(algo, data_file, tmp_path, caplog):
    model = {"custom": f"{data_file('examples/keras_model.py')}:Torso", "hidden": []}
    env = partial(Target, Discrete(3))
    trainer = Trainer(env, algo=algo, model=model, seed=0, rollout_steps=64, out=tmp_path)
    before = trainer.policy.get_weights()
    trainer.train(1536)
    Trainer.load(tmp_path, env=env).train(512)
    policy = Policy.load(tmp_path)
    changed = [name for name, one in policy.get_weights().items() if (one != before[name]).any()]
    assert sum("torso" in name for name in changed) == 4
    export_onnx(policy, tmp_path / "policy.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"obs": np.arange(3)}
    )
    assert found.tolist() == policy.get_actions([0, 1, 2]).action.tolist() == [0, 1, 2]
    assert not caplog.messages


def test_a_keras_model_exports_for_unity(data_file, tmp_path, caplog):
    model = ModelConfig(custom=f"{data_file('examples/keras_model.py')}:Torso")
    policy = Policy(Box(-1, 1, (4,)), Box(-100, 100, (2,)), model)
    export_unity(policy, tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).random((5, 4), np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (found,) = session.run(["deterministic_continuous_actions"], {"obs_0": obs})
    assert found == pytest.approx(policy.get_actions(obs).action, abs=1e-4)
    assert not caplog.messages
