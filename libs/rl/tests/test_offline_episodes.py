"""Data that is spread over lines, files, archives and shards."""

import base64
import json
import pickle
import zipfile

import lz4.frame
import numpy as np
import pytest
from gymnasium.spaces import Box

from rollick.rl import SampleBatch
from rollick.rl.offline import DataError, DatasetReader, InputConfig, IOContext, convert


def steps(places, **columns):
    """Return one line of a walk that is at each of these places in turn."""
    walk = dict(obs=[[x] for x in places], new_obs=[[x + 1] for x in places])
    plain = dict(actions=[0] * len(places), rewards=[*places], dones=[False] * len(places))
    return json.dumps(walk | plain | columns) + "\n"


def packed(value):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value))).decode()


def read(path, config=None, **context):
    reader = DatasetReader(path, IOContext(InputConfig.parse(config or {}), **context))
    return SampleBatch.concat(list(reader))


@pytest.mark.parametrize("pattern", ["**", "**/*", "*"])
def test_a_glob_that_matches_a_folder_and_its_files_reads_each_once(tmp_path, pattern):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "b" / "data.json").write_text(steps([0, 1, 2]))
    assert len(read(tmp_path / pattern)) == 3


def test_a_shard_keeps_the_time_limit_of_an_episode_that_spans_files(tmp_path):
    for file in range(4):
        t = [(3 * file + row) % 4 for row in range(3)]
        (tmp_path / f"{file}.json").write_text(steps(t, dones=[one == 3 for one in t]))
    shards = [read(tmp_path, time_limit=4, worker_index=n, num_workers=2) for n in range(2)]
    whole = SampleBatch.concat(shards)
    assert whole["t"].tolist() == whole["rewards"].tolist()
    assert (len(whole), whole["terminated"].sum(), whole["truncated"].sum()) == (12, 0, 3)


def test_files_that_number_their_steps_are_shared_out_whole(tmp_path):
    (tmp_path / "0.json").write_text(steps([0, 1], t=[0, 1]))
    (tmp_path / "1.json").write_text(steps([2], t=[2]))
    assert read(tmp_path, worker_index=1, num_workers=2)["t"].tolist() == [2]


@pytest.mark.parametrize("ids", [{}, {"eps_id": [0, 0]}])
def test_an_episode_goes_on_in_another_file_only_from_where_it_stopped(tmp_path, ids):
    for file, places in enumerate([[0, 1], [2, 3], [0, 1]]):
        (tmp_path / f"{file}.json").write_text(steps(places, **ids))
    batch = read(tmp_path)
    assert batch["t"].tolist() == [0, 1, 2, 3, 0, 1]
    assert batch["agents"].tolist() == [0, 0, 0, 0, 1, 1]


def test_a_horizon_ends_every_episode_where_nothing_else_does(tmp_path):
    t = [0, 1, 2, 0, 1, 0, 1, 2, 0, 1, 2, 0]
    (tmp_path / "data.json").write_text(steps(t, dones=[row == 4 for row in range(12)]))
    batch = read(tmp_path, {"horizon": 3})
    assert batch["t"].tolist() == t
    assert np.flatnonzero(batch["truncated"]).tolist() == [2, 7, 10]
    assert np.flatnonzero(batch["terminated"]).tolist() == [4]
    assert batch["agents"].tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 3, 4]


def test_a_zip_is_read_in_the_order_of_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for number in range(12):
            archive.writestr(f"part-{number}.json", steps([number]))
    assert read(tmp_path / "data.zip")["rewards"].tolist() == list(range(12))


def test_a_zip_of_our_own_json_keeps_its_spaces(tmp_path):
    (tmp_path / "data.json").write_text(steps([0, 1]))
    context = IOContext(observation_space=Box(0, 9, (1,)))
    convert(DatasetReader(tmp_path / "data.json", context), tmp_path / "logs", "json")
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for file in (tmp_path / "logs").iterdir():
            archive.write(file, f"logs/{file.name}")
    (part,) = DatasetReader(tmp_path / "logs.zip").parts()
    assert (len(part.batch), part.description.observation_space) == (2, Box(0, 9, (1,)))


def test_an_ending_that_only_a_later_step_has_is_not_dropped(tmp_path):
    step = dict(obs=[0], new_obs=[1], actions=0, rewards=1, terminated=False)
    rows = [step, step | {"truncated": True}]
    (tmp_path / "data.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(DataError, match="line 1: truncated is missing"):
        read(tmp_path)


def test_an_overshoot_changes_units_with_its_action(tmp_path):
    line = steps([0], actions=[[1.0, 0.5]], action_overshoot=[[0.25, 0.0]])
    (tmp_path / "data.json").write_text(line)
    batch = read(tmp_path, {"action_units": "normalized"}, action_space=Box(-2, 2, (2,)))
    assert (batch["actions"].tolist(), batch["overshoot"].tolist()) == ([[2, 1]], [[0.5, 0]])


def test_repeated_text_in_a_packed_column_counts_towards_the_limit(tmp_path):
    ids = packed(["x" * 1000] * 1000)
    (tmp_path / "data.json").write_text(steps([0] * 1000, eps_id=ids))
    with pytest.raises(DataError, match="line 1: in eps_id, a packed value repeats itself"):
        read(tmp_path, {"max_bytes": 100_000})


def test_a_packed_key_that_doubles_at_each_level_is_refused(tmp_path):
    key = ()
    for _ in range(20):
        key = key, key
    (tmp_path / "data.json").write_text(steps([0], obs=packed({key: [0]})))
    with pytest.raises(DataError, match="line 1: in obs, a packed tuple has over 10,000 parts"):
        read(tmp_path)


@pytest.mark.parametrize("last", [np.float32, np.int32, np.float64])
def test_short_packed_lines_each_keep_their_own_type(tmp_path, last):
    kinds = [np.float32, np.float32, last]
    lines = [steps([x], obs=packed(np.array([[x]], kind))) for x, kind in enumerate(kinds)]
    (tmp_path / "data.json").write_text("".join(lines))
    assert read(tmp_path)["obs"].tolist() == [[0], [1], [2]]
