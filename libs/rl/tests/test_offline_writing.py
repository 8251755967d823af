import json
import subprocess
import sys
import time

import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from rollick.envs import UsageError
from rollick.envs.spaces import Layout, split
from rollick.rl import SampleBatch
from rollick.rl.offline import (
    DataError,
    DatasetReader,
    Description,
    InputConfig,
    IOContext,
    JsonWriter,
    ParquetWriter,
    convert,
    summarize,
    whole_episodes,
)

SPACES = {
    "plain": (Box(-1, 1, (3,), np.float64), Box(-2, 2, (1,))),
    "nested": (
        Dict([("z", Box(0, 255, (40, 40, 3), np.uint8)), ("a", Tuple([Discrete(4)] * 11))]),
        Dict(go=Box(0, 5, (2, 2)), keys=MultiBinary(2)),
    ),
}


def episode(spaces, agent, length=5, ending="terminated"):
    for space in spaces:
        space.seed(agent)
    obs, actions = (Layout(one).pack([one.sample() for _ in range(length + 1)]) for one in spaces)
    t = np.arange(length)
    endings = {name: (t == length - 1) & (name == ending) for name in ("terminated", "truncated")}
    return SampleBatch(
        obs=obs[:-1], next_obs=obs[1:], actions=actions[1:], rewards=t / 3, **endings,
        agents=t * 0 + agent, t=t, log_probs=np.float32(-t / 7),
    )  # fmt: skip


def read(path, **context):
    return SampleBatch.concat(list(DatasetReader(path, IOContext(**context))))


def same(a, b):
    assert set(a) == set(b)
    for name in a:
        assert a[name].dtype == b[name].dtype
        for ours, theirs in zip(split(a[name]), split(b[name]), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


@pytest.mark.parametrize("writer", [ParquetWriter, JsonWriter])
@pytest.mark.parametrize("spaces", SPACES.values(), ids=SPACES)
def test_what_is_written_comes_back_in_any_format(tmp_path, writer, spaces):
    episodes = [episode(spaces, 0), episode(spaces, 1, ending="truncated")]
    described = Description(*spaces, "env")
    with writer(tmp_path / "a", max_file_bytes=1) as out:
        for rows in (slice(2), slice(2, 5)):
            out.write(
                SampleBatch.concat([one.take(rows) for one in episodes]), "default", described
            )
    expected = SampleBatch.concat(episodes)
    same(expected, SampleBatch.concat(list(whole_episodes(DatasetReader(tmp_path / "a")))))
    for format in ("parquet", "json", "minari"):
        convert(DatasetReader(tmp_path / "a"), folder := tmp_path / f"{format}-v0", format)
        same(expected, read(folder, observation_space=spaces[0], action_space=spaces[1]))
        assert DatasetReader(folder).description == described


@pytest.mark.parametrize("writer", [ParquetWriter, JsonWriter])
def test_policies_and_successive_episodes_are_kept_apart(tmp_path, writer):
    for _ in range(2):
        with writer(tmp_path) as out:
            for name in ("plain", "nested", "plain"):
                out.write(episode(SPACES[name], 0, ending=None), name)
    found = summarize(DatasetReader(tmp_path).parts())
    assert {name: one.episodes for name, one in found.items()} == {"plain": 4, "nested": 2}


_WRITE_FOR_EVER = """
import sys, numpy as np
from rollick.rl import SampleBatch, offline
t, obs = np.arange(1000), np.random.rand(1000, 50)
batch = SampleBatch(obs=obs, next_obs=obs, actions=t, rewards=t, terminated=t == 999,
                    truncated=t < 0, agents=0 * t, t=t)
writer = getattr(offline, sys.argv[1])(sys.argv[2], max_file_bytes=1)
while True:
    writer.write(batch)
"""


@pytest.mark.parametrize("writer", ["ParquetWriter", "JsonWriter"])
def test_a_killed_writer_leaves_its_finished_files_readable(tmp_path, writer):
    with subprocess.Popen([sys.executable, "-c", _WRITE_FOR_EVER, writer, tmp_path]) as process:
        while len(list(tmp_path.glob("rollick-*"))) < 4 and process.poll() is None:
            time.sleep(0.003)
        process.kill()
    (tmp_path / ".partial.rollick-1.parquet").write_bytes(b"PAR1 and no more")
    reader = DatasetReader(tmp_path)
    assert sum(map(len, reader)) == 1000 * len(reader.files) >= 3000


def test_minari_loads_what_we_convert(shared_data, tmp_path, monkeypatch):
    source = shared_data / "rllib/pendulum/pendulum_expert_sac_50eps.zip"
    convert(DatasetReader(source), tmp_path / "expert-v0", "minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("expert-v0")
    assert (dataset.total_steps, dataset.total_episodes) == (10_000, 50)
    assert np.mean([one.rewards.sum() for one in dataset]) == pytest.approx(-174.7, abs=0.05)
    assert dataset[0].observations.shape == (201, 3)
    # Converting settles nothing about the units.
    with pytest.raises(DataError, match="action_units"):
        read("minari:expert-v0", action_space=Box(-2, 2, (1,)))


def test_converting_keeps_old_dones_open_to_a_horizon(shared_data, tmp_path):
    convert(DatasetReader(shared_data / "rllib/pendulum/large.json"), tmp_path / "a")
    assert read(tmp_path / "a")["terminated"].sum() == 30
    assert read(tmp_path / "a", config=InputConfig(horizon=200))["truncated"].sum() == 30


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minaris_own_data_sets_are_read(tmp_path, storage):
    spaces = Dict(x=Box(0, 9, (1,))), Discrete(2)
    dataset = MinariStorage.new(tmp_path / "data", *spaces, data_format=storage)
    dataset.update_metadata({"dataset_id": "a-v0", "minari_version": minari.__version__})
    buffer = EpisodeBuffer(
        observations={"x": np.float32([[1], [2], [3]])},
        actions=np.array([1, 0]),
        rewards=[0.5, 2.0],
        terminations=[False, False],
        truncations=[False, True],
    )
    dataset.update_episodes([buffer, buffer])
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    batch = read(tmp_path)
    assert batch["obs"]["x"][:, 0].tolist() == [1, 2, 1, 2]
    assert batch["next_obs"]["x"][:, 0].tolist() == [2, 3, 2, 3]
    assert (batch["actions"].tolist(), batch["agents"].tolist()) == ([1, 0, 1, 0], [0, 0, 1, 1])
    assert batch["truncated"].tolist() == [False, True] * 2
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    # Without the spaces, Minari would import whatever the env's spec names.
    metadata = json.loads((path := tmp_path / "data/metadata.json").read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(DataError, match="would run code"):
        read(tmp_path)


def test_a_failed_conversion_leaves_nothing_and_overwrites_nothing(tmp_path):
    with JsonWriter(source := tmp_path / "a") as out:
        out.write(episode(SPACES["plain"], 0))
    with pytest.raises(UsageError, match="already exists"):
        convert(DatasetReader(source), source)
    (source / "z.json").write_text('{"obs": [')
    with pytest.raises(DataError, match="cut off"):
        convert(DatasetReader(source), tmp_path / "b")
    assert list(tmp_path.iterdir()) == [source]
