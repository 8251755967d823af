import numpy as np
import pytest
import safetensors.numpy

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint

EXAMPLE = Checkpoint({"steps": 7}, {"a/w": np.arange(6.0).reshape(2, 3).T, "b": np.array(3)})


@pytest.fixture
def file(tmp_path):
    EXAMPLE.write(Checkpoint.locate(tmp_path))
    return Checkpoint.locate(tmp_path)


def test_it_reads_back_from_its_file_or_its_run(file, tmp_path):
    for found in (Checkpoint.read(file), Checkpoint.read(tmp_path)):
        assert found.description == {"steps": 7}
        np.testing.assert_equal(found.tensors, EXAMPLE.tensors)


def test_no_cut_or_changed_byte_goes_unnoticed(file):
    whole = file.read_bytes()
    for index in range(len(whole)):
        changed = whole[:index] + bytes([whole[index] ^ 4]) + whole[index + 1 :]
        for damaged in (whole[:index], changed):
            file.write_bytes(damaged)
            with pytest.raises(UsageError, match=r"latest\.safetensors"):
                Checkpoint.read(file)


def test_a_later_format_and_a_foreign_file_are_refused_by_name(file):
    safetensors.numpy.save_file({}, file, {"rollick_format": "2"})
    with pytest.raises(UsageError, match="format version 2"):
        Checkpoint.read(file)
    safetensors.numpy.save_file({"w": np.ones(1)}, file)
    with pytest.raises(UsageError, match="not a Rollick checkpoint"):
        Checkpoint.read(file)


def test_what_is_missing_is_named(file, tmp_path):
    with pytest.raises(UsageError, match="no best checkpoint"):
        Checkpoint.read(tmp_path, "best")
    with pytest.raises(UsageError, match="no run at"):
        Checkpoint.read(tmp_path / "elsewhere")


def test_a_failed_write_leaves_the_old_file_and_no_litter(file, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        Checkpoint({"steps": 8}, {}).write(file)
    assert Checkpoint.read(file).description == {"steps": 7}
    assert list(file.parent.iterdir()) == [file]
