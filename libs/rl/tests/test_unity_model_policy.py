"""Models for Unity as frozen policies."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete, Tuple

from rollick.envs import Behavior, EnvFactory, UsageError
from rollick.envs.spaces import Layout
from rollick.envs.unity.player import build
from rollick.rl import ModelConfig, Policy, Trainer
from rollick.rl.unity import UnityModelPolicy, check_unity_model, export_unity

MOVE = Box(-1, 1, (2,))
REAL = {
    "3DBall": Behavior(Box(-1, 1, (8,)), MOVE),
    "Basic": Behavior(Box(0, 1, (20,)), MultiDiscrete([3])),
    "Hallway": Behavior(Tuple([Box(0, 1, (105,)), Box(0, 1, (3,))]), MultiDiscrete([5])),
    "GridWorldColab": Behavior(Box(0, 255, (3, 64, 84), np.uint8), MultiDiscrete([5])),
}

VERSION_2 = """
<ir_version: 6, opset_import: ["" : 9]>
model (float[n, 3] vector_observation, float[n, 2, 1, 1] visual_observation_0, INPUT) => (
    float[1] version_number, float[1] memory_size, float[1] is_continuous_control,
    float[1] action_output_shape, float[n, 5] action
) {
    version_number = Constant<value = float[1] {2}>()
    memory_size = Constant<value = float[1] {0}>()
    is_continuous_control = Constant<value = float[1] {KIND}>()
    action_output_shape = Constant<value = float[1] {5}>()
    seen = Flatten(visual_observation_0)
    joined = Concat<axis = 1>(vector_observation, seen)
    action = RESULT
}
"""


def real(name, shared_data, rows):
    file, space = shared_data / "unity" / "onnx" / f"{name}.onnx", REAL[name].observation_space
    space.seed(0)
    obs = Layout(space).pack([space.sample() for _ in range(rows)])
    return UnityModelPolicy.load(file, REAL[name]), obs, file


def inner(file, operator, feed):
    """Run the untouched model, and return the result of one of its operators and its outputs."""
    model = onnx.load(file)
    (name,) = (node.output[0] for node in model.graph.node if node.op_type == operator)
    model.graph.output.add(name=name)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = dict(zip([x.name for x in model.graph.output], session.run(None, feed), strict=True))
    return found[name], found


def test_a_real_continuous_model_acts_and_samples_as_it_does_by_itself(shared_data):
    policy, obs, file = real("3DBall", shared_data, 1)
    obs = np.repeat(obs * 0.1, 5000, 0)
    _, own = inner(file, "Exp", {"obs_0": obs})
    assert (policy.act(obs, explore=False).action == own["deterministic_continuous_actions"]).all()
    drawn = policy.act(obs, explore=True).action
    assert drawn.mean(0) == pytest.approx(own["continuous_actions"].mean(0), abs=0.04)
    assert drawn.std(0) == pytest.approx(own["continuous_actions"].std(0), abs=0.04)


def test_a_real_model_with_memory_remembers_and_needs_no_deterministic_output(shared_data):
    policy, obs, file = real("Hallway", shared_data, 8)
    state = np.zeros((8, policy.state_size), np.float32)
    feed = {"obs_0": obs["0"], "obs_1": obs["1"], "action_masks": np.ones((8, 5), np.float32)}
    memory = np.zeros((8, 1, 128), np.float32)
    for _ in range(3):
        chances, own = inner(file, "Softmax", feed | {"recurrent_in": memory})
        info = policy.act(obs, None, state, explore=False)
        state, memory = info.state, own["recurrent_out"]
        assert info.action[:, 0].tolist() == chances.argmax(1).tolist()
        assert state == pytest.approx(memory[:, 0], abs=1e-5)


def test_a_real_model_sees_bytes_as_floats_and_gets_the_masks(shared_data):
    policy, obs, file = real("GridWorldColab", shared_data, 10)
    mask = np.arange(5) != np.arange(10)[:, None] % 5
    feed = {"obs_0": np.float32(obs / 255), "action_masks": np.float32(mask)}
    (wanted,) = onnxruntime.InferenceSession(file).run(["discrete_actions"], feed)
    assert policy.act(obs, mask, explore=False).action.tolist() == wanted.tolist()
    assert policy.act(obs, explore=False).action.tolist() != wanted.tolist()


def test_a_real_models_choices_follow_its_softmax_and_the_seed(shared_data):
    policy, obs, file = real("Basic", shared_data, 1)
    obs = np.zeros((5000, 20), np.float32)
    chances, _ = inner(file, "Softmax", {"obs_0": obs, "action_masks": obs[:, :3] + 1})
    draws = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        draws.append(policy.act(obs, explore=True).action[:, 0].tolist())
    assert draws[0] == draws[2] != draws[1]
    assert np.bincount(draws[0], minlength=3) / 5000 == pytest.approx(chances[0], abs=0.02)


def version_2(folder, actions, **parts):
    text = VERSION_2
    for key, part in parts.items():
        text = text.replace(key, part)
    onnx.save(onnx.parser.parse_model(text), file := folder / "old.onnx")
    check_unity_model(file)
    space = Tuple([Box(-9, 9, (1,)), Box(0, 255, (2, 1, 1), np.uint8), Box(-9, 9, (2,))])
    obs = Layout(space).pack([([1], [[[0]], [[255]]], [3, 2])] * 4000)
    return UnityModelPolicy.load(file, Behavior(space, actions)), obs


def test_version_2_gives_log_probabilities_to_choose_from(tmp_path):
    parts = {"INPUT": "float[n, 5] action_masks", "KIND": "0", "RESULT": "Identity(joined)"}
    policy, obs = version_2(tmp_path, MultiDiscrete([3, 2]), **parts)
    assert policy.act(obs[:1], explore=False).action.tolist() == [[1, 1]]
    assert policy.act(obs[:1], np.bool_([[1, 0, 1, 1, 0]]), explore=False).action.tolist() == [
        [2, 0]
    ]
    torch.manual_seed(0)
    share = policy.act(obs, explore=True).action[:, 1].mean()
    assert share == pytest.approx(np.e / (1 + np.e), abs=0.03)


def test_version_2_may_take_its_noise_as_an_input(tmp_path):
    parts = {"INPUT": "float[n, 5] epsilon", "KIND": "1", "RESULT": "Add(joined, epsilon)"}
    policy, obs = version_2(tmp_path, Box(-9, 9, (5,)), **parts)
    assert policy.act(obs[:1], explore=False).action.tolist() == [[1, 3, 2, 0, 1]]
    assert policy.act(obs, explore=True).action.std(0) == pytest.approx(np.ones(5), abs=0.1)


@pytest.fixture
def duel(tmp_path):
    game = f"unity:{build(tmp_path / 'Duel', 'duel')}"
    with EnvFactory(game)(1) as env:
        names, behavior = list(env.behaviors), next(iter(env.behaviors.values()))
    model = ModelConfig(memory="gru", memory_size=4, hidden=(8,))
    policy = Policy(behavior.observation_space, behavior.action_space, model)
    export_unity(policy, file := tmp_path / "Rival.onnx")
    config = {
        "policies": {"mine": {}, "rival": {"frozen": str(file)}},
        "mapping": dict(zip(names, ["mine", "rival"], strict=True)),
        "env_kwargs": {"lockstep": True},
    }
    return game, file, config | {"rollout_steps": 96, "epochs": 1, "seed": 0, "eval_every": 0}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_keeps_its_frozen_model_whatever_becomes_of_the_file(duel, workers, tmp_path):
    game, file, config = duel
    contents = file.read_bytes()
    with Trainer(game, workers=workers, out=tmp_path / "run", **config) as trainer:
        file.write_bytes(b"overwritten")
        assert trainer.train(200).gradient_steps > 0
    file.unlink()
    with Trainer.load(tmp_path / "run") as trainer:
        trainer.train(200)
        rival = trainer.policies["rival"]
        assert rival.get_weights()["model"].tobytes() == contents
        assert rival.state_size == 4


def test_one_seed_gives_one_run_against_a_frozen_model(duel):
    game, _, config = duel
    weights = []
    for _ in range(2):
        with Trainer(game, workers=0, **config) as trainer:
            trainer.train(400)
            weights.append(trainer.policy.get_weights())
    np.testing.assert_equal(*weights)


def test_a_model_for_another_behaviour_is_refused(duel):
    with pytest.raises(UsageError, match=r"Rival.onnx does not fit the behaviour:\n  discrete"):
        Trainer("CartPole-v1", policies={"mine": {}, "rival": {"frozen": str(duel[1])}})
