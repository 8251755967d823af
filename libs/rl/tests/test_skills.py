"""Each feature learns a small task that cannot be learned without it."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rollick.envs.spaces import Goal
from rollick.envs.testing import Forbidden, Nearest, Recall, Sparse, Spot, Target
from rollick.rl import Trainer

QUICK = {
    "ppo": dict(rollout_steps=32, minibatch_size=64, epochs=4, learning_rate=3e-3),
    "dqn": dict(learning_starts=256, target_every=20, learning_rate=3e-3, num_envs=8),
    "sac": dict(learning_starts=256, train_every=4, learning_rate=3e-3, num_envs=8, tau=0.05),
    "td3": dict(learning_starts=256, train_every=4, learning_rate=3e-3, num_envs=8, tau=0.05),
}
QUICK["dqn"] |= {"exploration.scale": 0.3}
QUICK["sac"] |= {"temperature": 0.05, "minibatch_size": 64, "model.hidden": [64]}
QUICK["td3"] |= {"exploration.scale": 0.3, "minibatch_size": 64, "model.hidden": [64]}
QUICK["td3"] |= {"actor_learning_rate": 5e-4}


def score(env, algo, steps, **settings):
    """Train, and return the mean return of the most likely actions."""
    settings = {"seed": 0, "eval_every": 10**9, "eval_episodes": 64} | QUICK[algo] | settings
    with Trainer(env, algo=algo, **settings) as trainer:
        return trainer.train(steps).best_eval_return


@pytest.mark.parametrize(
    ("algo", "memory"),
    [("ppo", "lstm"), ("ppo", "gru"), ("dqn", "lstm"), ("sac", "gru"), ("td3", "gru")],
)
def test_memory_recalls_a_cue(algo, memory):
    env = partial(Recall, 3, continuous=algo in ("sac", "td3"))
    settings = {"model.memory": memory, "model.memory_size": 16, "model.sequence_length": 4}
    assert score(env, algo, 3000, **settings, **({} if algo == "ppo" else {"burn_in": 0})) == 1


def test_without_memory_the_cue_is_lost():
    assert score(partial(Recall, 3), "ppo", 3000) < 0.75


@pytest.mark.parametrize(
    ("algo", "actions", "mask_in"),
    [("ppo", "hybrid", "info"), ("dqn", "multidiscrete", "observation"), ("sac", "hybrid", "info")],
)
def test_the_best_legal_action_is_learned_and_no_illegal_one_is_ever_taken(algo, actions, mask_in):
    assert score(partial(Forbidden, actions, mask_in, 2), algo, 6000, gamma=0.5) > 1.7


@pytest.mark.parametrize(("algo", "signal"), [("ppo", "curiosity"), ("ppo", "rnd"), ("dqn", "rnd")])
def test_an_intrinsic_reward_finds_a_sparse_one(algo, signal):
    def found(**rewards):
        settings = {"seed": 0, "eval_every": 0, "gamma": 0.9, "stop_return": 0.3} | QUICK[algo]
        settings |= {"entropy_weight": 0.02} if algo == "ppo" else {"exploration.scale": 0.1}
        with Trainer(Sparse, algo=algo, rewards=rewards, **settings) as trainer:
            return trainer.train(20_000).reason == "return"

    assert found(**{signal: True})
    assert not found()


def test_attention_picks_one_entity_out_of_many():
    settings = {"max_entities": 6, "model.attention_size": 16}
    assert score(Nearest, "ppo", 5000, **settings) > 0.9


@pytest.mark.parametrize(("vision", "first"), [("auto", False), ("resnet", True)])
def test_convolutions_find_a_bright_spot(vision, first):
    env = partial(Spot, 36 if vision == "auto" else 8, channels_first=first)
    settings = {"model.vision": vision, "model.embedding": [32], "learning_rate": 1e-3}
    assert score(env, "ppo", 2560, **settings) == 1


class Matching(gymnasium.Env):
    """Pays for two equal choices, half the time each: unlike choices, or a habit, pay nothing."""

    observation_space, action_space = Discrete(1), MultiDiscrete([2, 2])

    def __init__(self):
        self.last = 0

    def reset(self, **_):
        return 0, {}

    def step(self, action):
        paid, self.last = action[0] == action[1] != self.last, action[0]
        return 0, float(paid), True, False, {}


@pytest.mark.parametrize(("distribution", "works"), [("autoregressive", True), (None, False)])
def test_only_an_autoregressive_policy_makes_choices_that_are_random_and_agree(distribution, works):
    settings = QUICK["ppo"] | {"model.distribution": distribution, "entropy_weight": 0.2}
    with Trainer(Matching, seed=0, eval_every=0, **settings) as trainer:
        trainer.train(4000)
    torch.manual_seed(0)
    a, b = trainer.policy.get_actions(np.zeros(2000, int), explore=True).action.T
    assert (np.mean(a == b) > 0.85 and 0.2 < a.mean() < 0.8) == works


class Flip(gymnasium.Env):
    """Pays for repeating a bit, or for flipping it, as the goal says."""

    observation_space, action_space = Dict(bit=Discrete(2), goal=Goal(0, 1, (2,))), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.flips = self.np_random.integers(2, size=2)
        self.obs = {"bit": self.bit, "goal": np.eye(2, dtype="f")[self.flips]}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.bit ^ self.flips), True, False, {}


def test_a_goal_switches_what_one_layer_does():
    settings = {"model.embedding": [8], "model.hidden": []}
    assert score(Flip, "ppo", 2000, **settings) == 1


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_a_target_in_a_lopsided_box_is_reached(algo):
    env = partial(Target, Box(300, 500, (1,)), 430)
    assert score(env, algo, 3000, normalize_obs=True, **{"rewards.strength": 0.05}) > -10
