from collections import Counter
from functools import partial

import numpy as np
import pytest

from rollick.envs import EnvFactory, UsageError
from rollick.envs.testing import Crowd
from rollick.rl import Agent, Policy, PolicyMap, ScriptedPolicy, Trainer
from rollick.rl.evaluation import Rollout, play_match
from rollick.rl.policy import RandomPolicy

TIC_TAC_TOE = "pettingzoo:classic/tictactoe-v3"
SMALL = dict(seed=0, num_envs=4, rollout_steps=16, minibatch_size=64, epochs=1, eval_every=0)
SMALL |= {"model.hidden": [16], "entropy_weight": 0}


class HighCard(Crowd):
    """One step, in which the half of the agents whose actions add up to more wins."""

    def __init__(self, n=2):
        super().__init__(n, length=1)

    def step(self, actions):
        sums = np.reshape(list(actions.values()), (2, -1)).sum(axis=1)
        signs = np.repeat([1.0, -1.0], len(actions) // 2) * np.sign(sums[0] - sums[1])
        return self._results(dict(zip(actions, signs, strict=True)), self.agents)


class Always(ScriptedPolicy):
    def choose(self, obs, mask):
        return self._kwargs["action"]


def league(env=HighCard, settings=None, **own):
    self_play = {"snapshot_every": 64, "window": 3} | own
    return Trainer(env, self_play=self_play, **SMALL | (settings or {}))


def results(leads):
    """Return games in which each snapshot led by so much in return, and trailed at the end."""
    games = [{name: (5 + one, -one), "default": (5, 0)} for name in leads for one in leads[name]]
    return Rollout(0, {}, {}, games=games)


def lineups(trainer, names):
    mapping = trainer._roster.policies.mapping
    games = np.random.default_rng(0).integers(2**30, size=2000).tolist()
    return Counter(tuple(mapping(Agent(*name, game)) for name in names) for game in games)


def test_snapshots_are_frozen_copies_in_a_window(tmp_path):
    trainer, weights = league(settings={"out": tmp_path}), {}
    trainer.callbacks.append(lambda t, m: weights.update({m["steps"]: t.policy.get_weights()}))
    trainer.train(384)
    assert list(trainer.policies) == ["default", "default@192", "default@256", "default@320"]
    for steps in (192, 320):
        found = Policy.load(tmp_path, policy_id=f"default@{steps}").get_weights()
        np.testing.assert_equal(found, weights[steps])
    np.testing.assert_equal(Policy.load(tmp_path).get_weights(), weights[384])
    assert len(list((tmp_path / "checkpoints/policies").iterdir())) == 3
    assert (tmp_path / "ratings.png").read_bytes().startswith(b"\x89PNG")


def test_the_learner_takes_each_seat_and_meets_itself_in_the_share_asked_for():
    teams = [["agent_0", "agent_1"], ["agent_2", "agent_3"]]
    trainer = league(partial(HighCard, 4), latest_share=0.2, teams=teams)
    trainer.train(1)
    now, then = ("default",) * 2, ("default@0",) * 2
    found = lineups(trainer, [(f"agent_{n}", "agent") for n in range(4)])
    wanted = {now + now: 400, now + then: 800, then + now: 800}
    assert found == pytest.approx(wanted, abs=70)


def test_unlike_teams_each_learn_against_the_others_snapshots():
    trainer = league("mpe2:mpe/simple_adversary-v3", latest_share=0)
    trainer.train(600)
    found = lineups(
        trainer, [("adversary_0", "adversary"), ("agent_0", "agent"), ("agent_1", "agent")]
    )
    kinds = {tuple(name.partition("@")[:2] for name in lineup) for lineup in found}
    old, new = ("agent", "@"), ("agent", "")
    assert kinds == {(("adversary", ""), old, old), (("adversary", "@"), new, new)}
    assert {"adversary/elo", "agent/elo"} <= set(trainer.history[-1])


def test_elo_worked_by_hand():
    trainer = league(elo_step=32, settings={"learning_rate": 0})
    trainer._league.arrange(0, np.random.default_rng(0))
    found = trainer._league.score(results({"default@0": [-1, 0]}))
    # A win between equals is worth 16. At 32 points ahead 0.5459 is expected, and a draw is 0.5.
    assert found["elo"] == pytest.approx(1216 - 32 * 0.0459, abs=0.01)
    assert sum(trainer.ratings.values()) == pytest.approx(2400)


def test_the_outcome_may_be_the_final_reward_and_then_a_cut_game_does_not_count():
    trainer = league(outcome="final_reward")
    trainer._league.arrange(0, np.random.default_rng(0))
    assert trainer._league.score(results({"default@0": [-1, np.nan]})) == {"elo": 1199.5}


@pytest.mark.parametrize(("opponents", "share"), [("uniform", 0.5), ("win_rate", 1)])
def test_opponents_that_win_can_be_met_more_often(opponents, share):
    trainer, rng = league(opponents=opponents, snapshot_every=1000), np.random.default_rng(0)
    for steps in (0, 1000):
        trainer._league.arrange(steps, rng)
    trainer._league.score(results({"default@0": [1] * 200, "default@1000": [-1] * 200}))
    met = []
    for steps in range(1001, 1201):
        trainer._league.arrange(steps, rng)
        met.append(trainer._league.standings.opponents["default"])
    assert met.count("default@0") / 200 == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("settings", [{}, {"algo": "dqn", "learning_starts": 0}])
def test_the_whole_league_resumes_exactly(settings, tmp_path):
    usual = {
        key: one for key, one in SMALL.items() if key not in ("epochs", "entropy_weight")
    } | settings
    self_play = {"snapshot_every": 64, "window": 3, "opponents": "win_rate"}
    whole, first = (Trainer(HighCard, self_play=self_play, **usual) for _ in range(2))
    whole.train(640)
    first.train(320)
    first.save(tmp_path)
    resumed = Trainer.load(tmp_path, env=HighCard)
    resumed.train(320)
    assert resumed.ratings == whole.ratings != dict.fromkeys(whole.policies, 1200)
    found, wanted = (
        {k: p.get_weights() for k, p in one.policies.items()} for one in (resumed, whole)
    )
    np.testing.assert_equal(found, wanted)


@pytest.mark.parametrize("how", [{}, {"workers": 2, "asynchronous": True}])
def test_the_learner_improves_and_its_rating_shows_it(how):
    settings = {"learning_rate": 0.01, "eval_every": 10**6, "eval_episodes": 40} | how
    with league(settings=settings, snapshot_every=640) as trainer:
        trainer.train(1920)
    assert trainer.ratings["default"] > 1205
    assert trainer.history[-1]["eval/loss_rate"] == 0 < trainer.history[-1]["eval/win_rate"]


def test_a_user_may_remove_a_snapshot_or_keep_one_in_a_seat():
    trainer = league(partial(HighCard, 4), teams=["agent_0", "agent_2"])
    trainer.train(128)
    trainer.remove_policy("default@64")
    trainer.remap({"agent_3": "default@0"})
    trainer.train(384)
    assert "default@0" in trainer.policies
    assert "default@64" not in trainer.ratings


class Consolation(HighCard):
    """Everybody is paid something, and the winner more."""

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, {name: reward + 5 for name, reward in rewards.items()}, *rest


@pytest.mark.parametrize("game", [HighCard, Consolation])
def test_a_match_seats_the_learner_whatever_its_mapping_and_compares_the_sides(game):
    env = EnvFactory(game)(3)
    spaces = env.behaviors["agent"].observation_space, env.behaviors["agent"].action_space
    low, high = (Always(*spaces, action=n) for n in range(2))
    ours = PolicyMap({"learner": low, "rival": high}, {"agent_0": "learner", "agent_1": "rival"})
    ours.trainable = ["learner"]
    theirs = PolicyMap({"a": low, "b": high}, {"agent_0": "a", "agent_1": "b"})
    found = play_match(ours, theirs, env, 14)
    counts = {seat: (one.wins, one.draws, one.losses) for seat, one in found.items()}
    assert counts == {"agent_0": (0, 0, 7), "agent_1": (0, 7, 0)}


def test_random_players_get_the_known_odds_at_tic_tac_toe():
    env = EnvFactory(TIC_TAC_TOE)(100)
    (spaces,) = env.behaviors.values()
    found = play_match(RandomPolicy(spaces.observation_space, spaces.action_space), None, env, 1200)
    odds = [[one.wins / 600, one.draws / 600, one.losses / 600] for one in found.values()]
    np.testing.assert_allclose(odds, [[0.585, 0.127, 0.288], [0.288, 0.127, 0.585]], atol=0.06)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"self_play": True}, "two or more teams"),
        (HighCard, {"self_play.teams": ["agent_0", "agent1"]}, "Did you mean 'agent_1'"),
        (HighCard, {"self_play.teams": ["agent_0", "agent"]}, "share no agent"),
        (HighCard, {"self_play": True, "mapping": lambda agent: "default"}, "must be a table"),
        (HighCard, {"self_play.widnow": 1}, "Did you mean 'self_play.window'"),
    ],
)
def test_what_cannot_be_a_league_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        Trainer(env, **settings)


@pytest.mark.parametrize("workers", [0, 1])
def test_every_game_is_rated_once_however_many_rollouts_and_opponents_it_outlasts(workers):
    env, games = partial(Crowd, 2, 21, leaving=0.03), []
    settings = {"workers": workers, "callbacks": [lambda t, _: games.extend(t.rollout.games)]}
    with league(env, settings, latest_share=0, window=99) as trainer:
        episodes = trainer.train(1280).episodes
    assert episodes - 4 <= len(games) <= episodes
    assert {tuple(sorted("@" in name for name in game)) for game in games} == {(False, True)}
    assert not any("game" in name for name in trainer.history[-1])


def test_a_learner_can_be_replaced_and_its_snapshots_go_with_it():
    trainer = league()
    trainer.train(128)
    trainer.add_policy("new", mapping={"*": "new"})
    trainer.remove_policy("default")
    trainer.train(64)
    assert set(trainer.policies) == set(trainer.ratings) == {"new", "new@128"}


def test_ratings_outlast_a_stretch_without_self_play(tmp_path):
    trainer = league(settings={"out": tmp_path})
    trainer.train(256)
    Trainer.load(tmp_path, env=HighCard, self_play=False).train(64)
    assert Trainer.load(tmp_path, env=HighCard, self_play=True).ratings == trainer.ratings
