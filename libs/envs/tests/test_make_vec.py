"""make_vec, held to Gymnasium's SyncVectorEnv."""

import os
import sys
import time
from contextlib import closing
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rollick.envs import EnvError, UsageError, make_vec
from rollick.envs.testing import Clock, Faulty, Target

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Children cannot import a test file.


class Rich(Clock):
    """Nested spaces, and infos of every kind, not all of them always there."""

    def __init__(self):
        super().__init__((1, 6), truncates=True)
        image = spaces.Box(0, 255, (2, 3), np.uint8)
        self.observation_space = spaces.Dict(
            a=spaces.Tuple([image, spaces.Discrete(9)]), b=spaces.MultiBinary(2)
        )
        self.action_space = spaces.Dict(move=spaces.Discrete(3), push=spaces.Box(-1, 1, (2,)))

    def _observe(self):
        return {
            "a": (self.np_random.integers(0, 255, (2, 3), np.uint8), self._time),
            "b": np.ones(2, np.int8),
        }

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        info = {"n": self._time, "x": np.float32(0.5), "flag": bool(action["move"])}
        rare = {"text": "x", "deep": {"push": action["push"]}} if self._time == 3 else {}
        return obs, action["push"].sum(), terminated, truncated, info | rare

    def pid(self):
        return os.getpid()


ENVS = {"rich": Rich, "cheetah": partial(gymnasium.make, "HalfCheetah-v5", max_episode_steps=7)}


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env", ENVS)
def test_it_gives_what_gymnasium_gives(env, mode, processes):
    ours = make_vec(ENVS[env], 5, processes=processes, autoreset_mode=mode)
    theirs = SyncVectorEnv([ENVS[env]] * 5, autoreset_mode=mode)
    assert isinstance(ours, VectorEnv)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    found, wanted = ([one.reset(seed=4)] for one in (ours, theirs))
    theirs.action_space.seed(0)
    for _ in range(30):
        actions = theirs.action_space.sample()
        found.append(ours.step(actions)), wanted.append(theirs.step(actions))
        if mode is AutoresetMode.DISABLED and (done := wanted[-1][2] | wanted[-1][3]).any():
            found.append(ours.reset(options={"reset_mask": done}))
            wanted.append(theirs.reset(options={"reset_mask": done}))
    ours.close()
    assert all(map(partial(data_equivalence, exact=True), found, wanted))


def test_attributes_reach_every_env_in_several_processes_which_end_on_closing():
    with closing(make_vec(Rich, 5, processes=2)) as envs:
        envs.set_attr("colour", list("abcde"))
        assert envs.get_attr("colour") == tuple("abcde")
        pids = envs.call("pid")
    assert pids[:3] == (os.getpid(),) * 3
    assert pids[3] == pids[4]
    assert not psutil.pid_exists(pids[3])


def test_gymnasiums_wrappers_and_our_arguments_work():
    limit = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=2)
    inner = make_vec("rollick.envs.testing:Clock", 2, processes=2, wrappers=[limit], length=9)
    with closing(gymnasium.wrappers.vector.RecordEpisodeStatistics(inner)) as envs:
        envs.reset()
        infos = [envs.step([0, 0])[4] for _ in range(2)]
    assert infos[1]["episode"]["r"].tolist() == [2, 2]


def test_only_envs_that_are_slow_and_share_nothing_leave_this_process(monkeypatch):
    class Slow(Clock):
        def step(self, action):
            time.sleep(0.005)
            return super().step(action)

    class SharesAGenerator(Slow):
        def _observe(self):
            return np.random.rand(2).astype(np.float32)  # noqa: NPY002

    monkeypatch.setattr("rollick.envs._processes.count_cpus", lambda: 2)
    numbers = (n for n in range(3))
    for source, wanted in [(Slow, 2), (SharesAGenerator, 1), (lambda: numbers and Slow(), 1)]:
        with closing(make_vec(source, 4)) as envs:
            assert envs.processes == wanted
    monkeypatch.setattr("rollick.envs._processes._time_a_step", lambda _: 4e-6)
    assert make_vec(Clock, 8).processes == 1


def test_an_error_in_a_child_keeps_its_class_and_the_env_goes_on():
    with closing(make_vec(lambda: Target(spaces.Discrete(2)), 2, processes=2)) as envs:
        envs.reset()
        for actions in ([0, 7], [7, 0]):
            with pytest.raises(ValueError, match="7 is not in Discrete"):
                envs.step(actions)
            envs.reset()
        assert envs.step([0, 1])[2].tolist() == [True, True]
        with pytest.raises(UsageError, match="actions has 1 items"):
            envs.step([0])


def test_a_wrong_shape_and_a_dead_child_are_named():
    with closing(make_vec(lambda: Faulty(Clock(), "observation", 1.0), 2, processes=2)) as envs:
        envs.reset()
        with pytest.raises(EnvError, match="Clock returned its observation in shape"):
            envs.step([0, 0])
    with closing(make_vec(Rich, 2, processes=2)) as envs:
        psutil.Process(envs.call("pid")[1]).kill()
        with pytest.raises(EnvError, match="has died"):
            envs.reset()


def test_observations_that_are_not_arrays_stay_in_this_process():
    with closing(make_vec(lambda: Target(spaces.Text(3)), 2)) as envs:
        assert all(isinstance(one, str) for one in envs.reset()[0])
    with pytest.raises(UsageError, match="cannot hold Text"):
        make_vec(lambda: Target(spaces.Text(3)), 2, processes=2)


def test_a_factory_that_counts_its_calls_is_called_once_for_each_env(monkeypatch):
    monkeypatch.setattr("rollick.envs._processes.count_cpus", lambda: 2)
    monkeypatch.setattr("rollick.envs._processes._SECONDS_TO_GO_PARALLEL", -1)
    lengths = iter([1, 2, 3, 4, 5])
    with closing(make_vec(lambda: Clock(next(lengths)), 4)) as envs:
        assert envs.get_attr("_range") == ((1, 1), (2, 2), (3, 3), (4, 4))
    with closing(make_vec("CartPole-v1", 4)) as envs:
        assert envs.processes == 2


def test_a_step_that_is_cut_off_does_not_put_later_ones_out_of_step(monkeypatch):
    class Echo(Clock):
        def step(self, action):
            return *super().step(action)[:4], {"action": int(action)}

    def cut_off(*_):
        raise KeyboardInterrupt

    with closing(make_vec(partial(Echo, 99), 2, processes=2)) as envs:
        envs.reset()
        for name in ("send", "receive"):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
                patch.setattr(envs._children[0]._channel, name, cut_off)
                envs.step([0, 0])
            assert envs.step([1, 1])[4]["action"].tolist() == [1, 1]
