"""What counts a policy's own steps: its updates, its pieces, its end and its turns in self-play."""

import numpy as np
import pytest
import torch

from rollick.rl import Policy, Trainer, load_config
from rollick.rl.batch import SampleBatch
from rollick.rl.trainer._backlog import Backlog

QUICK = {"capture": False, "epochs": 1, "eval_every": 0, "seed": 0, "workers": 0}


def rows(agents, t, ended=()):
    done = np.isin(np.arange(len(t)), ended)
    return SampleBatch(agents=agents, t=t, terminated=done, truncated=np.zeros_like(done))


def test_only_whole_pieces_count_and_are_learned_from():
    backlog = Backlog(load_config("CartPole-v1", update_every=5, time_horizon=3))
    assert backlog.add(rows([0, 0, 0, 0, 1], [0, 1, 2, 3, 0]), 1) is None
    assert backlog.shortfall == 2
    due = backlog.add(rows([0, 1, 1], [4, 1, 0], ended=[1]), 1)
    assert (due["agents"].tolist(), due["t"].tolist()) == ([0, 0, 0, 1, 1], [0, 1, 2, 0, 1])
    due = backlog.add(rows([0, 1, 1], [5, 1, 2]), 1)
    assert due["t"].tolist() == [3, 4, 5, 0, 1, 2]


def test_padding_counts_towards_an_update():
    model = {"memory": "lstm", "sequence_length": 4}
    keys = {"update_every": 12, "time_horizon": 64, "pad_sequences": True, "model": model}
    backlog = Backlog(load_config("CartPole-v1", keys))
    assert backlog.add(rows([0] * 5, range(5), ended=[4]), 1) is None
    assert len(backlog.add(rows([0], [0], ended=[0]), 1)) == 6


def test_advantages_stop_at_the_horizon():
    keys = {"time_horizon": 2, "gamma": 0.5, "gae_lambda": 1, "normalize_reward": False}
    batch = rows([0] * 3, range(3), ended=[2]).replace(rewards=np.ones(3))
    found = {"values": np.zeros((3, 1)), "next_values": np.full((3, 1), 8.0)}
    with Trainer("CartPole-v1", **keys, **QUICK) as trainer:
        # Errors of 5, 5 and 1, and the second looks no further.
        assert trainer.algorithm.estimates(batch, found)["advantages"].tolist() == [7.5, 5, 1]


def test_padded_sequences_replay_the_memory_that_acted():
    model = {"memory": "lstm", "sequence_length": 32, "memory_size": 8}
    keys = {"pad_sequences": True, "time_horizon": 20, "minibatch_size": 64, "learning_rate": 0}
    with Trainer("CartPole-v1", model=model, rollout_steps=32, **keys, **QUICK) as trainer:
        with torch.no_grad():
            trainer.policy.network.dense[-1].weight.mul_(300)
        trainer.train(steps=256)
        assert trainer.history[-1]["kl"] < 1e-7
        assert trainer.result.gradient_steps >= 256 / 20 // 2


def test_each_policy_stops_at_its_own_total_and_the_run_at_the_last(tmp_path):
    behaviors = {"adversary": {"learning_stops": 64}, "*": {"learning_stops": 512}}
    keys = {"behaviors": behaviors, "num_envs": 1, "rollout_steps": 96, **QUICK}
    with Trainer("mpe2:mpe/simple_adversary-v3", **keys) as trainer:
        trainer.train(steps=192)
        before = {name: one.get_weights() for name, one in trainer.policies.items()}
        assert trainer.train().reason == "steps"
        assert trainer.policy_steps == {"adversary": 256, "agent": 512}
        for name, is_same in (("adversary", True), ("agent", False)):
            after = trainer.policies[name].get_weights()
            assert all(np.array_equal(one, before[name][k]) for k, one in after.items()) == is_same
        trainer.save_policy("agent", tmp_path / "agent.safetensors")
    loaded = Policy.load(tmp_path / "agent.safetensors").get_weights()
    assert all(np.array_equal(one, after[key]) for key, one in loaded.items())


def test_teams_take_turns_and_only_the_learners_steps_count(tmp_path):
    play = {"team_change": 256, "snapshot_every": 128, "swap_every": 32, "window": 2}
    keys = {"self_play": play, "num_envs": 4, "rollout_steps": 16, "out": tmp_path, **QUICK}
    waiting = []

    def note(trainer, _):
        waiting.append((trainer.policy_steps["default"], *trainer._roster.policies.mapping))

    with Trainer("pettingzoo:classic/tictactoe-v3", callbacks=[note], **keys) as trainer:
        steps = trainer.train(steps=1280).steps
        assert trainer.policy_steps["default"] == pytest.approx(steps / 2, rel=0.15)
        assert len(trainer.ratings) == 3
    for (before, _), (_, seat) in zip([(0, ""), *waiting], waiting, strict=False):
        assert seat == ("player_2", "player_1")[before // 256 % 2]
    with Trainer.load(tmp_path) as resumed:
        assert (resumed.ratings, resumed.policy_steps) == (trainer.ratings, trainer.policy_steps)


def test_cloning_with_its_own_optimiser_teaches_a_policy_that_otherwise_stands_still(tmp_path):
    lefty = {
        "learning_rate": 0,
        "rollout_steps": 32,
        "num_envs": 2,
        "normalize_obs": False,
        **QUICK,
    }
    with Trainer("CartPole-v1", output=tmp_path, exploration="greedy", **lefty) as teacher:
        teacher.policy.network.dense[-1].bias.data[0] = 5
        teacher.train(steps=64)
    bc = {
        "input": tmp_path,
        "learning_rate": {"start": 0.01, "end": 0, "over": 64},
        "minibatch_size": 16,
    }
    with Trainer("CartPole-v1", bc=bc, **lefty) as trainer:
        trainer.train(steps=128)
        assert ["bc_loss" in row for row in trainer.history] == [True, False]
        assert trainer.policy(torch.zeros(1, 4)).log_prob(torch.zeros(1, 1)).exp() > 0.9
