import base64
import gzip
import io
import json
import logging
import math
import pickle
import tracemalloc
import zipfile
from collections import Counter
from itertools import islice

import fsspec
import gymnasium
import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rollick.envs import UsageError
from rollick.rl import SampleBatch
from rollick.rl.offline import (
    DataError,
    DatasetReader,
    InputConfig,
    InputReader,
    IOContext,
    JsonReader,
    MixedInput,
    ShuffledInput,
    open_input,
    summarize,
)

PENDULUM = dict(observation_space=Box(-8, 8, (3,)), action_space=Box(-2, 2, (1,)))


def packed(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def record(steps=3, episode=7, first=0, ends=True, **changes):
    t = range(first, first + steps)
    columns = dict(
        type="SampleBatch",
        obs=[[i, 0.5] for i in t],
        new_obs=[[i + 1, 0.5] for i in t],
        actions=[i % 2 for i in t],
        rewards=[float(i) for i in t],
        dones=[ends and i == t[-1] for i in t],
        eps_id=[episode] * steps,
    )
    return {name: one for name, one in (columns | changes).items() if one is not None}


def rows_of(batch):
    columns = {name: one for name, one in batch.items() if name != "type"}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def lines(*records):
    return "".join(json.dumps(one) + "\n" for one in records)


@pytest.fixture
def save(tmp_path):
    def write(*records, name="data.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(lines(*records))
        return path

    return write


def read(path, config=None, **context):
    reader = DatasetReader(path, IOContext(InputConfig.parse(config or {}), **context))
    return SampleBatch.concat(list(reader))


def same(a, b):
    assert set(a) == set(b)
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name)


@pytest.mark.parametrize(
    ("name", "steps", "episodes", "reward_sum"),
    [
        ("rllib/cartpole/small.json", 102, 3, 102),
        ("rllib/cartpole/large.json", 4137, 21, 4137),
        ("rllib/cartpole/cartpole-v1.jsonl", 102, 3, 102),
        ("rllib/cartpole/cartpole-v1_large", 4137, 21, 4137),
        ("rllib/pendulum/small.json", 40, 1, -306.37),
        ("rllib/pendulum/large.json", 6000, 30, -6291.88),
        ("rllib/pendulum/pendulum_expert_sac_50eps.zip", 10000, 50, -8736.70),
        ("rllib/pendulum/pendulum-v1_large", 6000, 30, -6291.88),
    ],
)
def test_real_files_give_their_counts(shared_data, name, steps, episodes, reward_sum):
    found = summarize(DatasetReader(shared_data / name).parts())["default"]
    assert (found.steps, found.episodes) == (steps, episodes)
    assert found.reward_sum == pytest.approx(reward_sum, abs=0.01)


@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
def test_real_parquet_equals_its_json_twin(shared_data, env):
    folder = shared_data / "rllib" / env
    same(read(folder / "large.json"), read(folder / f"{env}-v1_large"))


def test_the_expert_pendulum_data_needs_its_units_stated(shared_data):
    path = shared_data / "rllib/pendulum/pendulum_expert_sac_50eps.zip"
    with pytest.raises(DataError, match=r"input_config\.action_units"):
        read(path, **PENDULUM)
    batch = read(path, {"action_units": "normalized"}, **PENDULUM)
    # The env itself says whether these torques lead to those observations.
    env = gymnasium.make("Pendulum-v1").unwrapped
    for row in range(0, 10_000, 500):
        cos, sin, speed = batch["obs"][row]
        env.state = np.array([math.atan2(sin, cos), speed])
        stepped = env.step(batch["actions"][row])[0]
        np.testing.assert_allclose(stepped, batch["next_obs"][row], atol=1e-4)


def test_real_data_in_env_units_needs_no_setting(shared_data, caplog):
    spaces = gymnasium.make("Pendulum-v1")
    spaces = dict(observation_space=spaces.observation_space, action_space=spaces.action_space)
    batch = read(shared_data / "rllib/pendulum/large.json", time_limit=200, **spaces)
    assert batch["actions"].max() == pytest.approx(8995.268)
    assert (batch["terminated"].sum(), batch["truncated"].sum()) == (0, 30)
    assert "Were they normalised?" in caplog.text


@pytest.mark.parametrize("steps", [3, 300])
def test_every_layout_of_the_same_steps_reads_alike(save, tmp_path, steps):
    first, second = record(steps), record(steps, episode=2)
    expected = read(save(first, second))
    assert expected["t"].tolist() == [*range(steps)] * 2
    assert expected["agents"].tolist() == [0] * steps + [1] * steps
    assert np.flatnonzero(expected["terminated"]).tolist() == [steps - 1, 2 * steps - 1]
    assert expected["next_obs"][2].tolist() == [3, 0.5]

    rows, text = rows_of(first) + rows_of(second), lines(first, second).encode()
    same(expected, read(save(*rows)))
    same(expected, read(save(rows)))
    same(expected, read(save(*[row | {"obs": packed(np.array(row["obs"]))} for row in rows])))
    for protocol in (3, 4, 5):
        obs = packed(np.array(first["obs"]), protocol)
        turned = packed(np.asfortranarray(first["obs"]).astype(">f8"), protocol)
        same(expected, read(save(first | {"obs": obs}, second | {"obs": turned})))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("inner/a.json", text)
        zipped.writestr("__MACOSX/inner/._a.json", b"\0\5")
    windows = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").rstrip()
    for contents in (gzip.compress(text), archive.getvalue(), windows):
        (tmp_path / "data.json").write_bytes(contents)
        same(expected, read(tmp_path / "data.json"))
    for table in (rows, [first, second]):
        pq.write_table(pa.Table.from_pylist(table), tmp_path / "data.parquet", row_group_size=2)
        same(expected, read(tmp_path / "data.parquet"))
    assert sorted(one.name for one in tmp_path.iterdir()) == ["data.json", "data.parquet"]


def test_episodes_are_followed_across_lines_files_and_each_other(save, tmp_path):
    save(record(2, 1, ends=False), record(1, 2, ends=False), name="set/part-9.json")
    save(record(2, 2, 1), record(1, 1, 2), record(1, 1), name="set/part-10.json")
    batch = read(tmp_path / "set")
    assert batch["agents"].tolist() == [0, 0, 0, 1, 1, 1, 2]
    assert batch["t"].tolist() == batch["obs"][:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    same(batch, read(tmp_path / "set/part-*.json"))


def test_a_horizon_tells_time_limits_from_ends_only_where_the_file_does_not(save):
    batch = read(save(record(3), record(2, 1), record(3, 2, ends=False)), {"horizon": 3})
    assert np.flatnonzero(batch["truncated"]).tolist() == [2, 7]
    assert np.flatnonzero(batch["terminated"]).tolist() == [4]
    modern = record(3, dones=None, terminateds=[0, 0, 1], truncateds=[0, 0, 0])
    assert read(save(modern), time_limit=3)["terminated"].tolist() == [False, False, True]


def test_several_policies_are_read_one_at_a_time(save):
    red = record(4, type=None, agent_index=[0, 1, 0, 1], dones=[0, 0, 1, 1])
    blue = record(1, type=None, obs=[[1, 2, 3]], new_obs=packed(np.ones((1, 3))))
    path = save(dict(type="MultiAgentBatch", count=2, policy_batches=dict(red=red, blue=blue)))
    counts = {
        name: (s.steps, s.episodes) for name, s in summarize(JsonReader(path).parts()).items()
    }
    assert counts == {"red": (4, 2), "blue": (1, 1)}
    assert read(path, {"policy_id": "red"})["rewards"].tolist() == [0, 2, 1, 3]
    with pytest.raises(DataError, match=r"line 1: .*\['red', 'blue'\].*policy_id"):
        read(path)
    with pytest.raises(DataError, match="Did you mean 'blue'"):
        read(path, {"policy_id": "blu"})


def test_what_python_writes_beyond_json_is_read(save):
    path = save(record(action_dist_inputs=[[-math.inf, 0]] * 3, action_prob=[0.5, 1, 0.25]))
    reader = DatasetReader(path)
    np.testing.assert_allclose(np.exp(reader.next()["log_probs"]), [0.5, 1, 0.25], rtol=1e-6)
    assert reader.unused_columns == ["action_dist_inputs"]


@pytest.mark.parametrize("shape", [b"[2, 1]", pickle.dumps((2, 1))])
def test_ray_datas_tensors_get_their_shape(tmp_path, shape):
    table = pa.Table.from_pylist(rows_of(record()))
    tensor = {"ARROW:extension:name": "ray.data.arrow_tensor_v2", "ARROW:extension:metadata": shape}
    fields = [one.with_metadata(tensor) if "obs" in one.name else one for one in table.schema]
    pq.write_table(pa.table(table.columns, schema=pa.schema(fields)), tmp_path / "a.parquet")
    assert read(tmp_path)["obs"][2].tolist() == [[2], [0.5]]


def test_foreign_columns_can_be_named(save):
    path = save(record(obs=None, state=[[9, 9]] * 3))
    with pytest.raises(DataError, match=r"no column 'obs'.*input_config\.columns\.obs"):
        read(path)
    assert read(path, {"columns": {"obs": "state"}})["obs"].tolist() == [[9, 9]] * 3


def test_flattened_and_nested_observations_take_the_envs_form(save):
    space = Dict(cell=Discrete(3, start=1), rest=Tuple([Box(0, 9, (2,)), MultiDiscrete([2, 2])]))
    space.seed(0)
    members = [space.sample() for _ in range(3)]
    flat = [gymnasium.spaces.flatten(space, one).tolist() for one in members]
    as_json = json.loads(json.dumps(members, default=lambda one: one.tolist()))
    for obs in (flat, packed(np.array(members, object))):
        found = read(save(record(obs=obs, new_obs=obs)), observation_space=space)["obs"]
        assert found["cell"].tolist() == [one["cell"] for one in as_json]
        assert found["rest"]["0"].tolist() == [one["rest"][0] for one in as_json]
        assert found["rest"]["1"].tolist() == [one["rest"][1] for one in as_json]


@pytest.mark.parametrize(
    ("actions", "bounds", "expected"),
    [
        ([-1.9, 0.1, 0.3], (-2, 2), [-1.9, 0.1, 0.3]),
        ([-1, 0, 0.5], (300, 500), [300, 400, 450]),
        ([-1, 0, 0.5], (-1, 1), [-1, 0, 0.5]),
        ([-1, 0, 0.5], (-2, 2), None),
        ([0.1, 0.2, 0.9], (0, 1), None),
        ([-0.5, 0.2, 2.7], (-2, 2), None),
        ([-0.5, 0.2, 2.7], (-100, 100), None),
    ],
)
def test_units_are_inferred_only_where_one_fits(save, actions, bounds, expected):
    path, space = save(record(actions=[[one] for one in actions])), Box(*bounds, (1,))
    if expected is None:
        with pytest.raises(DataError, match="action_units"):
            read(path, action_space=space)
    else:
        np.testing.assert_allclose(read(path, action_space=space)["actions"][:, 0], expected, 1e-6)


def test_densities_change_with_their_units(save):
    path = save(record(actions=[[0.5]] * 3, action_prob=[0.5] * 3))
    batch = read(path, {"action_units": "normalized"}, action_space=Box(0, 8, (1,)))
    assert batch["actions"][0] == 6
    assert np.exp(batch["log_probs"][0]) == pytest.approx(1 / 8)


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(rewards=[1.0]), "unequal length.*rewards has 1"),
        (dict(vf_preds=[1.0]), "unequal length.*vf_preds has 1"),
        (dict(obs=[[1, 2], [1], [1, 2, 3]]), r"obs has shape \(1,\)"),
        (dict(obs=[[1, 2, 3]] * 3), "obs has the shape"),
        (dict(obs=[[1, 2, 3]] * 3, new_obs=[[1, 2, 3]] * 3), r"\(3,\), but Box.*has \(2,\)"),
        (dict(actions=[0, 1, 2]), r"\[2\], which is outside Discrete\(2\)"),
        (dict(actions=[0, 0.5, 1]), "outside Discrete"),
        (dict(rewards=[1, None, 2]), "rewards"),
        (dict(rewards=[1, math.nan, 2]), "rewards holds a NaN"),
        (dict(rewards=[1, "2", 2]), "'2'"),
        (dict(dones=[0, 2, 1]), "true or false"),
        (dict(new_obs=None), "no column 'new_obs'"),
        (dict(obs=packed(np.zeros((3, 2)))[:-40]), "cut off"),
        (dict(obs="hello"), "neither numbers nor"),
        (dict(obs=packed(np.array(["a", "b", "c"]))), "not one of numbers"),
    ],
)
def test_bad_lines_are_refused_with_file_line_and_cause(save, changes, cause, padding):
    path = save(record(), record(infos=["x" * padding] * 3, **changes), record())
    with pytest.raises(DataError, match=rf"data\.json, line 2: .*{cause}"):
        read(path, observation_space=Box(-9, 9, (2,)), action_space=Discrete(2))


def test_a_bad_step_is_found_among_rows(save, tmp_path):
    rows = rows_of(record(5))
    rows[3]["obs"] = [1.0]
    with pytest.raises(DataError, match=r"line 4: .*obs"):
        read(save(*rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"a\.parquet, row 4: obs has 1 entries"):
        read(tmp_path / "a.parquet")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    text, path = lines(record(), record()).encode(), tmp_path / "a.json"
    for size in range(len(text) // 2 + 1, len(text) - 1):
        path.write_bytes(text[:size])
        with pytest.raises(DataError, match=r"a\.json, line 2: the line is cut off"):
            read(path)
    path.write_bytes(gzip.compress(text)[:-9])
    with pytest.raises(DataError, match=r"a\.json cannot be read"):
        read(path)
    pq.write_table(pa.Table.from_pylist(rows_of(record())), path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"a\.parquet cannot be read"):
        read(path)


def test_a_pickle_cannot_run_code(save, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for value in (Toucher(), np.array([Toucher()] * 3), {"a": Toucher()}):
        with pytest.raises(DataError, match=r"line 1: in obs, .*open, which could run code"):
            read(save(record(obs=packed(value))))
    assert not (tmp_path / "touched").exists()


def test_a_pickle_cannot_supply_pointers_or_claim_memory(save):
    class Pointers:
        def __reduce__(self):
            return np._core.numeric._frombuffer, (bytes(24), np.dtype(object), (3,), "C")

    tree = [0]
    for _ in range(60):
        tree = [tree, tree]
    memo = base64.b64encode(lz4.frame.compress(b"\x80\x04Nr\xff\xff\xff\x0f.")).decode()
    for text, cause in ((packed(Pointers()), "type"), (packed(tree), "repeats"), (memo, "size")):
        with pytest.raises(DataError, match=cause):
            read(save(record(obs=text)))


def test_what_inflates_past_the_limit_is_refused(save, tmp_path):
    limit = {"max_bytes": 100_000}
    with pytest.raises(DataError, match=r"line 1: .*inflates past the limit of 100,000"):
        read(save(record(obs=packed(np.zeros((3, 10**5))))), limit)
    with pytest.raises(DataError, match="line 1: the line is longer"):
        read(save(record(infos=["x" * 10**5] * 3)), limit)
    (tmp_path / "a.gz").write_bytes(gzip.compress((b" " * 999 + b"\n") * 5000))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", b"\n" * 10**7)
    wide = rows_of(record(1, obs=[[0.0] * 10**6]))
    pq.write_table(pa.Table.from_pylist(wide), tmp_path / "a.parquet")
    for name in ("a.gz", "a.zip", "a.parquet"):
        with pytest.raises(DataError, match=rf"{name}.*inflate.*max_bytes"):
            read(tmp_path / name, limit)


def test_what_a_folder_holds_besides_data_is_named(save, tmp_path, caplog):
    with pytest.raises(DataError, match="There is no data at"):
        DatasetReader(tmp_path / "absent")
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DataError, match="holds no file that ends in"):
        DatasetReader(tmp_path)
    save(record(), name="run [1]/A.JSON")
    with caplog.at_level(logging.WARNING):
        assert len(read(tmp_path)) == len(read(tmp_path / "run [1]")) == 3
    assert "notes.txt" in caplog.text


def test_urls_are_read_through_fsspec():
    fsspec.filesystem("memory").pipe("/reading/a.json", lines(record()).encode())
    assert len(read("memory://reading")) == len(read("memory://reading/*.json")) == 3


@pytest.mark.parametrize("files", [1, 7])
def test_shards_hold_each_step_once(save, tmp_path, files):
    for file in range(files):
        first = range(5 * file, 5 * file + 5)
        save(*[record(3, one, 3 * one) for one in first], name=f"set/{file}.json")
    shards = [read(tmp_path / "set", worker_index=index, num_workers=3) for index in range(3)]
    whole = SampleBatch.concat(shards)
    assert sorted(whole["rewards"]) == list(range(15 * files))
    assert set(Counter(whole["agents"].tolist()).values()) == {3}


def test_memory_does_not_grow_with_the_data(save):
    path, peaks = save(*[record(2000, episode) for episode in range(10)]), []
    for copies in (2, 20):
        tracemalloc.start()
        assert sum(map(len, DatasetReader([path] * copies))) == 20_000 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


class Ones(InputReader):
    def __init__(self, context=None, rows=7):
        self.rows = rows

    def __iter__(self):
        ones = np.ones(self.rows, int)
        pairs = np.ones((self.rows, 2))
        yield SampleBatch(
            obs=pairs, next_obs=pairs, actions=ones, rewards=-ones,
            terminated=ones, truncated=0 * ones, agents=0 * ones, t=0 * ones,
        )  # fmt: skip


def test_mixing_gives_each_source_its_share_of_rows(save):
    context = IOContext(sampler=Ones(rows=3).next)
    mixed = MixedInput({str(save(record(500))): 0.7, "sampler": 0.1 + 0.2}, context, rows=50)
    batches = list(islice(mixed, 2000))
    live = np.concatenate([batch["rewards"] < 0 for batch in batches])
    assert live.mean() == pytest.approx(0.3, abs=0.005)
    assert len({batch["agents"][0] for batch in batches}) == 2
    with pytest.raises(UsageError, match="live experience"):
        MixedInput({"sampler": 1})
    with pytest.raises(UsageError, match="weights"):
        MixedInput({Ones: -1})


def test_shuffling_neither_loses_nor_repeats_a_row(save):
    reader = ShuffledInput(DatasetReader([save(record(9000))] * 3), rows=5000, seed=0)
    first, second = (SampleBatch.concat(list(reader))["rewards"] for _ in range(2))
    assert sorted(first) == sorted(second) == sorted([*range(9000)] * 3)
    assert np.mean(np.diff(first) == 1) < 0.01
    assert not np.array_equal(first, second)


def test_a_users_reader_is_checked_like_a_file():
    fitted = open_input(Ones, IOContext(observation_space=Box(0, 1, (2,)))).next()
    assert (fitted["obs"].dtype, fitted["terminated"].dtype) == (np.float32, np.bool_)
    with pytest.raises(DataError, match=r"Ones, batch 1: obs has the shape \(2,\)"):
        open_input(Ones(), IOContext(observation_space=Box(0, 1, (5,)))).next()
    with pytest.raises(DataError, match="holds no transitions"):
        open_input(Ones(rows=0)).next()
