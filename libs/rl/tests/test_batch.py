import numpy as np
import pytest

from rollick.rl.batch import SampleBatch


def test_columns_must_have_one_length():
    with pytest.raises(ValueError, match="'a': 2, 'b': 1"):
        SampleBatch(a=[1, 2], b=[3])


def test_concat_and_take():
    joined = SampleBatch.concat([SampleBatch(a=[1], b=[[2, 3]]), SampleBatch(b=[[5, 6]], a=[4])])
    assert (len(joined), list(joined), "a" in joined) == (2, ["a", "b"], True)
    assert joined.take([1, 1, 0])["b"].tolist() == [[5, 6], [5, 6], [2, 3]]
    with pytest.raises(ValueError, match="share their columns"):
        SampleBatch.concat([joined, SampleBatch(a=[1])])


def test_a_trajectory_ends_with_its_episode_its_agent_a_gap_or_the_batch():
    batch = SampleBatch(
        agents=[0, 0, 0, 0, 1, 1, 1],
        t=[4, 5, 0, 1, 2, 3, 9],
        terminated=np.array([0, 1, 0, 0, 0, 0, 0], bool),
        truncated=np.zeros(7, bool),
    )
    assert batch.trajectory_ends().tolist() == [False, True, False, True, False, True, True]
