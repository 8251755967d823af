import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.test import api_test, parallel_api_test

from rollick.envs import EnvFactory, check_steps, unity
from rollick.envs.unity import UnityEnvironment, UnityToGymWrapper, UnityVectorEnv
from rollick.envs.unity.pettingzoo import UnityAECEnv, UnityParallelEnv
from rollick.envs.unity.player import _academy, pictures
from rollick.envs.unity.player._random_game import Random

# The checkers give advice on names and on unbounded spaces.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SENSORS = [[2], [3, 6, 7], [3], [4, 2]]


def test_a_build_passes_gymnasiums_whole_checker(make_build):
    env = UnityEnvironment(make_build(dict(game="grid", areas=1)), base_port=0)
    with UnityToGymWrapper(env, uint8_visual=True) as wrapped:
        check_env(wrapped)
        assert wrapped.observation_space == Box(0, 255, (3, 36, 36), np.uint8)
        assert wrapped.action_space == Discrete(5)


@pytest.mark.parametrize("game", ["ball", "corridor", "reach"])
def test_other_games_pass_it_too(editor, game):
    check_env(UnityToGymWrapper(editor(dict(game=game, areas=1))), skip_close_check=True)


def test_several_observations_and_flattened_branches(editor):
    game = dict(areas=1, sensors=SENSORS, branches=[2, 3], masks=True, ends=0)
    env = UnityToGymWrapper(editor(game), True, True, True)
    check_env(env, skip_close_check=True, skip_render_check=True)
    assert [one.shape for one in env.observation_space] == [(3, 6, 7), (5,), (4, 2)]
    for action, (first, second) in enumerate(np.ndindex(2, 3)):
        (image, vector, _), reward, _, _, info = env.step(action)
        low = info["step"]
        assert reward == first + second
        assert image.tolist() in pictures((3, 6, 7)).tolist()
        assert vector.tolist() == [*low.obs[0][0], *low.obs[2][0]]
        forbidden = low.action_mask[0][0, :, None] | low.action_mask[1][0]
        assert info["action_mask"].tolist() == (~forbidden).ravel().tolist()
    assert env.render().tolist() == image.transpose(1, 2, 0).tolist()
    with pytest.raises(unity.UnityActionException, match=r"6 does not fit Discrete\(6\)"):
        env.step(6)


def test_a_time_limit_truncates_and_a_fall_terminates(editor):
    env = UnityToGymWrapper(editor(dict(game="ball", areas=1, max_step=200)))
    for tilt, expected in ((None, (0.1, False, True)), (1, (-1, True, False))):
        obs, result = env.reset()[0], (0, False, False)
        while not any(result[1:]):
            level = np.clip(-7 * obs[:2] - obs[2:4] - 2 * obs[4:6], -1, 1)
            obs, *result, _ = env.step(level if tilt is None else [tilt, tilt])
        assert tuple(result) == pytest.approx(expected)
    with pytest.raises(unity.UnityGymException, match="Call reset"):
        env.step([0, 0])


@pytest.mark.parametrize(("game", "advice"), [("ball", "UnityVectorEnv"), ("duel", "UnityAECEnv")])
def test_a_scene_with_more_agents_is_pointed_elsewhere(editor, game, advice):
    with pytest.raises(unity.UnityGymException, match=advice):
        UnityToGymWrapper(editor(game))


def test_agents_that_take_turns_are_not_passed_off_as_one(editor):
    first = dict(areas=1, ends=0, period=1000)
    env = UnityToGymWrapper(editor(first, dict(areas=1, ends=0, period=3, appears_at=1)))
    with pytest.raises(unity.UnityGymException, match="take turns"):
        env.step([0, 0])


class Respawning(Random):
    """Replaces its agent at a reset. As with Unity's Destroy, the old one goes a moment later."""

    def restart(self):
        self.active[:] = False
        self.enable(np.arange(2))
        self._is_new = True

    def deciders(self, tick):
        return np.arange(1)

    def act(self, rows, actions):
        super().act(rows, actions)
        if self._is_new:
            self.disable(np.array([1]))
        self._is_new = False


def test_another_agents_ending_does_not_end_the_episode(editor, monkeypatch):
    monkeypatch.setitem(_academy._GAMES, "respawning", Respawning)
    env = UnityToGymWrapper(editor(dict(game="respawning", areas=2, ends=0)))
    assert env.step([1, 1])[1:4] == (2, False, False)


@pytest.mark.parametrize("period", [1, 3])
def test_a_vector_env_keeps_each_agent_in_its_place(editor, period):
    game = dict(sensors=SENSORS, branches=[9, 9], teams=2, ends=0.2, dies=0.5, period=period)
    env, endings = UnityVectorEnv(editor(game), allow_multiple_obs=True), 0
    assert (env.num_envs, env.single_action_space) == (12, MultiDiscrete([9, 9]))
    assert env.reset(seed=0)[0] in env.observation_space
    for _ in range(30):
        actions = env.action_space.sample()
        obs, rewards, terminated, truncated, infos = env.step(actions)
        assert obs in env.observation_space
        assert (rewards.tolist(), truncated.any()) == (actions.sum(axis=1).tolist(), False)
        for place in np.flatnonzero(terminated):
            endings += 1
            assert infos["final_obs"][place] in env.single_observation_space
    assert endings


def test_a_vector_env_works_under_gymnasiums_wrappers_and_our_adapter(editor):
    env = RecordEpisodeStatistics(UnityVectorEnv(editor(dict(game="corridor", max_step=5))))
    env.reset()
    *_, truncated, infos = [env.step(np.zeros(16, int)) for _ in range(5)][-1]
    assert (truncated.tolist(), infos["episode"]["l"].tolist()) == ([True] * 16, [5] * 16)
    adapter = EnvFactory(lambda: UnityVectorEnv(editor("grid"), uint8_visual=True))(1)
    steps = adapter.reset()
    for _ in range(20):
        check_steps(adapter, steps)
        steps = adapter.step({"default": np.ones(9, int)})


def test_a_vector_env_refuses_agents_that_decide_apart(editor):
    env = UnityVectorEnv(editor(dict(asks=0.5, ends=0)))
    with pytest.raises(unity.UnityGymException, match="decide together"):
        env.step(env.action_space.sample())


SCENES = [
    ["ball"],
    ["duel"],
    [dict(game="duel", turns=True, areas=1)],
    ["dungeon"],
    ["reach", dict(game="grid", appears_at=2)],
    [dict(sensors=SENSORS, continuous=1, branches=[2, 3], masks=True, ends=0.1, asks=0.5)],
]


@pytest.mark.parametrize("scene", SCENES)
def test_pettingzoos_checkers_pass(editor, scene):
    env = editor(*scene)
    parallel_api_test(UnityParallelEnv(env), 60)
    api_test(UnityAECEnv(env), 20)


def test_parallel_agents_are_paid_for_their_own_actions_until_each_has_ended(editor):
    env = UnityParallelEnv(editor(dict(continuous=3, teams=2, ends=0.1)), seed=0)
    env.reset()
    assert env.agents[-1] == "Random?team=1?agent_id=11"
    assert env.action_spaces == dict.fromkeys(env.agents, Box(-1, 1, (3,)))
    assert env.observation_spaces == dict.fromkeys(env.agents, Box(-np.inf, np.inf, (8,)))
    while env.agents:
        actions = {name: env.action_space(name).sample() for name in env.agents}
        _, rewards, terminated, _, _ = env.step(actions)
        assert rewards == pytest.approx(
            {name: one.sum() for name, one in actions.items()}, abs=1e-6
        )
        assert env.agents == [name for name in actions if not terminated[name]]


def test_turns_alternate_and_the_winner_is_paid(editor):
    env, order, returns = UnityAECEnv(editor(dict(game="duel", turns=True, areas=1))), [], {}
    for name in env.agent_iter():
        obs, reward, terminated, _, info = env.last()
        team, way = info["behavior_name"][-1], np.sign(obs["observation"][:2]).astype(int)
        order.append(team)
        returns[team] = returns.get(team, 0) + reward
        # Team 1 walks to the flag, and team 0 stands still.
        env.step(None if terminated else np.array([0, 2, 1])[way] * (team == "1"))
        assert terminated == (name not in env.agents)
    assert ("".join(order[:6]), returns) == ("010101", {"0": -1, "1": 1})
