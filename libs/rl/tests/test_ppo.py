from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from rollick.envs import EnvFactory
from rollick.envs.testing import Clock, Target
from rollick.rl.algorithms import PPO, PPOConfig
from rollick.rl.evaluation import RolloutWorker
from rollick.rl.rewards import RNDConfig


def train(source, iterations, **settings):
    torch.manual_seed(0)
    config = PPOConfig(env=source, **{"rollout_steps": 32, "minibatch_size": 64} | settings)
    env = EnvFactory(source)(config.num_envs)
    policy = config.make_policy(env.behaviors["default"])
    ppo, worker, rng = PPO(config, policy), RolloutWorker(env, policy), np.random.default_rng(0)
    worker.reset(0)
    batches = (worker.sample(ppo.steps_per_iteration).batches["default"] for _ in range(iterations))
    return ppo, [ppo.train_on(batch, 0, rng) for batch in batches]


def value_of(ppo, obs):
    return ppo.evaluate({"obs": torch.tensor([obs])})[1].item()


@pytest.mark.parametrize(("truncates", "wanted"), [(True, 1 / (1 - 0.8)), (False, 1.81)])
def test_a_time_limit_does_not_end_the_future_but_a_termination_does(truncates, wanted):
    # With three steps to a true end and no clock to read, the mean of 2.44, 1.8 and 1 is near 1.8.
    env = partial(Clock, 3, truncates=truncates, shows_time=False)
    ppo, _ = train(env, 40, gamma=0.8, normalize_reward=False, learning_rate=3e-3)
    assert value_of(ppo, [0, 0.5]) == pytest.approx(wanted, abs=0.15)


def test_the_loss_is_the_clipped_surrogate():
    ppo, _ = train(Clock, 0, entropy_weight=0.1, value_weight=0.7)
    ratios = torch.tensor([0.5, 0.9, 1.1, 1.5] * 2)
    advantages = torch.tensor([2.0] * 4 + [-3.0] * 4)
    obs, actions = torch.rand(8, 2), (torch.arange(8.0) % 2)[:, None]
    distribution, values = ppo.evaluate({"obs": obs})
    old = (distribution.log_prob(actions) - ratios.log()).detach().requires_grad_()
    batch = dict(obs=obs, actions=actions, log_probs=old, advantages=advantages, targets=values + 2)

    terms = ppo.loss(batch, {"clip": torch.tensor(0.2), "entropy_weight": torch.tensor(0.1)})
    surrogate = torch.tensor([1, 1.8, 2.2, 2.4, -2.4, -2.7, -3.3, -4.5])
    torch.testing.assert_close(terms["loss"], -surrogate + 0.7 * 4 - 0.1 * distribution.entropy())
    (slopes,) = torch.autograd.grad(terms["loss"].sum(), old)
    torch.testing.assert_close(slopes, surrogate * torch.tensor([1, 1, 1, 0, 0, 1, 1, 1]))


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_the_ratio_starts_at_one_despite_clipped_actions_and_moving_statistics(env):
    _, metrics = train(env, 4, epochs=1, minibatch_size=256, learning_rate=0.05, clip=1e-4)
    assert [one["clip_fraction"] for one in metrics] == [0] * 4


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "silu", "elu"])
def test_captured_learning_equals_eager_learning(env, activation, caplog):
    settings = {"epochs": 2, "entropy_weight": 0.01, "model": {"activation": activation}}
    (captured, ours), (eager, theirs) = (
        train(env, 2, capture=on, **settings) for on in (True, False)
    )
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), atol=2e-4, rtol=1e-3)
    assert ours[-1] == pytest.approx(theirs[-1], abs=1e-3, nan_ok=True)
    assert captured.learner._descend.captures == captured.policy._acting["explore"].captures == 1
    assert not caplog.messages


def test_it_learns_a_target_in_a_lopsided_box():
    ppo, _ = train(lambda: Target(Box(300, 500, (1,)), 430), 40, learning_rate=2e-3)
    assert ppo.policy.get_action([400]).action == pytest.approx(430, abs=10)


def test_it_learns_to_echo_a_discrete_space_that_starts_below_zero():
    ppo, _ = train(lambda: Target(Discrete(3, start=-1)), 10)
    assert ppo.policy.get_actions([-1, 0, 1]).action.tolist() == [-1, 0, 1]


def test_the_loss_uses_the_masks_that_the_policy_acted_under():
    def masked(steps):
        steps["default"].decisions.masks = np.array([[False, True, True]] * 8)
        return steps

    ppo, _ = train(lambda: Target(Discrete(3)), 0, epochs=1, minibatch_size=256, clip=1e-4)
    env = EnvFactory(lambda: Target(Discrete(3)))(8)
    reset, step = env.reset, env.step
    env.reset, env.step = lambda seed: masked(reset(seed)), lambda actions: masked(step(actions))
    batch = RolloutWorker(env, ppo.policy).sample(256).batches["default"]
    metrics = ppo.train_on(batch, 0, np.random.default_rng(0))
    assert set(batch["actions"].ravel()) == {1, 2}
    assert (metrics["clip_fraction"], metrics["entropy"]) == pytest.approx((0, np.log(2)), abs=1e-3)


def test_a_rollout_of_one_step_stays_finite():
    ppo, _ = train("Pendulum-v1", 3, num_envs=1, rollout_steps=1)
    assert all(tensor.isfinite().all() for tensor in ppo.state_dict().values())


def test_statistics_count_every_observation_acted_on_resets_included():
    ppo, _ = train(partial(Clock, 4), 2)
    (normalizer,) = ppo.policy.encoder.leaves
    assert (normalizer.count, normalizer.mean[0]) == (2 * 8 * 32, 1.5)


def test_each_dimension_can_be_clipped_alone_and_continuous_entropy_be_a_mean():
    space = Tuple([Box(-1, 1, (2,)), Discrete(3)])
    settings = {"ratio_per_dimension": True, "entropy_per_branch": True}
    ppo, _ = train(lambda: Target(space), 0, **settings)
    obs, actions = [torch.zeros(1, 2), torch.zeros(1).long()], torch.zeros(1, 3)
    distribution, values = ppo.evaluate({"obs": obs})
    old = distribution.log_probs(actions) - torch.tensor([2, 0.5, 1.1]).log()
    batch = dict(obs=obs, actions=actions, log_probs=old, advantages=torch.ones(1), targets=values)
    terms = ppo.loss(batch, {"clip": torch.tensor(0.2)})
    assert terms["policy_loss"].item() == pytest.approx(-(1.2 + 0.5 + 1.1) / 3)
    assert terms["entropy"].item() == pytest.approx(np.log(3 * np.sqrt(2 * np.pi * np.e)), abs=1e-3)


def test_a_clipped_value_gains_nothing_by_moving_further():
    ppo, _ = train(Clock, 0, clip_values=True)
    batch = {"values": torch.zeros(2, 1), "targets": torch.ones(2, 1)}
    errors = ppo.value_errors(torch.tensor([[0.9], [-0.9]]), batch, {"clip": torch.tensor(0.2)})
    assert errors.flatten().tolist() == pytest.approx([0.8**2, 1.9**2])


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_replayed_memory_is_what_it_was_when_acting_whatever_the_cuts(memory, shared):
    model = {"memory": memory, "memory_layers": 2, "sequence_length": 5, "shared": shared}
    env = partial(Clock, (1, 12), truncates=True)
    settings = {"num_envs": 3, "rollout_steps": 7, "minibatch_size": 25, "epochs": 1}
    ppo, _ = train(env, 0, model=model, learning_rate=0, normalize_obs=False, **settings)
    for weight in ppo.parameters():
        weight.data += torch.randn_like(weight) * 0.3
    worker, seen = RolloutWorker(EnvFactory(env)(3), ppo.policy), []
    ppo.value_errors = lambda v, batch, _: (v - batch["values"]) ** 2
    for _ in range(4):
        batch = worker.sample(21).batches["default"]
        assert not batch["states"][batch["t"] == 0].any()
        seen.append(ppo.train_on(batch, 0, np.random.default_rng(0)))
    assert max(max(abs(one["kl"]), one["value_loss"]) for one in seen) < 1e-7


def test_each_reward_signal_has_its_own_value_and_gamma():
    class Constant(RNDConfig):
        def build(self, policy, *, capture):
            signal = super().build(policy, capture=capture)
            signal.forward = lambda batch: np.full(len(batch), 3.0)
            return signal

    rewards = {"rnd": Constant(strength=0.5, gamma=0.5)}
    env = partial(Clock, 1, shows_time=False)
    ppo, _ = train(env, 30, rewards=rewards, normalize_reward=False, learning_rate=3e-3)
    # The env's future ends at a termination, and that of novelty goes on.
    values = ppo.evaluate({"obs": torch.tensor([[0, 0.5]])})[1]
    assert values.flatten().tolist() == pytest.approx([1, 1.5 / (1 - 0.5)], abs=0.1)
