import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete, Tuple

from rollick.envs import EnvFactory, UsageError, check_steps, unity
from rollick.envs.spaces import Entities, Goal
from rollick.envs.unity import UnityBatchEnv
from rollick.envs.unity._restarts import Restarts

RANDOM = "Random?team=0"


class Referee:
    """Plays the random game, and holds the env to the interface: who is live, and who is owed."""

    def __init__(self, env):
        self.env, self.rng = env, np.random.default_rng(0)
        self.reset()

    def reset(self):
        self.owed, self.cut_short, self.steps = {}, 0, self.env.reset()

    def step(self):
        check_steps(self.env, self.steps)
        actions = {}
        for name, steps in self.steps.items():
            if ended := steps.endings:
                for agent, reward, cut in zip(
                    ended.agents, ended.rewards, ended.truncated, strict=True
                ):
                    owed = self.owed.pop((name, agent))
                    assert reward == pytest.approx(0 if cut else owed, abs=1e-6)
                    self.cut_short += cut
            if rows := steps.decisions:
                assert len(set(rows.agents)) == len(rows.agents)
                actions[name] = self.rng.random((len(rows.agents), 2), np.float32)
                for agent, reward, action in zip(
                    rows.agents, rows.rewards, actions[name], strict=True
                ):
                    assert reward == pytest.approx(self.owed.get((name, agent), reward), abs=1e-6)
                    self.owed[name, agent] = action.sum()
        self.steps = self.env.step(actions)
        return self.steps


@pytest.fixture
def batch(press_play):
    opened = []

    def connect(*games, **kwargs):
        factory = EnvFactory("unity:editor", {"base_port": press_play(*games), **kwargs})
        opened.append(factory(1))
        return opened[-1]

    yield connect
    for env in opened:
        env.close()


def test_spaces_are_known_at_once_and_late_ones_are_added(batch):
    sensors = [[3, 6, 7], {"shape": [1, 6, 7], "png": False}, [4, 2], {"shape": [2], "goal": True}]
    env = batch(dict(sensors=sensors, continuous=1, branches=[3]), dict(game="grid", appears_at=1))
    ((name, behavior),) = env.behaviors.items()
    png, raw, entities, goal = behavior.observation_space
    assert (png, raw) == (Box(0, 255, (3, 6, 7), np.uint8), Box(0, 1, (1, 6, 7)))
    assert (type(entities), type(goal)) == (Entities, Goal)
    assert behavior.action_space == Tuple([Box(-1, 1, (1,)), MultiDiscrete([3])])
    env.reset()
    steps = env.step({name: behavior.action_layout.pack([([0.5], [2])] * 12)})
    check_steps(env, steps)
    assert set((steps[name].endings or steps[name].decisions).rewards) == {2.5}
    assert env.behaviors["GridWorld?team=0"].observation_space.shape == (3, 36, 36)
    assert steps["GridWorld?team=0"].decisions.masks[:, 0].all()
    assert env.render().shape == (36, 36, 3)


def test_ids_stay_small_however_many_agents_die(batch):
    referee = Referee(batch(dict(teams=2, ends=0.3, dies=0.5, asks=0.6, group_size=4)))
    for step in range(150):
        for steps in referee.step().values():
            for rows in filter(None, (steps.decisions, steps.endings)):
                assert rows.agents.max() < 6
                assert 0 <= rows.groups.min() <= rows.groups.max() < 6
        if step % 10 == 0:
            referee.reset()


def test_a_dead_agent_ends_alone_and_its_group_is_paid_without_it(batch):
    env, rng = batch(dict(game="dungeon", areas=1, max_step=10_000)), np.random.default_rng(0)
    (name,), steps, endings = env.behaviors, env.reset(), []
    while len(endings) < 2:
        steps = env.step({name: rng.integers(5, size=(len(steps[name].decisions.agents), 1))})
        endings += filter(None, [steps[name].endings])
    assert [one.group_rewards.tolist() for one in endings] == [
        pytest.approx([-0.01]),
        pytest.approx([0.99, 0.99]),
    ]
    assert sorted(steps[name].decisions.agents) == [0, 1, 2]


def test_parameters_go_in_and_stats_come_out(batch):
    uniform = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 3, "max_value": 4}}
    env = batch("reach", parameters={"distance": uniform, "radius": 9}, num_areas=2)
    distances = env.reset()["Reach?team=0"].decisions.obs[:, 2]
    assert (len(set(distances)), set(distances // 1)) == (16, {3})
    assert env.take_metrics() == pytest.approx(
        {"Reach/Distance": distances.mean(), "Reach/Radius": 9}
    )
    assert not env.take_metrics()
    env.set_parameters({"distance": 7})
    env.step(
        {"Reach?team=0": env.behaviors["Reach?team=0"].action_layout.pack([([0, 0], [1])] * 16)}
    )
    metrics = env.take_metrics()
    assert (metrics["Reach/Distance"], metrics["Reach/Grabs"]) == (7, 16)
    assert env.stat_methods["Reach/Grabs"] is unity.StatsAggregationMethod.SUM


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"engine": {"timescale": 2}}, "Did you mean 'time_scale'"),
        ({"engine": {"width": "wide"}}, "Cannot send 'wide'"),
        ({"parameters": {"g": "9.8"}}, "a number or a sampler"),
        ({"parameters": {"g": {"sampler_type": "unifrom"}}}, "Did you mean 'uniform'"),
        (
            {
                "parameters": {
                    "g": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 2}}
                }
            },
            "from low to high",
        ),
        ({"parameters": {3: 1}}, "Put 3 in quotes"),
        ({"num_area": 2}, "num_area"),
        ({"num_areas": 2.5}, "num_areas must be a whole number"),
        ({"lockstep": "false"}, "lockstep must be true or false"),
        ({"timeout_wait": None}, "timeout_wait must be a number"),
        ({"restart_rate": 3}, "restart_rate must be a pair"),
        ({"side_channels": [unity.FloatPropertiesChannel()]}, "side_channels must be a function"),
        ({"pixel_order": "RGB"}, "'HWC' or 'CHW'"),
    ],
)
def test_wrong_settings_are_refused_before_anything_starts(kwargs, message):
    with pytest.raises(UsageError, match=message):
        EnvFactory("unity:editor", kwargs)(1)


def test_names_are_recognised(make_build):
    assert not EnvFactory("CartPole-v1").is_external
    assert pickle.loads(pickle.dumps(EnvFactory(f"unity:{make_build()}"))).is_external
    with pytest.raises(UsageError, match=r"no Unity build.*C:\\My Game\\x\.exe"):
        EnvFactory(r"unity:C:\My Game\x.exe")
    with pytest.raises(UsageError, match="the Editor is one player"):
        EnvFactory("unity:editor")(8)


def test_a_slow_player_does_not_hold_up_the_others(make_build, tmp_path):
    build = make_build(dict(areas=2, ends=0, group_size=2), fault="slow", fault_seed=5)
    with EnvFactory(f"unity:{build}", {"log_folder": tmp_path})(2, seed=5) as env:
        referee, turns = Referee(env), [0, 0]
        first = referee.steps[RANDOM].decisions
        assert sorted(first.groups) == [0, 0, 1, 1]
        while turns[0] < 3:
            agents = referee.step()[RANDOM].decisions.agents
            turns = [n + (first.agents[2 * i] in agents) for i, n in enumerate(turns)]
        assert turns[1] > 2 * turns[0]
        referee.step(), referee.reset()
        assert len(referee.steps[RANDOM].decisions.agents) == 4
    assert "time scale: 20" in (tmp_path / "Player-1.log").read_text()


@pytest.mark.parametrize("lockstep", [False, True])
def test_a_crashed_player_is_restarted_as_it_was_set_up(make_build, tmp_path, caplog, lockstep):
    build = make_build(dict(ends=0), fault="crash", fault_after=3, fault_seed=1)
    with UnityBatchEnv(build, 2, log_folder=tmp_path, lockstep=lockstep) as env:
        referee = Referee(env)
        while not referee.cut_short or len(referee.owed) < 24:
            steps = referee.step()
            assert not lockstep or len(steps[RANDOM].decisions.agents) == 24
        assert (referee.cut_short, max(referee.owed)) == (12, (RANDOM, 23))
    assert "NullReferenceException" in caplog.text
    assert "time scale: 20" in (tmp_path / "Player-1.log").read_text()


def test_a_player_that_keeps_crashing_ends_the_run(make_build):
    referee = Referee(UnityBatchEnv(make_build(dict(ends=0), fault="crash", fault_after=1)))
    with pytest.raises(unity.UnityCrashException, match=r"(?s)NullReference.*max_restarts"):
        [referee.step() for _ in range(9)]


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [((3, 1, 60), [1, 0, 1, 1, 0]), ((-1, 2, 100), [1, 1, 0, 1, 1]), ((-1, 0, -1), [1] * 5)],
)
def test_restarts_are_limited_in_all_and_in_rate(limits, allowed):
    restarts = Restarts(*limits)
    assert [restarts.spend(now) for now in (0, 30, 70, 140, 999)] == allowed


def test_in_lockstep_one_seed_gives_one_run(make_build):
    build = make_build(dict(ends=0.2, dies=0.5, group_size=3))

    def run():
        with UnityBatchEnv(build, 2, seed=3, lockstep=True) as env:
            referee = Referee(env)
            rows = [referee.step()[RANDOM].decisions for _ in range(20)]
            return [(one.agents.tolist(), one.groups.tolist(), one.obs.tolist()) for one in rows]

    assert run() == run()
