import numpy as np
import pytest

from rollick.envs.unity import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    ObservationSpec,
    ObservationType,
)
from rollick.envs.unity.demos import DemoWriter, Records
from rollick.rl import SampleBatch, Trainer
from rollick.rl.offline import DataError, DatasetReader, convert, summarize


def read(path):
    return SampleBatch.concat(list(DatasetReader(path)))


@pytest.mark.parametrize(
    ("name", "steps", "reward_sum"),
    [
        ("test", 2122, 211.7),
        ("ExpertBasic", 62, 9.38),
        ("testdcvis", 37, 0),
        ("testhybridvis", 24, 4),
    ],
)
def test_real_files_give_their_counts_and_convert(shared_data, tmp_path, name, steps, reward_sum):
    reader = DatasetReader(shared_data / f"unity/demos/{name}.demo")
    convert(reader, tmp_path / "copy")
    convert(reader, tmp_path / "copy-v0", "minari")
    for one in (reader, DatasetReader(tmp_path / "copy"), DatasetReader(tmp_path / "copy-v0")):
        found = summarize(one.parts())["default"]
        assert (found.steps, found.reward_sum) == (steps, pytest.approx(reward_sum, abs=0.005))


def test_a_lagging_action_is_paired_with_the_tilt_that_it_caused(shared_data):
    batch = read(shared_data / "unity/demos/test.demo")
    tilted = (batch["next_obs"] - batch["obs"])[:, 0]
    assert np.corrcoef(tilted, batch["actions"][:, 0])[0, 1] > 0.99


def test_an_old_files_action_is_paired_with_the_move_that_it_caused(shared_data):
    path = shared_data / "unity/demos/ExpertBasic.demo"
    batch = read(path)
    batch = batch.take(~batch["terminated"])
    moved = batch["next_obs"].argmax(1) - batch["obs"].argmax(1)
    np.testing.assert_array_equal(moved, np.array([0, -1, 1])[batch["actions"][:, 0]])
    with Trainer({"algo": "bc", "input": path}, steps=100, seed=0) as trainer:
        trainer.train()
    assert trainer.policy.get_action(batch["obs"][0]).action == batch["actions"][0]


def test_episodes_and_masks_are_followed_across_a_long_file(tmp_path):
    number = np.arange(2500)
    done, zeros = number % 8 == 7, np.zeros(2500, np.int32)
    masks = np.column_stack([number >= 0, number < 1500])
    obs = [np.float32(number[:, None])]
    records = Records(
        obs, np.float32(number), done, number % 16 == 15, zeros, masks, zeros, 0.0 * zeros
    )
    sensor = ObservationSpec((1,), (1,), ObservationType.DEFAULT, "count")
    with DemoWriter(
        tmp_path / "a.demo", "A", BehaviorSpec([sensor], ActionSpec(1, (2,)))
    ) as writer:
        writer.write(records, ActionTuple(number[:, None] / 4096, zeros[:, None]))
    batches = list(DatasetReader(tmp_path))
    batch = SampleBatch.concat(
        [one.select("obs", "actions", "rewards", "t", "agents") for one in batches]
    )
    first = number[:-1][~done[:-1]]
    assert batch["obs"][:, 0].tolist() == first.tolist()
    assert batch["rewards"].tolist() == (4096 * batch["actions"]["0"][:, 0]).tolist()
    assert batch["rewards"].tolist() == (first + 1).tolist()
    assert (batch["t"].tolist(), batch["agents"].tolist()) == ([*first % 8], [*first // 8])
    assert [sum(one[end].sum() for one in batches) for end in ("terminated", "truncated")] == [
        156
    ] * 2
    assert sum((~one["masks"]).sum() for one in batches if "masks" in one) == (first >= 1500).sum()

    (tmp_path / "a.demo").write_bytes((tmp_path / "a.demo").read_bytes()[:9000])
    with pytest.raises(DataError, match=r"a\.demo is cut off"):
        read(tmp_path)
