from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rollick.envs import (
    EnvError,
    EnvFactory,
    GymnasiumAdapter,
    UsageError,
    VectorAdapter,
    check_steps,
)
from rollick.envs.testing import Clock, Faulty, Target

short_cartpole = partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)


def choose(obs):
    return (obs[..., 0] * 1000).astype(np.int64) % 2


def transitions_through(env, count, seed=3):
    """Each agent's first transitions, as the batch interface tells them."""
    seen, acted = defaultdict(list), {}
    steps = env.reset(seed)["default"]
    while len(seen) < env.num_envs or min(map(len, seen.values())) < count:
        check_steps(env, {"default": steps})
        if ended := steps.endings:
            for agent, obs, reward, cut in zip(
                ended.agents, ended.obs, ended.rewards, ended.truncated, strict=True
            ):
                seen[agent].append((*acted.pop(agent), reward, obs.tolist(), not cut, cut))
        actions = {}
        if asked := steps.decisions:
            actions["default"] = choose(asked.obs)
            for agent, obs, reward in zip(asked.agents, asked.obs, asked.rewards, strict=True):
                if agent in acted:
                    seen[agent].append((*acted[agent], reward, obs.tolist(), False, False))
                acted[agent] = obs.tolist(), choose(obs)
        steps = env.step(actions)["default"]
    env.close()
    return [seen[agent][:count] for agent in range(env.num_envs)]


def transitions_by_hand(make, seed, count):
    env, seen = make(), []
    obs, _ = env.reset(seed=seed)
    for _ in range(count):
        after, reward, terminated, truncated, _ = env.step(choose(obs))
        cut = truncated and not terminated
        seen.append((obs.tolist(), choose(obs), reward, after.tolist(), terminated, cut))
        obs = env.reset()[0] if terminated or truncated else after
    return seen


ADAPTERS = {"plain": lambda make: GymnasiumAdapter([make() for _ in range(3)])} | {
    f"{mode.value}, copy={copy}": lambda make, mode=mode, copy=copy: VectorAdapter(
        SyncVectorEnv([make] * 3, copy=copy, autoreset_mode=mode)
    )
    for mode in AutoresetMode
    for copy in (True, False)
}


@pytest.mark.parametrize("make", [short_cartpole, partial(Clock, (1, 4)), partial(Clock, 2)])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_adapter_gives_the_transitions_of_a_plain_loop(adapter, make):
    expected = [transitions_by_hand(make, 3 + i, 80) for i in range(3)]
    assert transitions_through(ADAPTERS[adapter](make), 80) == expected


def test_the_loop_above_meets_both_kinds_of_ending():
    endings = {row[4:] for i in range(3) for row in transitions_by_hand(short_cartpole, 3 + i, 80)}
    assert endings == {(False, False), (True, False), (False, True)}


def test_a_vector_env_in_subprocesses():
    env = VectorAdapter(AsyncVectorEnv([short_cartpole] * 2, context="spawn"))
    expected = [transitions_by_hand(short_cartpole, 3 + i, 30) for i in range(2)]
    assert transitions_through(env, 30) == expected


def test_a_later_vector_env_does_not_change_an_earlier_ones_mode():
    earlier = SyncVectorEnv([short_cartpole], autoreset_mode=AutoresetMode.SAME_STEP)
    SyncVectorEnv([short_cartpole], autoreset_mode=AutoresetMode.NEXT_STEP)
    expected = [transitions_by_hand(short_cartpole, 3, 40)]
    assert transitions_through(VectorAdapter(earlier), 40) == expected


@pytest.mark.parametrize("name", ["envpool:CartPole-v1", "gymnasium:make_vec"])
def test_array_native_envs_leave_their_reset_steps_out(name):
    if name.startswith("envpool"):
        pytest.importorskip("envpool")
    kwargs = {"max_episode_steps": 12} | ({} if "pool" in name else {"id": "CartPole-v1"})
    rows = [row for one in transitions_through(EnvFactory(name, kwargs)(3), 80) for row in one]
    physics = gymnasium.make("CartPole-v1").unwrapped
    for obs, action, reward, after, terminated, _ in rows:
        physics.reset()
        physics.state = np.array(obs)
        wanted, _, ends, _, _ = physics.step(action)
        np.testing.assert_allclose(after, wanted, atol=1e-5)
        assert (reward, terminated) == (1, ends) or abs(abs(after[2]) - 0.20944) < 1e-4
    assert any(row[5] for row in rows)


def test_an_envpool_follows_the_seed_and_must_be_synchronous():
    pytest.importorskip("envpool")
    make = EnvFactory("envpool:CartPole-v1")
    first = [make(2, seed=seed).reset()["default"].decisions.obs.tolist() for seed in (1, 1, 9)]
    assert first[0] == first[1] != first[2]
    with pytest.raises(UsageError, match="asynchronous"):
        EnvFactory("envpool:CartPole-v1", {"batch_size": 2})(4)


def test_an_env_that_reuses_its_array_keeps_its_final_observation():
    class Reusing(Clock):
        buffer = np.zeros(2, np.float32)

        def _observe(self):
            self.buffer[0] = self._time
            return self.buffer

    env = GymnasiumAdapter([Reusing(1)])
    env.reset()
    step = env.step({"default": np.array([0])})["default"]
    assert (step.endings.obs[0, 0], step.decisions.obs[0, 0]) == (1, 0)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_numbers_in_the_last_info_become_stats(adapter):
    class Reporting(Clock):
        def step(self, action):
            *result, _ = super().step(action)
            info = {"name": "x", "deep": {"n": np.float32(2)}, "pose": np.ones(3)}
            return *result, info | ({"is_success": True} if action else {})

    env = ADAPTERS[adapter](partial(Reporting, 1))
    env.reset()
    stats = env.step({"default": np.array([1, 0, 1])})["default"].endings.stats
    np.testing.assert_equal(dict(stats), {"deep/n": [2, 2, 2], "is_success": [1, np.nan, 1]})


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("observation", [0, np.nan], r"NaN in its observation \(agent 1, index \[1\]\)"),
        ("observation", [np.inf, 0], "inf in its observation"),
        ("observation", [0, 0, 0], r"observation in shape \(3,\); it should be \(2,\)"),
        ("observation", 0.5, r"observation in shape \(\)"),
        ("observation", {"a": 1}, "as its observation"),
        ("reward", np.nan, r"NaN in its reward \(agent 1\)"),
        ("reward", None, "None as its reward"),
        ("reward", [1, 2], r"reward in shape \(2,\)"),
    ],
)
def test_a_bad_value_is_named(field, value, message):
    env = GymnasiumAdapter([Clock(), Faulty(Clock(), field, value)])
    env.reset()
    with pytest.raises(EnvError, match=f"Clock returned.*{message}"):
        check_steps(env, env.step({"default": np.array([0, 0])}))


def test_a_discrete_observation_must_be_in_range():
    env = GymnasiumAdapter([Faulty(Target(Discrete(3, start=-1)), "observation", 2)])
    env.reset()
    with pytest.raises(EnvError, match="2 in its final observation, outside Discrete"):
        check_steps(env, env.step({"default": np.array([0])}))


def test_a_mask_must_allow_something():
    env = GymnasiumAdapter([Clock(), Clock()])
    steps = env.reset()
    steps["default"].decisions.masks = np.array([[True, False], [False, False]])
    with pytest.raises(EnvError, match="allows agent 1 nothing"):
        check_steps(env, steps)


def test_a_reward_may_be_a_one_element_array():
    env = GymnasiumAdapter([Faulty(Target(Box(0, 1, (1,))), "reward", np.array([2.5]))])
    env.reset()
    assert env.step({"default": np.zeros((1, 1), np.float32)})["default"].endings.rewards == [2.5]


def test_the_old_gym_api_is_named():
    class Old(Clock):
        def step(self, action):
            return self._observe(), 0.0, False, {}

    env = GymnasiumAdapter([Old()])
    env.reset()
    with pytest.raises(EnvError, match="terminated, truncated"):
        env.step({"default": np.array([0])})


@pytest.mark.parametrize("value", [np.nan, 0.7, 300])
def test_a_value_that_an_integer_space_cannot_hold_is_named(value):
    env = GymnasiumAdapter([Faulty(Target(Box(0, 9, (1,), np.uint8)), "observation", [value])])
    env.reset()
    with pytest.raises(EnvError, match=f"{value} in its observation, whose space holds uint8"):
        env.step({"default": np.zeros((1, 1), np.uint8)})
