import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from rollick.envs import UsageError
from rollick.envs.spaces import Stacked
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import ReplayBuffer
from rollick.rl.models import ModelConfig
from rollick.rl.policy import Policy

DEPTH = 3
PLAIN = Policy(Box(0, np.inf, (1,)), Discrete(2), ModelConfig(memory="gru", memory_size=1))
STACKED = Policy(
    Stacked(0, np.inf, (DEPTH, 1)), Discrete(2), ModelConfig(memory="gru", memory_size=1)
)


class Diary:
    """Agents whose every frame is a new serial number, and a plain list of what they did."""

    def __init__(self, seed, agents=3, ending=0.2, stacked=False):
        self.rng, self.serial, self.ending = np.random.default_rng(seed), 0, ending
        self.depth = DEPTH if stacked else 1
        self.now = {agent: self._start() for agent in range(agents)}
        self.steps = {}  # By the frame that each ends on.

    def _frame(self):
        self.serial += 1
        return self.serial

    def _start(self):
        return [self._frame() for _ in range(self.depth)], 0, None

    def rollout(self, length):
        rows = []
        for agent in self.now:
            for _ in range(length):
                obs, t, last = self.now[agent]
                next_obs, ends = [*obs[1:], self._frame()], self.rng.random() < self.ending
                cut = ends and self.rng.random() < 0.5
                row = dict(
                    obs=obs, next_obs=next_obs, rewards=self.rng.integers(9), agents=agent, t=t
                )
                row |= dict(terminated=ends and not cut, truncated=cut, actions=[obs[-1] % 2])
                row |= dict(masks=[obs[-1] % 3 > 0, True], next_masks=[next_obs[-1] % 3 > 0, True])
                rows.append(row | {"states": [obs[-1]]})
                self.steps[next_obs[-1]] = step = row | {"then": None}
                if last is not None:
                    last["then"] = step
                self.now[agent] = self._start() if ends else (next_obs, t + 1, step)
        columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        for key in ("obs", "next_obs"):
            columns[key] = np.float32(columns[key] if self.depth == 1 else columns[key][..., None])
        return SampleBatch(**columns)


def everything(replay):
    return np.unique(replay.draw(5000, np.random.default_rng(0)))


def filled(capacity, lengths, alpha=0, **options):
    diary = Diary(**{"seed": 0} | options)
    replay = ReplayBuffer(capacity, STACKED if options.get("stacked") else PLAIN, alpha=alpha)
    for length in lengths:
        replay.add(diary.rollout(length))
    return replay, diary


@given(
    st.integers(0, 99),
    st.integers(16, 90),
    st.lists(st.integers(1, 25), min_size=1, max_size=8),
    st.sampled_from([0, 0.6]),
    st.booleans(),
)
def test_n_step_transitions_are_the_diarys_however_the_ring_wraps(seed, size, cuts, alpha, stacked):
    replay, diary = filled(size, cuts, alpha, seed=seed, stacked=stacked)
    ids = everything(replay)
    assert len(ids) == len(replay)
    firsts = replay.transitions(ids, gamma=0.5)["next_obs"].reshape(len(ids), -1)[:, -1]
    assert max(diary.steps) in firsts
    batch = replay.transitions(ids, gamma=0.5, steps=3)
    for row, frame in enumerate(firsts):
        chain = [diary.steps[frame]]
        while len(chain) < 3 and chain[-1]["then"]:
            chain.append(chain[-1]["then"])
        # A trajectory may also stop where its start was overwritten before it went on.
        chain = chain[: batch["steps"][row]] if len(replay.span) == size else chain
        wanted = {key: chain[0][key] for key in ("obs", "actions", "masks")}
        wanted |= {key: chain[-1][key] for key in ("next_obs", "terminated", "next_masks")}
        wanted["rewards"] = sum(0.5**n * step["rewards"] for n, step in enumerate(chain))
        wanted["discounts"] = 0.5 ** len(chain)
        for key, value in wanted.items():
            found = batch[key][row] if key in batch else [True, True]
            assert np.ravel(found).tolist() == np.ravel(value).tolist(), key


def test_until_it_is_full_nothing_is_lost_and_each_frame_is_stored_once():
    replay, diary = filled(10_000, [7] * 20, stacked=True)
    assert len(replay) == len(diary.steps) == 3 * 7 * 20
    unseen = sum(t == 0 for _, t, _ in diary.now.values())
    assert len(replay.span) == diary.serial - DEPTH * unseen


def test_a_million_atari_frames_fit_in_seven_and_a_half_gigabytes(monkeypatch):
    policy = Policy(
        Stacked(0, 255, (4, 84, 84), np.uint8), Discrete(18), ModelConfig(embedding=[1])
    )
    assert ReplayBuffer(1000, policy, alpha=0.6).nbytes * 1000 < 7.5e9
    with pytest.raises(UsageError, match=r"needs 7,\d{3}\.\d GB.*Set buffer_size below"):
        ReplayBuffer(10**9, policy)


def test_a_draw_shares_no_memory_with_the_buffer_or_within_itself():
    replay, _ = filled(99, [9])
    ids = everything(replay)
    batch, wanted = (replay.transitions(ids, gamma=1) for _ in range(2))
    batch["obs"][:] = -1
    np.testing.assert_equal(batch["next_obs"], wanted["next_obs"])
    np.testing.assert_equal(replay.transitions(ids, gamma=1)["obs"], wanted["obs"])


def test_an_episode_that_was_dropped_is_not_joined_to_another():
    replay, _ = filled(99, [4], agents=1, ending=0)
    other = Diary(1, agents=1, ending=0)
    other.rollout(50)
    replay.add(other.rollout(1))
    assert replay.transitions(everything(replay), gamma=1, steps=9)["steps"].tolist() == [
        4,
        3,
        2,
        1,
        1,
    ]


def test_each_signal_is_summed_with_its_own_gamma():
    replay, _ = filled(99, [3], agents=1, ending=0)
    batch = replay.transitions(
        everything(replay)[:1],
        gamma=[1, 0.5],
        steps=2,
        rewards=lambda b: b["next_obs"].repeat(2, 1),
    )
    assert (batch["rewards"].tolist(), batch["discounts"].tolist()) == ([[5, 3.5]], [[1, 0.25]])


def test_draws_follow_the_priorities_and_weights_undo_them():
    replay, _ = filled(5000, [1500], alpha=0.5, agents=1, ending=0)
    ids = np.arange(1, 1501)
    replay.prioritize(ids, np.zeros(1500))
    replay.prioritize(ids[[0, 700, -1]], np.array([1e8, -4e8, 25e8]))
    drawn = replay.draw(40_000, np.random.default_rng(0))
    shares = [np.mean(drawn == one) for one in ids[[0, 700, -1]]]
    assert shares == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert replay.importance(ids[[0, 700, -1]], 1) == pytest.approx([1, 1 / 2, 1 / 5])
    assert replay.importance(ids[[0, 700]], 0.5) == pytest.approx([1, 0.5**0.5])
    assert filled(99, [5])[0].importance(ids[:3], 1).tolist() == [1, 1, 1]


def test_a_new_transition_gets_the_largest_priority_of_the_moment():
    replay, diary = filled(99, [3], alpha=1, agents=1, ending=0)
    replay.prioritize(np.array([1, 2, 3]), np.array([50.0, 2, 7]))
    replay.prioritize(np.array([1]), np.array([3.0]))
    replay.add(diary.rollout(1))
    assert replay.get_priorities() == pytest.approx([0, 3, 2, 7, 7], abs=1e-4)


def test_a_priority_for_an_overwritten_slot_is_dropped():
    replay, diary = filled(16, [10], alpha=1, agents=1, ending=0)
    stale = everything(replay)
    replay.add(diary.rollout(30))
    replay.prioritize(stale, np.full(len(stale), 1e6))
    assert replay.get_priorities().max() == 1


@given(st.integers(0, 99), st.integers(1, 6), st.integers(0, 4), st.booleans())
def test_a_sequence_is_the_piece_of_the_episode_around_its_transition(
    seed, length, burn_in, stacked
):
    replay, diary = filled(2000, [9, 14], seed=seed, ending=0.1, stacked=stacked)
    ids, size = everything(replay), burn_in + length + 2
    batch = replay.sequences(ids, length=length, burn_in=burn_in, gamma=0.5, steps=2)
    plain = replay.transitions(batch["ids"], gamma=0.5, steps=2)
    rows = np.flatnonzero(batch["counts"])
    np.testing.assert_equal(batch["obs"][rows], plain["obs"][rows])
    np.testing.assert_equal(batch["obs"][rows + batch["steps"][rows]], plain["next_obs"][rows])
    np.testing.assert_equal(batch["rewards"], plain["rewards"])
    assert (rows // size == (rows + batch["steps"][rows]) // size).all()

    frames = replay.transitions(batch["ids"], gamma=1)["next_obs"].reshape(len(batch), -1)[:, -1]
    for window, drawn in enumerate(ids):
        own = rows[rows // size == window]
        times = [diary.steps[frame]["t"] for frame in frames[own]]
        assert drawn in batch["ids"][own]
        assert times == list(range(times[0], times[0] + len(times)))
        assert (times[0] % length, own[0] % size) == (0, min(burn_in, times[0]))
        assert batch["states"][window * size] == batch["obs"][window * size].ravel()[-1]


@pytest.mark.parametrize("capacity", [40, 64, 200])
def test_what_is_exported_restores_into_a_buffer_of_any_size(capacity):
    replay, _ = filled(64, [9] * 5, alpha=1, stacked=True)
    ids = everything(replay)
    replay.prioritize(ids, ids % 5 + 1.0)
    twin, span = ReplayBuffer(capacity, STACKED, alpha=1), replay.span
    for part in (span[:20], span[20:]):
        twin.restore(part.start, replay.export(part))
    twin.set_priorities(replay.get_priorities())
    kept = everything(twin)
    assert set(kept) == set(ids) if capacity >= 64 else set(kept) < set(ids)
    found, wanted = (
        dict(one.transitions(kept, gamma=0.9, steps=3).columns) for one in (twin, replay)
    )
    np.testing.assert_equal(found, wanted)
    np.testing.assert_equal(twin.importance(kept, 1), replay.importance(kept, 1))


def test_an_empty_buffer_says_so():
    for alpha in (0, 1):
        with pytest.raises(UsageError, match="empty"):
            ReplayBuffer(99, PLAIN, alpha=alpha).draw(1, np.random.default_rng(0))
