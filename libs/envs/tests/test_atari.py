import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rollick.envs import EnvFactory, UsageError
from rollick.envs.spaces import Stacked


@pytest.mark.parametrize(("name", "processes"), [("ALE/Pong-v5", 2), ("BreakoutNoFrameskip-v4", 1)])
def test_games_give_what_gymnasiums_wrappers_give(name, processes):
    with EnvFactory(name, {"max_episode_steps": 70})(2, processes=processes) as env:
        space = env.behaviors["default"].observation_space
        assert (type(space), space.shape, space.dtype) == (Stacked, (4, 84, 84), np.uint8)
        assert (env.name, env.reward_clip, env.max_episode_steps) == (name, 1, 70)
        theirs = FrameStackObservation(AtariPreprocessing(gymnasium.make(name, frameskip=1)), 4)
        found = env.reset(5)["default"].decisions.obs[1]
        np.testing.assert_array_equal(found, theirs.reset(seed=6)[0])
        for count, action in enumerate(np.random.default_rng(0).integers(4, size=90), 1):
            step = env.step({"default": np.array([0, action])})["default"]
            obs, reward, *_ = theirs.step(action)
            rows = step.endings if count == 70 else step.decisions
            np.testing.assert_array_equal(rows.obs[1], obs)
            assert rows.rewards[1] == reward
            if count == 70:
                assert rows.truncated.all()
                np.testing.assert_array_equal(step.decisions.obs[1], theirs.reset()[0])


def test_a_whole_game_has_raw_rewards_and_can_be_drawn():
    with EnvFactory("ALE/SpaceInvaders-v5")(1, render=True) as env:
        step, rewards = env.reset(0)["default"], set()
        assert (env.render().shape, env.render_fps) == ((210, 160, 3), 15)
        while step.endings is None:
            step = env.step({"default": np.array([1])})["default"]
            rewards.add(step.decisions.rewards[0])
        assert max(rewards) >= 5
        assert (step.endings.truncated[0], env.max_episode_steps) == (False, 27_000)


@pytest.mark.parametrize(
    ("kwargs", "shape", "clip"),
    [
        ({"preprocess": False}, (210, 160, 3), None),
        ({"obs_type": "ram"}, (128,), None),
        ({"continuous": True, "frameskip": 2}, (4, 84, 84), 1),
    ],
)
def test_arguments_change_what_is_seen(kwargs, shape, clip):
    with EnvFactory("ALE/Pong-v5", kwargs)(1) as env:
        env.reset()
        action = env.behaviors["default"].action_space.sample()
        assert env.step({"default": np.array([action])})["default"].decisions.obs[0].shape == shape
        assert env.reward_clip == clip


def test_mistakes_are_explained():
    with pytest.raises(UsageError, match="Remove the wrapper AtariPreprocessing"):
        EnvFactory("PongNoFrameskip-v4", wrappers=[AtariPreprocessing])(1)
    with pytest.raises(UsageError, match="Did you mean 'ALE/Pong-v5'"):
        EnvFactory("ALE/Pnog-v5")


@pytest.mark.parametrize(
    ("hide", "says"), [("", "found"), ("sys.modules['ale_py'] = None;", 'install ".[atari]"')]
)
def test_games_are_found_without_an_import(hide, says):
    code = f"import sys; {hide} import rollick.envs as e; e.EnvFactory('PongNoFrameskip-v4')"
    run = subprocess.run([sys.executable, "-c", f"{code}; exit('found')"], capture_output=True)
    assert says in run.stderr.decode().splitlines()[-1]
