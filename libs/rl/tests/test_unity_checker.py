"""The checker, on ML-Agents' own models and on written-out ones with one fault each."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest

from rollick.envs import UsageError
from rollick.envs.unity import ActionSpec, BehaviorSpec, ObservationSpec
from rollick.rl.unity import check_unity_model

SOUND = """
<ir_version: 6, opset_import: ["" : 9]>
model (
    float[n, 2] obs_0, float[n, 1] obs_1, float[n, 5] action_masks, float[n, 1, 4] recurrent_in
) => (
    float[1] version_number, float[1] memory_size, float[1] continuous_action_output_shape,
    float[1, 2] discrete_action_output_shape, float[n, 2] continuous_actions,
    float[n, 2] deterministic_continuous_actions, int64[n, 2] discrete_actions,
    float[n, 1, 4] recurrent_out
) {
    version_number = Constant<value = float[1] {3}>()
    memory_size = Constant<value = float[1] {4}>()
    continuous_action_output_shape = Constant<value = float[1] {2}>()
    discrete_action_output_shape = Constant<value = float[1, 2] {3, 2}>()
    continuous_actions = Tanh(obs_0)
    deterministic_continuous_actions = Abs(obs_0)
    discrete_actions = Cast<to = 7>(obs_0)
    recurrent_out = Neg(recurrent_in)
}
"""


def written(folder, changes=()):
    text = SOUND
    for old, new in dict(changes).items():
        text, count = re.subn(old, new, text)
        assert count
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def spec_of(shapes, continuous, branches):
    sensors = [ObservationSpec(shape, (), None, "") for shape in shapes]
    return BehaviorSpec(sensors, ActionSpec(continuous, branches))


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("3DBall", spec_of([(8,)], 2, ())),
        ("Basic", spec_of([(20,)], 0, (3,))),
        ("Hallway", spec_of([(105,), (3,)], 0, (5,))),
        ("GridWorldColab", spec_of([(3, 64, 84)], 0, (5,))),
    ],
)
def test_the_real_models_pass_for_their_own_behaviours_alone(name, spec, shared_data):
    file = shared_data / "unity" / "onnx" / f"{name}.onnx"
    check_unity_model(file)
    check_unity_model(file, spec)
    with pytest.raises(UsageError, match="does not fit"):
        check_unity_model(file, spec_of([(8,)], 0, (5,)))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({'"" : 9': '"" : 17'}, "opset: is 17"),
        ({"Tanh": "Det"}, "Det: Unity's inference packages lack"),
        ({"Tanh": "com.microsoft.Tanh"}, "com.microsoft.Tanh: "),
        ({"obs_1": "velocity"}, "velocity: Unity feeds no input"),
        ({"obs_1": "obs_2"}, "obs_1: there is no such input"),
        ({"obs_1": "vector_observation"}, "vector_observation: Unity does not feed"),
        ({r"float\[n, 1] obs_1": "uint8[n, 1] obs_1"}, "obs_1: is uint8"),
        ({r"\[n, 1] obs_1": "[1, 1] obs_1"}, "obs_1: its batch axis should be free"),
        ({r"\[n, 1] obs_1": "[n, k] obs_1"}, "obs_1: only its batch axis"),
        ({r"\[n, 1] obs_1": "[n] obs_1"}, "obs_1: should have a batch axis"),
        ({"version_number": "version"}, "version_number: there is no such output"),
        ({r"\{3}": "{4}"}, "version_number: is 4"),
        ({r"float(\[1] (version|\{3))": r"int64\1"}, "version_number: is int64"),
        ({r"\[1] version": "[2] version", r"\[1] \{3": "[2] {3, 3"}, "version_number: should be"),
        ({r"\{3}": "{2}"}, "memory_size: a model of version 2"),
        ({"memory_size": "size"}, "memory_size: there is no such output"),
        ({r"\{4}": "{-4}"}, "memory_size: is -4"),
        ({r"\{4}": "{0}"}, "recurrent_in: is an input, but memory_size is 0"),
        ({r"\{4}": "{6}"}, "recurrent_in: has shape (1, 4)"),
        ({"recurrent_in": "obs_2"}, "recurrent_in: there is no such input"),
        ({"recurrent_out": "out"}, "recurrent_out: there is no such output"),
        ({"action_masks": "obs_2"}, "action_masks: there is no such input"),
        ({"5] action_masks": "4] action_masks"}, "action_masks: has shape (4,)"),
        ({"_actions": "_moves"}, "continuous_actions, discrete_actions: there is neither"),
        ({"continuous_action_output": "x"}, "continuous_action_output_shape: there is no such"),
        ({r"\{2}": "{0}"}, "continuous_action_output_shape: should be positive"),
        ({r"\{2}": "{3}"}, "continuous_actions: has shape (3, 2) for 3 agents, not (3, 3)"),
        ({r"Tanh\(obs_0": "ReduceSum<axes = [0]>(obs_0"}, "continuous_actions: has shape (1, 2)"),
        ({r"Abs\(obs_0": "Abs(obs_1"}, "deterministic_continuous_actions: has shape (3, 1)"),
        ({"int64": "float", "to = 7": "to = 1"}, "discrete_actions: is float32"),
    ],
)
def test_each_violation_is_named(changes, fault, tmp_path):
    with pytest.raises(UsageError, match=re.escape(f"\n  {fault}")):
        check_unity_model(written(tmp_path, changes))


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        (spec_of([(2,), (3,)], 2, (3, 2)), "obs_1: has shape (1,), but the behaviour gives (3,)"),
        (spec_of([(2,), (1,), (7,)], 2, (3, 2)), "obs_2: there is no such input"),
        (spec_of([(2,)], 2, (3, 2)), "obs_1: the behaviour has no sensor"),
        (spec_of([(2,), (1,)], 0, (3, 2)), "continuous_actions: the model has 2"),
        (spec_of([(2,), (1,)], 2, (2, 3)), "discrete_actions: the model has branches (3, 2)"),
    ],
)
def test_each_misfit_is_named(spec, fault, tmp_path):
    check_unity_model(file := written(tmp_path), spec_of([(2,), (1,)], 2, (3, 2)))
    with pytest.raises(UsageError, match=re.escape(f"\n  {fault}")):
        check_unity_model(file, spec)


def test_a_file_that_is_no_whole_model_is_refused(tmp_path):
    file = written(tmp_path)
    with pytest.raises(UsageError, match="Cannot read"):
        check_unity_model(tmp_path / "absent.onnx")
    for contents in (b"", b"version https://git-lfs", file.read_bytes()[:200]):
        (tmp_path / "bad.onnx").write_bytes(contents)
        with pytest.raises(UsageError, match="is damaged or is not an ONNX model"):
            check_unity_model(tmp_path / "bad.onnx")
    model = onnx.load(file)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(9), "weights"))
    onnx.save(model, file, save_as_external_data=True, size_threshold=0)
    with pytest.raises(UsageError, match="should be one file"):
        check_unity_model(file)
    with pytest.raises(UsageError, match="does not run"):
        check_unity_model(written(tmp_path, {r"Tanh\(obs_0": "Tanh(nothing"}))
