"""Rollick and its stand-in, beside the official packages. `nox -s mlagents` runs these."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from rollick.envs.unity._messages import POOL
from rollick.envs.unity.demos import DemoReader
from rollick.envs.unity.player import pictures, record

PYTHON = os.environ.get("MLAGENTS_PYTHON")
pytestmark = [
    pytest.mark.peers,
    pytest.mark.skipif(not PYTHON, reason="it listens on every interface: use `nox -s mlagents`"),
    # For the arrays that NumPy 1 has pickled.
    pytest.mark.filterwarnings("ignore:numpy.core"),
]
ECHOES = ["00000000-0000-0000-0000-000000000007", "60ccf7d0-4f7e-11ea-b238-784f4387d1f7"]


@pytest.fixture
def run(tmp_path):
    def call(package, function, *arguments):
        python = [PYTHON, "-I"] if package == "mlagents_envs" else [sys.executable]
        script, out = Path(__file__).with_name("either_api.py"), tmp_path / "out"
        subprocess.run([*python, script, package, function, out, *map(str, arguments)], check=True)
        return pickle.loads(out.read_bytes())

    return call


def assert_same(ours, theirs):
    if isinstance(theirs, np.ndarray):
        # A mean of channels may be rounded otherwise.
        tolerance = 1e-6 if theirs.ndim >= 3 and 1 in theirs.shape[-3:-2] else 0
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, strict=True)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def definitions(files):
    """Return all that matters on the wire, and every name, by full name."""
    found = {}

    def add(scope, messages, enums):
        for enum in enums:
            found[f"{scope}.{enum.name}"] = {one.name: one.number for one in enum.value}
        for message in messages:
            oneofs = [one.name for one in message.oneof_decl]
            found[f"{scope}.{message.name}"] = {
                one.name: (one.number, one.type, one.label, one.type_name, one.options.packed,
                           one.HasField("oneof_index") and oneofs[one.oneof_index])
                for one in message.field
            }  # fmt: skip
            add(f"{scope}.{message.name}", message.nested_type, message.enum_type)

    for file in map(FileDescriptorProto.FromString, files):
        assert file.syntax == "proto3"
        add(file.package, file.message_type, file.enum_type)
        for service in file.service:
            found[f"{file.package}.{service.name}"] = [
                (
                    one.name,
                    one.input_type,
                    one.output_type,
                    one.client_streaming,
                    one.server_streaming,
                )
                for one in service.method
            ]
    return found


def test_our_messages_match_theirs_field_for_field(run):
    ours = definitions([POOL.FindFileByName("communicator.proto").serialized_pb])
    assert ours == definitions(run("mlagents_envs", "descriptors"))
    assert len(ours) == 30


IMAGES = [{"shape": [n, 9, 8], "png": png} for n in (1, 3, 4, 6) for png in (True, False)]
AWKWARD = dict(teams=2, ends=0.1, dies=0.5, asks=0.5, group_size=3, masks=True)


@pytest.mark.parametrize(
    ("package", "games"),
    [
        ("3.0.0", ["ball", "corridor", "reach", dict(game="grid", goals=True, appears_at=9)]),
        ("3.0.0", ["dungeon", dict(game="duel", turns=True)]),
        ("3.0.0", [dict(sensors=[[3], [4, 2]], continuous=2, branches=[3, 200], **AWKWARD)]),
        ("4.1.0", [dict(sensors=IMAGES, areas=2, ends=0.1)]),
        ("2.0.1", ["dungeon", "reach"]),
        ("1.0.7", ["ball", dict(branches=[2, 3], masks=True)]),
    ],
)
def test_both_apis_return_the_same_from_the_same_player(run, make_build, package, games):
    build = make_build(*games, package_version=package, echo_channels=ECHOES)
    ours, theirs = (run(one, "play", build, 150) for one in ("rollick", "mlagents_envs"))
    assert any(len(one.get("interrupted", ())) for one in theirs[0] if isinstance(one, dict))
    assert_same(ours, theirs)


@pytest.mark.parametrize("package", ["2.0.1", "3.0.0", "4.0.0"])
def test_where_theirs_is_wrong_ours_has_the_known_pixels(run, make_build, package):
    game = dict(sensors=[{"shape": [3, 9, 8], "png": False}])
    build = make_build(game, package_version=package, echo_channels=ECHOES)
    ours, theirs = (
        run(one, "play", build, 1)[0][1]["obs"][0] for one in ("rollick", "mlagents_envs")
    )
    known = pictures((3, 9, 8)).tolist()
    assert all(image in known for image in np.rint(ours * 255).tolist())
    assert not any(image in known for image in np.rint(theirs * 255).tolist())
    np.testing.assert_array_equal(theirs.reshape(-1, 9, 8, 3).transpose(0, 3, 1, 2), ours)


def assert_demo_reads_the_same(run, path):
    action_spec, theirs = run("mlagents_envs", "demo", path)
    with DemoReader(path, uint8_images=False) as demo:
        ((records, actions),) = demo.batches(10_000)
    assert (demo.spec.action_spec, len(records)) == (action_spec, len(theirs))
    taken = np.hstack([actions.continuous, actions.discrete])
    for row, (obs, reward, done, action) in enumerate(theirs):
        assert_same([one[row] for one in records.obs], obs)
        assert (records.rewards[row], records.done[row]) == (reward, done)
        assert taken[row].tolist() == (action or [0] * taken.shape[1])


@pytest.mark.parametrize("name", ["test", "ExpertBasic", "testdcvis", "testhybridvis"])
def test_what_unity_recorded_decodes_the_same(run, shared_data, name):
    assert_demo_reads_the_same(run, shared_data / "unity" / "demos" / f"{name}.demo")


@pytest.mark.parametrize("game", ["grid", "reach"])
def test_they_read_what_the_stand_in_records(run, tmp_path, game):
    record(tmp_path / "a.demo", game, 50)
    assert_demo_reads_the_same(run, tmp_path / "a.demo")


def test_their_trainer_launches_the_stand_in_and_trains_on_it(make_build, tmp_path):
    settings = "{max_steps: 3000, summary_freq: 1000, hyperparameters: {buffer_size: 1024}"
    (tmp_path / "a.yaml").write_text(f"behaviors: {{3DBall: {settings}, trainer_type: ppo}}}}")
    command = [PYTHON, "-I", "-m", "mlagents.trainers.learn", "a.yaml", "--env", make_build()]
    # Its status is not checked: the export at its end fails on any recent PyTorch.
    result = subprocess.run(
        [*command, "--num-envs=2"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3DBall. Step: 3000" in result.stdout + result.stderr
