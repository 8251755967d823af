"""PettingZoo envs, held to the loops in PettingZoo's own manual."""

import subprocess
import sys
import zlib
from collections import defaultdict
from dataclasses import asdict
from functools import partial

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from mpe2.simple_adversary import simple_adversary
from mpe2.simple_spread import simple_spread
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.test import parallel_api_test
from pettingzoo.utils import BaseWrapper, parallel_to_aec

from rollick.envs import EnvError, EnvFactory, PettingZooAdapter, UsageError, check_steps
from rollick.envs.spaces import split
from rollick.envs.testing import Crowd, Sacrifice, TwoStep

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Children cannot import a test file.

restless = partial(Crowd, 6, 7, joining=0.3, leaving=0.2)
GAMES = {
    "connect four": connect_four.env,
    "tic-tac-toe": tictactoe.env,
    "spread": partial(simple_spread.parallel_env, max_cycles=4),
    "adversary in turns": partial(simple_adversary.env, max_cycles=3),
    "crowd": restless,
    "sacrifice": Sacrifice,
    "sacrifice in turns": lambda: parallel_to_aec(Sacrifice()),
}


def numbers(obs):
    obs = obs["observation"] if isinstance(obs, dict) else obs
    return np.asarray(obs, np.float32).ravel().tolist()


def choose(seen, mask, count):
    legal = np.arange(count) if mask is None else np.flatnonzero(mask)
    return legal[zlib.crc32(repr(seen).encode()) % len(legal)]


def play(env, steps, seed=3):
    """Each step's results, and for each copy and agent (observation, reward, how it ended)."""
    told, log, result = defaultdict(list), [], env.reset(seed)
    for _ in range(steps):
        check_steps(env, result)
        log.append({name: asdict(step) for name, step in result.items()})
        actions = {}
        for name, step in result.items():
            names, size = env.behaviors[name].agent_names, env.behaviors[name].action_space.n
            for rows in filter(None, (step.endings, step.decisions)):
                seen = [numbers(one) for one in split(rows.obs)[0]]
                for row, agent in enumerate(rows.agents):
                    who = names[agent % len(names)] if names else agent
                    cut = rows.truncated[row] if rows is step.endings else None
                    told[rows.groups[row], who].append((seen[row], rows.rewards[row], cut))
            if due := step.decisions:
                masks = [None] * len(seen) if due.masks is None else due.masks
                actions[name] = np.array(list(map(partial(choose, count=size), seen, masks)))
        result = env.step(actions)
    return told, log


def play_by_hand(env, seed, games):
    told, live = defaultdict(list), set()

    def tell(agent, obs, reward, terminated, truncated):
        if not (terminated or truncated):
            live.add(agent)
            told[agent].append((numbers(obs), reward, None))
            mask = obs["action_mask"] if isinstance(obs, dict) else None
            return choose(numbers(obs), mask, env.action_space(agent).n)
        if agent in live:
            live.remove(agent)
            told[agent].append((numbers(obs), reward, not terminated))
        return None

    for game in range(games):
        first = env.reset(seed=None if game else seed)
        if isinstance(env, AECEnv):
            for agent in env.agent_iter():
                env.step(tell(agent, *env.last()[:4]))
            continue
        actions = {agent: tell(agent, obs, 0, False, False) for agent, obs in first[0].items()}
        while env.agents:
            results = env.step(actions)[:4]
            actions = {agent: tell(agent, *(one[agent] for one in results)) for agent in results[0]}
    return told


@pytest.mark.parametrize("game", GAMES)
def test_each_agent_is_told_what_pettingzoos_own_loop_tells_it(game):
    with EnvFactory(GAMES[game])(2) as env:
        told, _ = play(env, 130)
    for copy in range(2):
        for agent, wanted in play_by_hand(GAMES[game](), 3 + copy, 3).items():
            assert told[copy, agent][: len(wanted)] == wanted


class Script(ParallelEnv):
    """Each step is {agent: (observation, reward, flag)}. Agents that are not in it are gone."""

    def __init__(self, *steps, listed=True):
        self.steps, self.buffer = steps, defaultdict(lambda: np.zeros(1, np.float32))
        if listed:
            self.possible_agents = sorted({agent for step in steps for agent in step})

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(3 if str(agent).endswith("9") else 2)

    def reset(self, seed=None, options=None):
        self.time = -1
        return self.step({})[::4]

    def step(self, actions):
        self.time += 1
        step = self.steps[self.time]
        self.agents = [agent for agent, (_, _, flag) in step.items() if not flag]
        shown = {agent: row[0] for agent, row in step.items() if row[0] is not None}
        for agent, obs in shown.items():
            self.buffer[agent][0] = obs
        return (
            {agent: self.buffer[agent] for agent in shown},
            {agent: row[1] for agent, row in step.items()},
            *({agent: row[2] == flag for agent, row in step.items()} for flag in ("dead", "cut")),
            {agent: {"score": 4} if row[2] == "cut" else {} for agent, row in step.items()},
        )


def test_waiting_joining_vanishing_and_ending_unseen():
    script = Script(
        {"a0": (1, 0, ""), "a1": (2, 0, "")},
        {"a0": (None, 1, ""), "a2": (3, 16, ""), "a3": (9, 5, "dead")},
        {"a0": (4, 2, ""), "a2": (5, 32, "")},
        {"a0": (None, 4, "cut"), "a2": (6, 64, "dead")},
    )
    told, log = play(PettingZooAdapter([script]), 4)
    assert told == {
        (0, "a0"): [([1], 0, None), ([4], 1 + 2, None), ([4], 4, True), ([1], 0, None)],
        (0, "a1"): [([2], 0, None), ([2], 0, False), ([2], 0, None)],
        (0, "a2"): [([3], 0, None), ([5], 16 + 32, None), ([6], 64, False)],
    }
    np.testing.assert_equal(log[3]["a"]["endings"]["stats"], {"score": [4, np.nan]})


def test_a_game_ends_for_both_players_in_the_step_that_starts_the_next():
    env = EnvFactory("pettingzoo.classic.tictactoe_v3:env")(1)
    env.reset()
    steps = [env.step({"player": np.array([cell])})["player"] for cell in (0, 3, 1, 4, 2)]
    assert [step.decisions.agents.tolist() for step in steps] == [[1], [0], [1], [0], [0]]
    assert steps[3].decisions.masks.tolist() == [[0, 0, 1, 0, 0, 1, 1, 1, 1]]
    assert not any(step.endings for step in steps[:4])
    ended = steps[4].endings
    assert dict(zip(ended.agents, ended.rewards, strict=True)) == {0: 1, 1: -1}
    assert ended.masks.any(axis=1).all()
    assert not steps[4].decisions.obs["observation"].any()


def test_a_wrapper_is_obeyed_and_only_due_agents_are_observed():
    class Counting(BaseWrapper):
        looks = 0

        def observe(self, agent):
            self.looks += 1
            return super().observe(agent)

    class Doubling(BaseWrapper):
        def last(self, observe=True):
            obs, reward, *rest = super().last(observe)
            return obs, 2 * reward, *rest

    inner = Counting(tictactoe.env())
    env = PettingZooAdapter([Doubling(inner)])
    env.reset()
    steps = [env.step({"player": np.array([cell])})["player"] for cell in (0, 3, 1, 4, 2)]
    assert sorted(steps[-1].endings.rewards) == [-2, 2]
    assert inner.looks == 6 + 2


def test_behaviours_follow_stems_and_spaces():
    def cast(env):
        return {name: one.agent_names for name, one in PettingZooAdapter([env]).behaviors.items()}

    assert cast(simple_adversary.env()) == {
        "adversary": ("adversary_0",),
        "agent": ("agent_0", "agent_1"),
    }
    row = 0, 0, ""
    assert cast(Script(dict.fromkeys(["a_0", "a_1", "a_9", "b"], row))) == {
        "a_0": ("a_0", "a_1"),
        "a_9": ("a_9",),
        "b": ("b",),
    }
    assert cast(Script({0: row, 1: row})) == {"agent": ("0", "1")}


def unlisted():
    here, gone = (1, 0, ""), (2, 1, "dead")
    steps = {"a_0": here}, {"a_0": here, "a_1": here}, {"a_0": gone, "a_1": here, "x": here}
    return Script(*steps, {"a_1": gone, "x": gone}, listed=False)


def test_without_possible_agents_ids_are_handed_out_and_reused():
    env = EnvFactory(unlisted)(2)
    assert env.behaviors["a"].agent_names == ()
    due = [step["a"]["decisions"] for step in play(env, 4)[1]]
    assert [one["agents"].tolist() for one in due] == [[0, 1], [0, 2, 1, 3], [2, 0, 3, 1], [0, 1]]
    assert due[2]["groups"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "game", [connect_four.env, GAMES["adversary in turns"], restless, unlisted]
)
def test_processes_do_not_change_the_results(game):
    logs = []
    for processes in (1, 2):
        with EnvFactory(game)(3, processes=processes) as env:
            env.gives_world_states = True
            logs.append(play(env, 40)[1])
    np.testing.assert_equal(*logs)


def test_world_states_come_only_when_asked_for_and_final_ones_before_the_reset():
    class Undeclared(TwoStep):
        def __init__(self):
            super().__init__()
            del self.state_space

    for game in (TwoStep, Undeclared, lambda: parallel_to_aec(TwoStep())):
        env = EnvFactory(game)(2)
        assert env.behaviors["agent"].state_space.shape == (3,)
        assert env.reset()["agent"].decisions.world_states is None
        env.gives_world_states = True
        step = env.reset()["agent"]
        while step.endings is None:
            np.testing.assert_equal(step.decisions.world_states, step.decisions.obs[:, :3])
            step = env.step({"agent": step.decisions.groups})["agent"]
        assert step.endings.world_states.argmax(axis=1).tolist() == [1, 1, 2, 2]
        assert step.endings.rewards.tolist() == [3.5, 3.5, 4, 4]
        assert step.decisions.world_states[:, 0].all()
    assert EnvFactory(tictactoe.env)(1).behaviors["player"].state_space is None


def test_a_world_that_is_gone_when_it_terminates_keeps_its_last_state():
    env = EnvFactory("pettingzoo:sisl/multiwalker-v10")(1)
    env.gives_world_states = True
    step = env.reset(0)["walker"]
    while step.endings is None:
        before = step.decisions.world_states
        step = env.step({"walker": np.ones((3, 4), np.float32)})["walker"]
    np.testing.assert_equal(step.endings.world_states, before)


def test_a_games_missing_package_is_the_users_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chess", None)
    with pytest.raises(UsageError, match=r"cannot be built.*chess"):
        EnvFactory("pettingzoo:classic/chess-v6")(1)
    with pytest.raises(UsageError, match="Did you mean 'classic/chess-v6'"):
        EnvFactory("pettingzoo:classic/ches-v6")


@pytest.mark.parametrize(("gives_up", "total"), [(1, 0.9), (0, -0.2), (2, 0)])
def test_only_the_holders_sacrifice_pays(gives_up, total):
    env, earned = Sacrifice(), 0
    obs, _ = env.reset(seed=0)
    while env.agents:
        obs, rewards, *_ = env.step({agent: obs[agent][0] == gives_up for agent in env.agents})
        earned += sum(rewards.values())
    assert earned == pytest.approx(total)


@pytest.mark.parametrize("game", [TwoStep, Sacrifice, partial(Crowd, leaving=0.1)])
def test_the_games_keep_pettingzoos_contract(game):
    parallel_api_test(game(), num_cycles=30)


@pytest.mark.parametrize(
    ("name", "asked"), [("pettingzoo:classic/connect_four-v3", 1), ("mpe2:mpe/simple_spread_v4", 3)]
)
def test_registered_games_are_found_and_drawn(name, asked):
    with EnvFactory(name)(1, render=True) as env:
        (step,) = env.reset().values()
        picture = env.render()
    assert len(step.decisions.agents) == asked
    assert (picture.dtype, picture.shape[2], picture.std() > 0) == (np.uint8, 3, True)
    with pytest.raises(UsageError, match="gives no pictures"):
        EnvFactory(name)(1).render()


def test_faults_are_named():
    here = 1, 0, ""
    stranger = Script({"a": here}, {"b": here})
    stranger.possible_agents = ["a"]
    undying = tictactoe.raw_env()
    undying._was_dead_step = lambda action: None
    for env, message in [
        (stranger, "agent 'b' that is not in possible_agents"),
        (Script({"a": here}, {"a9": here}, listed=False), "spaces that none of its first agents"),
        (Script({"a": (1, 0, "dead")}), "no agent that can act"),
        (Script({"a": here}, {"a": (1, np.nan, "")}), "NaN in its reward"),
        (undying, "must remove 'player_"),
    ]:
        with pytest.raises(EnvError, match=message):
            play(PettingZooAdapter([env]), 12)


def test_pettingzoo_is_needed_only_for_its_games():
    code = (
        "import sys; sys.modules['pettingzoo'] = None; from rollick.envs import EnvFactory;"
        "EnvFactory('rollick.envs.testing:Clock')(1); print('clock'); EnvFactory(sys.argv[1])"
    )
    for name in ("rollick.envs.testing:TwoStep", "pettingzoo.classic.connect_four_v3:env"):
        run = subprocess.run([sys.executable, "-c", code, name], capture_output=True, text=True)
        assert run.stdout == "clock\n"
        assert 'install ".[pettingzoo]"' in run.stderr
