import io
from importlib.resources import files

import numpy as np
import pytest
from grpc_tools import protoc

from rollick.envs.unity import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    ObservationSpec,
    ObservationType,
)
from rollick.envs.unity.demos import DemoError, DemoReader, DemoWriter, Records

CAMERA = ObservationSpec((3, 5, 7), (1, 2, 2), ObservationType.DEFAULT, "camera")
VECTOR = ObservationSpec((4,), (1,), ObservationType.DEFAULT, "vector")


def read_all(source, **options):
    with DemoReader(source, **options) as demo:
        ((records, actions),) = demo.batches(10_000)
    return demo, records, actions


def write_demo(path, package="3.0.0", image_type=np.uint8, count=9):
    rng = np.random.default_rng(0)
    done = np.arange(count) % 4 == 3
    records = Records(
        [rng.integers(256, size=(count, 3, 5, 7)).astype(image_type), rng.random((count, 4), "f")],
        np.arange(count, dtype=np.float32),
        done,
        done & (np.arange(count) > 4),
        np.zeros(count, np.int32),
        rng.random((count, 5)) < 0.7,
        np.zeros(count, np.int32),
        np.zeros(count, np.float32),
    )
    actions = ActionTuple(discrete=rng.integers(2, size=(count, 2)))
    spec = BehaviorSpec([CAMERA, VECTOR], ActionSpec(0, (2, 3)))
    with DemoWriter(path, "Grid?team=0", spec, package_version=package) as writer:
        writer.write(records, actions)
    return records, actions


def test_the_compiled_messages_are_those_of_the_proto_files(tmp_path):
    folder, out = files("rollick.envs.unity") / "_protos", tmp_path / "out"
    assert not protoc.main(["", f"-I{folder}", f"-o{out}", "--include_imports", "views.proto"])
    assert out.read_bytes() == (folder / "compiled.binpb").read_bytes(), "Run `nox -s protos`."


@pytest.mark.parametrize("package", ["1.0.8", "2.0.1", "3.0.0", "4.1.0"])
def test_what_is_written_reads_back(tmp_path, package):
    written, acted = write_demo(tmp_path / "a long name for a demo.demo", package)
    demo, records, actions = read_all(tmp_path / "a long name for a demo.demo")
    assert (demo.steps, demo.episodes, demo.mean_reward) == (9, 3, 12)
    assert (demo.behavior_name, demo.actions_lag) == ("Grid?team=0", True)
    assert demo.spec.action_spec == (0, (2, 3))
    for field in ("obs", "rewards", "done", "max_step", "masks"):
        np.testing.assert_equal(getattr(records, field), getattr(written, field))
    np.testing.assert_equal(actions.discrete, acted.discrete)


def test_batches_are_the_file_in_order_from_an_open_file_too(tmp_path):
    write_demo(tmp_path / "a.demo")
    demo = DemoReader(io.BytesIO((tmp_path / "a.demo").read_bytes()))
    found = [records.rewards.tolist() for records, _ in demo.batches(4)]
    assert found == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]


@pytest.mark.parametrize(("package", "order"), [("3.0.0", "HWC"), ("4.1.0", "CHW")])
def test_the_order_of_uncompressed_pixels_is_asked_for_not_guessed(tmp_path, package, order):
    written, _ = write_demo(tmp_path / "a.demo", package, np.float32)
    with pytest.raises(DemoError, match="pixel_order"):
        DemoReader(tmp_path / "a.demo")
    np.testing.assert_equal(read_all(tmp_path / "a.demo", pixel_order=order)[1].obs, written.obs)


def test_a_file_cut_anywhere_is_refused_as_it_is_opened(tmp_path):
    write_demo(tmp_path / "a.demo")
    whole = (tmp_path / "a.demo").read_bytes()
    for size in range(0, len(whole) - whole[0], 7):
        with pytest.raises(DemoError, match="cut off" if size >= 33 else "not a Unity demo"):
            DemoReader(io.BytesIO(whole[:size]))


def test_a_damaged_file_gives_no_other_error(tmp_path):
    write_demo(tmp_path / "a.demo", count=2)
    whole, refused = (tmp_path / "a.demo").read_bytes(), 0
    for at in range(len(whole)):
        for flip in (0x01, 0x84):
            try:
                read_all(io.BytesIO(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :]))
            except DemoError:
                refused += 1
    assert refused > len(whole) / 2


def test_an_unclosed_recording_and_an_lfs_pointer_say_what_they_are(tmp_path):
    DemoWriter(tmp_path / "a.demo", "A", BehaviorSpec([VECTOR], ActionSpec(1, ()))).close()
    with pytest.raises(DemoError, match="no records"):
        DemoReader(tmp_path / "a.demo")
    with pytest.raises(DemoError, match="git lfs pull"):
        DemoReader(io.BytesIO(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"))


def test_a_recording_is_never_overwritten(tmp_path):
    write_demo(tmp_path / "a.demo")
    with pytest.raises(FileExistsError):
        write_demo(tmp_path / "a.demo")


@pytest.mark.parametrize(
    ("name", "shapes", "actions", "transitions", "reward", "lag"),
    [
        ("test", [(8,)], (2, ()), 2122, 211.7, True),
        ("ExpertBasic", [(20,)], (0, (3,)), 62, 9.38, False),
        ("testdcvis", [(3, 84, 84), (0,)], (0, (3, 3, 3, 2)), 37, 0, False),
        ("testhybridvis", [(3, 84, 84), (1,)], (3, (2,)), 24, 4, True),
    ],
)
def test_what_unity_recorded(shared_data, name, shapes, actions, transitions, reward, lag):
    demo, records, _ = read_all(shared_data / "unity" / "demos" / f"{name}.demo")
    assert [one.shape[1:] for one in records.obs] == shapes
    assert (demo.spec.action_spec, demo.actions_lag) == (actions, lag)
    goes_on = ~records.done[:-1]
    assert goes_on.sum() == transitions
    assert records.rewards[1:][goes_on].sum() == pytest.approx(reward, abs=0.01)
