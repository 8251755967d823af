from collections import defaultdict
from functools import partial

import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from rollick.envs import BatchEnv, Behavior, Decisions, Endings, EnvFactory, Steps, UsageError
from rollick.envs.testing import Clock
from rollick.rl.evaluation import RolloutWorker, evaluate, record_video
from rollick.rl.policy import Policy

SPACES = Behavior(Box(0, np.inf, (1,)), Discrete(3))
POLICY = Policy(SPACES.observation_space, SPACES.action_space)


def policy_for(env):
    return Policy(env.behaviors["default"].observation_space, env.behaviors["default"].action_space)


class Bazaar(BatchEnv):
    """Agents of two behaviours act, wait, end and restart at random, while it keeps the books.

    Every observation is a new serial number, and each mask allows one action.
    """

    def __init__(self):
        self.behaviors = {"buyer": SPACES, "seller": SPACES}

    def reset(self, seed=None):
        self.rng, self.serial = np.random.default_rng(seed), 0
        self.open, self.asked = {}, {}
        self.transitions, self.episodes = defaultdict(list), defaultdict(list)
        return self.step({})

    def step(self, actions):
        assert {name: one.tolist() for name, one in actions.items()} == self.asked
        self.asked = {}
        return {name: Steps(*self._events(name)) for name in self.behaviors}

    def _events(self, name):
        ended, acting = (np.flatnonzero(self.rng.random(4) < p) * 100 for p in (0.15, 0.4))
        cut = self.rng.random(len(ended)) < 0.5
        obs, rewards = self._close(name, ended, ~cut, cut)
        endings = Endings(ended, obs, rewards, cut, {"last": obs[:, 0].astype(float)})
        no = np.zeros(len(acting), bool)
        obs, rewards = self._close(name, acting, no, no)
        allowed = obs[:, 0].astype(int) % 3
        if len(acting):
            self.asked[name] = allowed.tolist()
        return Decisions(acting, obs, rewards, np.eye(3, dtype=bool)[allowed]), endings

    def _close(self, name, agents, terminated, truncated):
        obs, self.serial = self.serial + np.arange(len(agents)), self.serial + len(agents)
        rewards = self.rng.integers(-5, 5, len(agents)).astype(float)
        for agent, now, reward, *flags in zip(
            agents, obs, rewards, terminated, truncated, strict=True
        ):
            total, t = 0, -1
            if (name, agent) in self.open:
                then, total, t = self.open.pop((name, agent))
                total += reward
                self.transitions[name].append((then, then % 3, reward, now, *flags, agent, t))
                if any(flags):
                    self.episodes[name].append((agent, total, t + 1, now))
            if not any(flags):
                self.open[name, agent] = now, total, t + 1
        return obs[:, None].astype(np.float32), rewards


@given(st.integers(0, 1000), st.lists(st.integers(1, 150), min_size=1, max_size=12))
def test_agents_may_act_in_any_pattern_and_rollouts_be_cut_anywhere(seed, cuts):
    env = Bazaar()
    worker = RolloutWorker(env, dict.fromkeys(env.behaviors, POLICY))
    worker.reset(seed)
    rollouts = [worker.sample(steps) for steps in cuts]
    for name in env.behaviors:
        transitions, episodes = [], []
        for rollout in rollouts:
            batch, ended = rollout.batches[name], rollout.episodes[name]
            batch = batch.replace(agents=batch["agents"] // 2)
            if len(batch):
                keys = [
                    "obs",
                    "actions",
                    "rewards",
                    "next_obs",
                    "terminated",
                    "truncated",
                    "agents",
                    "t",
                ]
                transitions += zip(*(batch[key].ravel() for key in keys), strict=True)
                assert (batch["masks"].argmax(1) == batch["actions"][:, 0]).all()
                assert (
                    np.lexsort([batch["obs"][:, 0], batch["agents"]]) == range(len(batch))
                ).all()
            if len(ended):
                columns = ended.agents // 2, ended.returns, ended.lengths, ended.stats["last"]
                episodes += zip(*columns, strict=True)
        assert sorted(transitions) == sorted(env.transitions[name])
        assert episodes == env.episodes[name]


def test_a_time_limit_keeps_the_final_observation_and_the_next_row_starts_afresh():
    env = EnvFactory(partial(Clock, 2, truncates=True))(1)
    batch = RolloutWorker(env, policy_for(env)).sample(5).batches["default"]
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() == [0, 1, 0, 1, 0]
    assert batch["next_obs"][:, 0].tolist() == [1, 2, 1, 2, 1]
    assert batch["truncated"].tolist() == [False, True, False, True, False]
    assert not batch["terminated"].any()
    assert not np.shares_memory(batch["obs"], batch["next_obs"])


def test_a_batch_is_not_changed_by_the_next_rollout():
    env = EnvFactory(Clock)(2)
    worker = RolloutWorker(env, policy_for(env))
    batch = worker.sample(20).batches["default"]
    before = {name: column.copy() for name, column in batch.columns.items()}
    worker.sample(20)
    np.testing.assert_equal(dict(batch.columns), before)


def test_reset_steps_are_not_counted():
    env = EnvFactory("gymnasium:make_vec", {"id": "CartPole-v1"})(16)
    rollout = RolloutWorker(env, policy_for(env)).sample(1000)
    assert 1000 - 16 < rollout.steps == len(rollout.batches["default"]) <= 1000
    assert (rollout.batches["default"]["rewards"] == 1).all()


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(UsageError, match="cannot play CartPole-v1"):
        RolloutWorker(EnvFactory("CartPole-v1")(1), POLICY).sample(1)


@pytest.mark.parametrize("copies", [1, 3, 10, 50])
def test_evaluation_plays_the_same_episodes_however_many_copies_there_are(copies):
    clock, wanted = Clock((1, 99)), []
    for seed in range(5, 15):
        clock.reset(seed=seed)
        wanted.append(clock._length)
    env = EnvFactory(partial(Clock, (1, 99)))(copies)
    policy = policy_for(env)
    before = policy.get_weights()
    played = evaluate(policy, env, 10, seed=5)
    assert played.lengths.tolist() == played.returns.tolist() == wanted
    assert played.stat_means() == {"length": np.mean(wanted)}
    np.testing.assert_equal(policy.get_weights(), before)


def test_evaluation_cuts_endless_episodes_but_respects_an_envs_own_limit():
    endless, limited = EnvFactory(partial(Clock, 10**9))(2), EnvFactory("Pendulum-v1")(1)
    assert evaluate(policy_for(endless), endless, 3, max_steps=70).returns.tolist() == [70] * 3
    assert evaluate(policy_for(limited), limited, 1, max_steps=70).lengths.tolist() == [200]


@pytest.mark.parametrize("suffix", ["mp4", "gif", "webm"])
def test_a_video_has_a_frame_for_each_step(suffix, tmp_path):
    file = tmp_path / "new folder" / f"a.{suffix}"
    with EnvFactory("CartPole-v1", {"max_episode_steps": 6})(1, render=True) as env:
        record_video(policy_for(env), env, file)
    about, *frames = imageio_ffmpeg.read_frames(str(file))
    assert (about["size"], len(frames)) == ((600, 400), 6)
    assert frames[0] != frames[-1]
    assert list(file.parent.iterdir()) == [file]


def test_an_env_that_cannot_draw_leaves_no_video(tmp_path):
    env = EnvFactory(Clock)(1, render=True)
    with pytest.raises(UsageError, match="rgb_array"):
        record_video(policy_for(env), env, tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())
