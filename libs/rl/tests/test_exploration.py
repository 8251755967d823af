from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rollick.envs import EnvFactory, UsageError
from rollick.envs.testing import Clock, Target
from rollick.rl import Policy, RolloutWorker, Trainer
from rollick.rl.evaluation import WorkerSet
from rollick.rl.exploration import ExplorationConfig
from rollick.rl.models import HeadConfig

SEEN, MANY = Box(0, np.inf, (2,)), np.zeros((40_000, 2), np.float32)


def fixed(acts, outputs, **exploration):
    """A policy whose network always gives these outputs."""
    torch.manual_seed(0)
    head = HeadConfig(kind="q_values" if isinstance(acts, Discrete) else "deterministic")
    policy = Policy(SEEN, acts, head=head, exploration=ExplorationConfig(**exploration))
    policy.network.dense[-1].weight.data.zero_()
    policy.network.dense[-1].bias.data[:] = torch.tensor(outputs)
    return policy


@pytest.mark.parametrize(
    ("exploration", "wanted"),
    [
        ({"type": "random"}, [1 / 3, 1 / 3, 0, 1 / 3]),
        ({"type": "epsilon_greedy", "scale": 0.3}, [0.1, 0.8, 0, 0.1]),
        ({"type": "epsilon_greedy", "scale": 0, "random_steps": 1}, [1 / 3, 1 / 3, 0, 1 / 3]),
        ({"type": "soft_q", "scale": 1 / np.log(2)}, [1 / 7, 4 / 7, 0, 2 / 7]),
    ],
)
def test_choices_keep_to_the_mask_and_are_as_likely_as_they_are_said_to_be(exploration, wanted):
    policy, masks = fixed(Discrete(4), [0, 2, 9, 1], **exploration), [[1, 1, 0, 1]] * len(MANY)
    info = policy.get_actions(MANY, explore=True, mask=masks)
    assert np.bincount(info.action) / len(MANY) == pytest.approx(wanted, abs=0.01)
    assert 2 not in info.action
    np.testing.assert_allclose(np.exp(info.log_prob), np.take(wanted, info.action), rtol=1e-4)
    assert set(policy.get_actions(MANY, mask=masks).action) == {1}


def test_noise_is_added_and_clipped_in_units_that_cover_the_whole_box():
    policy = fixed(Box(0, 1, (1,)), [0], type="gaussian", scale=0.2)
    actions = policy.get_actions(MANY, explore=True).action
    assert (actions.mean(), actions.std()) == pytest.approx((0.5, 0.1), abs=0.003)
    policy.exploration.scale.fill_(9)
    info = policy.get_actions(MANY, explore=True)
    assert np.mean(info.action == 0) == pytest.approx(np.mean(info.action == 1), abs=0.02)
    np.testing.assert_allclose(info.raw_action, 2 * info.action - 1, atol=1e-6)


def test_random_actions_fill_the_box():
    actions = fixed(Box(300, 500, (1,)), [0], type="random").get_actions(MANY, explore=True).action
    assert np.quantile(actions, [0, 0.25, 1]) == pytest.approx([300, 350, 500], abs=2)


def test_ornstein_uhlenbeck_noise_drifts_for_each_agent_and_restarts_with_its_episode():
    class Steered(Clock):
        def __init__(self):
            super().__init__(3)
            self.action_space = Box(-1, 1, (1,))

    policy = fixed(Box(-1, 1, (1,)), [0], type="ornstein_uhlenbeck", scale=0.1, theta=0.4)
    batch = RolloutWorker(EnvFactory(Steered)(200), policy).sample(12_000).batches["default"]
    noise = batch["actions"].reshape(-1, 3)
    assert noise.std(axis=0) == pytest.approx(0.1 * np.sqrt([1, 1.36, 1.4896]), abs=0.005)
    assert np.polyfit(noise[:, 0], noise[:, 1], 1)[0] == pytest.approx(0.6, abs=0.05)
    assert policy.get_action([0, 0]).state is None


def test_each_env_of_each_worker_has_its_own_epsilon():
    policy = fixed(Discrete(2), [1, 0], type="epsilon_greedy", scale=0.8, per_worker=True)
    workers = WorkerSet(EnvFactory(Clock), policy, [2, 1])
    batch = workers.sample(30).batches["default"]
    workers.close()
    chances = np.exp(batch["log_probs"][:, 0])
    epsilons = 2 * np.where(batch["actions"][:, 0], chances, 1 - chances)
    assert np.unique(epsilons.round(3)) == pytest.approx(0.8 ** np.array([8, 4.5, 1]), abs=1e-3)


def short(env, **settings):
    usual = dict(seed=0, eval_every=0, learning_starts=0, train_every=32, buffer_size=9999)
    return Trainer(env, **usual | {"model.hidden": [8]} | settings)


def test_parameter_noise_holds_still_between_draws_and_adapts_to_its_distance():
    env = partial(Target, Box(-1, 1, (1,)))
    exploration = {"type": "parameter_noise", "scale": 0.3, "resample_every": 32}
    trainer = short(env, algo="td3", exploration=exploration, learning_rate=0)
    obs, distances = np.linspace(-1, 1, 9)[:, None], []

    def note(trainer, _):
        first, again = (trainer.policy.get_actions(obs, explore=True).action for _ in range(2))
        np.testing.assert_array_equal(first, again)
        distances.append(np.sqrt(np.mean((first - trainer.policy.get_actions(obs).action) ** 2)))

    trainer.callbacks.append(note)
    trainer.train(32 * 150)
    assert np.median(distances[:10]) < 0.2 < np.median(distances[-80:]) < 0.4


@pytest.mark.parametrize(
    ("algo", "exploration"),
    [("dqn", {"scale": {"start": 1, "end": 0, "over": 512}}), ("dqn", "parameter_noise")],
)
def test_its_state_resumes(algo, exploration, tmp_path):
    env = partial(Clock, 4)
    whole, first = (short(env, algo=algo, exploration=exploration) for _ in range(2))
    whole.train(512)
    first.train(320)
    first.save(tmp_path)
    resumed = Trainer.load(tmp_path, env=env)
    resumed.train(192)
    np.testing.assert_equal(resumed.policy.get_weights(), whole.policy.get_weights())
    assert resumed.history[-1]["exploration_scale"] == whole.history[-1]["exploration_scale"] < 0.21
    assert Trainer.load(tmp_path, env=env, exploration="soft_q").train(64).steps == 576


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algo": "dqn", "exploration": "gaussian"}, "needs continuous"),
        ("Pendulum-v1", {"algo": "td3", "exploration": "soft_q"}, "needs discrete"),
        ("CartPole-v1", {"algo": "dqn", "exploration": "epsilon"}, "Did you mean 'epsilon_greedy'"),
        ("CartPole-v1", {"exploration": "epsilon_greedy"}, "must be sampling"),
        ("CartPole-v1", {"algo": "sac", "exploration.scale": 1}, "neither scale"),
        ("CartPole-v1", {"algo": "dqn", "exploration": "os:getcwd"}, "not a subclass"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        Trainer(env, **settings)
