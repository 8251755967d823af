"""Models that the official trainer exports, beside its own networks. See `nox -s mlagents`."""

import os
import subprocess

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete, Tuple

from rollick.envs import Behavior
from rollick.envs.spaces import Entities, Goal, Layout
from rollick.rl.unity import UnityModelPolicy, check_unity_model

PYTHON = os.environ.get("MLAGENTS_PYTHON")
pytestmark = [pytest.mark.peers, pytest.mark.skipif(not PYTHON, reason="use `nox -s mlagents`")]

EXPORT = """
import functools, sys
import numpy as np, torch
from mlagents_envs.base_env import *
from mlagents.trainers.policy.torch_policy import TorchPolicy
from mlagents.trainers.settings import NetworkSettings
from mlagents.trainers.torch_entities.model_serialization import ModelSerializer
from mlagents.trainers.torch_entities.networks import SimpleActor

# ML-Agents was written for the exporter that PyTorch no longer chooses by default.
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
torch.manual_seed(0)
is_sac = sys.argv[1] == "sac"
sensors = [((5,), (1,), 0), ((3, 24, 20), (1, 2, 2), 0), ((4, 3), (4, 1), 0), ((2,), (1,), 1)]
specs = [
    ObservationSpec(shape, tuple(map(DimensionProperty, axes)), ObservationType(kind), "")
    for shape, axes, kind in sensors
]
network = NetworkSettings(hidden_units=16, memory=NetworkSettings.MemorySettings(8, 16))
options = {"conditional_sigma": is_sac, "tanh_squash": is_sac}
policy = TorchPolicy(0, BehaviorSpec(specs, ActionSpec(2, (3, 2))), network, SimpleActor, options)
ModelSerializer(policy).export_policy_model("model")

obs = [torch.randint(256, (6, *one.shape)) / 255 for one in specs]
before = torch.randn(1, 6, 16)
with torch.no_grad():
    features, after = policy.actor.network_body(obs, memories=before, sequence_length=1)
    found = policy.actor.action_model._get_dists(features, torch.ones(6, 5))
    continuous = found.continuous.deterministic_sample() / (1 if is_sac else 3)
    discrete = torch.stack([one.probs.argmax(1) for one in found.discrete], 1)
np.savez("found", *obs, before=before[0], after=after[0], continuous=continuous, discrete=discrete)
"""


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_a_model_with_every_kind_of_sensor_acts_as_its_network_does(trainer, tmp_path):
    subprocess.run([PYTHON, "-I", "-c", EXPORT, trainer], cwd=tmp_path, check=True)
    check_unity_model(file := tmp_path / "model.onnx")
    image = Box(0, 255, (3, 24, 20), np.uint8)
    space = Tuple([Box(0, 1, (5,)), image, Entities(0, 1, (4, 3)), Goal(0, 1, (2,))])
    actions = Tuple([Box(-1, 1, (2,)), MultiDiscrete([3, 2])])
    with np.load(tmp_path / "found.npz") as found:
        obs = [found[f"arr_{n}"] for n in range(4)]
        obs[1] = np.uint8(np.rint(obs[1] * 255))
        policy = UnityModelPolicy.load(file, Behavior(space, actions))
        info = policy.act(Layout(space).join(obs), None, found["before"], explore=False)
        assert info.action["0"] == pytest.approx(found["continuous"], abs=1e-5)
        assert info.action["1"].tolist() == found["discrete"].tolist()
        assert info.state == pytest.approx(found["after"], abs=1e-5)
