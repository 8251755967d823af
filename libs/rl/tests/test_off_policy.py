from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rollick.envs import UsageError
from rollick.envs.testing import Clock, Target
from rollick.rl import Trainer
from rollick.rl.algorithms.dqn import _project
from rollick.rl.checkpoint import Checkpoint

SMALL = dict(seed=0, eval_every=0, learning_starts=64, buffer_size=5000, minibatch_size=32)


class Steered(Clock):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.action_space = Box(-1, 1, (1,))


def small(algo, env=None, **settings):
    env = env or partial(Clock if algo == "dqn" else Steered, 4)
    return Trainer(env, algo=algo, **SMALL | {"model.hidden": [16]} | settings)


def state(trainer):
    return {name: one.numpy().copy() for name, one in trainer.algorithm.state_dict().items()}


def answer(layers, *outputs):
    layers[-1].weight.data.zero_()
    layers[-1].bias.data[:] = torch.tensor(outputs)


def one_step(obs=None, **columns):
    obs = torch.zeros(1, 2) if obs is None else obs
    usual = {"rewards": [[1.0]], "discounts": [[0.5]], "actions": [[0.0]]}
    return {"obs": obs, "next_obs": obs} | {
        k: torch.tensor(v) for k, v in (usual | columns).items()
    }


@pytest.mark.parametrize(
    ("double", "next_masks", "future"),
    [(False, [1, 1, 1], 30), (True, [1, 1, 1], 10), (False, [1, 1, 0], 20), (True, [0, 1, 1], 20)],
)
def test_dqns_target_takes_the_best_action_that_the_next_mask_allows(double, next_masks, future):
    settings = {"double": double, "dueling": False, "prioritized": True}
    dqn = small("dqn", partial(Target, Discrete(3)), **settings).algorithm
    answer(dqn.policy.network.dense, 3, 2, 1)
    answer(dqn.target.network.dense, 10, 20, 30)
    masks = {"masks": [[True, False, False]], "next_masks": [[*map(bool, next_masks)]]}
    terms = dqn.loss(one_step(torch.zeros(1).long(), **masks), {})
    error = 1 + 0.5 * future - 3
    assert (terms["priority"], terms["loss"]) == (error, error - 0.5)


def test_a_distribution_is_projected_onto_its_neighbouring_atoms():
    chances, points = torch.tensor([[0.1, 0.4, 0.2, 0.3]]), torch.tensor([[-7, 0.5, 2, 99]])
    found = _project(chances, points, torch.tensor([0.0, 2, 4, 6]))
    assert found.flatten().tolist() == pytest.approx([0.1 + 0.3, 0.1 + 0.2, 0, 0.3])


def test_soft_values_count_entropy_and_a_termination_masks_it_too():
    sac = small("sac", partial(Target, Discrete(2)), temperature=2).algorithm
    answer(sac.policy.network.dense, 0, np.log(3))
    for critic, values in ((sac.target.network, [(4, 8), (5, 6)]), (sac.critic, [(0, 0), (0, 0)])):
        for layers, own in zip(critic.estimators, values, strict=True):
            answer(layers, *own)
    soft = 0.25 * 4 + 0.75 * 6 + 2 * -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    for discount in (0.5, 0.0):
        batch = one_step(torch.zeros(1).long(), discounts=[[discount]])
        assert sac.critic_loss(batch, {})["loss"].item() == pytest.approx(
            (1 + discount * soft) ** 2
        )


@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), MultiDiscrete([3, 5])])
def test_the_temperature_holds_the_entropy_at_its_target(space):
    best = np.zeros(2, space.dtype)
    trainer = small("sac", partial(Target, space, best), learning_rate=1e-2, temperature=0.2)
    trainer.train(1200)
    wanted = -2 if isinstance(space, Box) else 0.2 * np.log(15)
    found = np.mean([row["actor_entropy"] for row in trainer.history[-10:]])
    assert found == pytest.approx(wanted, abs=0.15)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dqn", {"n_step": 1}),
        ("dqn", {"n_step": 2, "atoms": 21, "value_range": [0, 5], "prioritized": True}),
        ("td3", {"n_step": 2}),
    ],
)
@pytest.mark.parametrize(("truncates", "wanted"), [(True, 1 / (1 - 0.5)), (False, 1)])
def test_a_time_limit_does_not_end_the_future_but_a_termination_does(
    algo, settings, truncates, wanted
):
    env = partial(Clock if algo == "dqn" else Steered, 1, truncates=truncates, shows_time=False)
    quick = {"gamma": 0.5, "tau": 0.3, "target_every": 2, "train_every": 2, "learning_rate": 1e-2}
    trainer = small(algo, env, **quick, **settings)
    trainer.train(640)
    assert trainer.history[-1]["q_mean"] == pytest.approx(wanted, abs=0.06)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dqn", {"atoms": 5, "prioritized": True, "rewards.rnd": True}),
        ("sac", {"model.memory": "lstm", "model.sequence_length": 2, "rewards.curiosity": True}),
        ("td3", {"prioritized": True, "exploration": "ornstein_uhlenbeck"}),
    ],
)
def test_captured_learning_equals_eager_learning(algo, settings, caplog):
    trainers = [small(algo, capture=on, train_every=16, **settings) for on in (True, False)]
    for trainer in trainers:
        trainer.train(256)
    captured, eager = (trainer.algorithm for trainer in trainers)
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), atol=2e-4, rtol=1e-2)
    assert captured.learner._descend.captures == 1
    assert not caplog.messages


@pytest.mark.parametrize(("train_every", "wanted"), [(4, 48), (0.5, 384), (100, 1)])
def test_train_every_sets_the_gradient_steps_whatever_the_number_of_envs(train_every, wanted):
    for num_envs in (1, 8):
        trainer = small("dqn", train_every=train_every, num_envs=num_envs)
        assert trainer.train(256).gradient_steps == wanted


def test_td3_moves_its_actor_every_other_step_and_ddpg_at_each():
    for algo, wanted in (("td3", 32), ("ddpg", 64)):
        trainer = small(algo)
        trainer.train(128)
        assert trainer.algorithm.actor_learner.optimizer.steps == wanted


def test_rewards_are_clipped_for_learning_but_not_in_reports():
    env = partial(Target, Discrete(2), 50)
    trainer = small("dqn", env, learning_rate=0.02, **{"rewards.clip": 1})
    assert trainer.train(640).return_mean < -48
    assert trainer.history[-1]["q_mean"] == pytest.approx(-1, abs=0.05)


def test_a_full_prioritized_buffer_resumes_exactly_from_files_that_only_come_and_go(tmp_path):
    settings = {"buffer_size": 200, "prioritized": True, "steps": 1024, "checkpoint_every": 64}
    whole, seen = small("dqn", **settings), {}
    whole.train()

    def look(*_):
        files = list((tmp_path / "checkpoints/replay").iterdir())
        assert len(files) <= 4
        for file in files:
            assert seen.setdefault(file.name, file.stat().st_mtime_ns) == file.stat().st_mtime_ns

    first = small("dqn", out=tmp_path, callbacks=[look], **settings)
    first.train(640)
    resumed = Trainer.load(tmp_path, env=first.config.env)
    resumed.train()
    assert len(seen) == 10
    np.testing.assert_equal(state(resumed), state(whole))


def test_a_kill_between_the_buffer_and_the_checkpoint_leaves_a_run_that_resumes(
    tmp_path, monkeypatch
):
    trainer = small("dqn", out=tmp_path, buffer_size=100)
    trainer.train(256)
    write, wanted = Checkpoint.write, state(trainer)

    def dies(checkpoint, file):
        if checkpoint.description.get("progress", {}).get("steps", 0) > 256:
            raise OSError("No space left on device")
        write(checkpoint, file)

    monkeypatch.setattr(Checkpoint, "write", dies)
    with pytest.raises(OSError, match="No space"):
        trainer.train(256)
    monkeypatch.undo()
    resumed = Trainer.load(tmp_path, env=trainer.config.env)
    np.testing.assert_equal(state(resumed), wanted)
    assert (resumed.algorithm.replay.span.stop, resumed.train(64).steps) == (320, 320)


def test_a_missing_buffer_is_named_and_a_run_can_go_on_without_it(tmp_path):
    trainer = small("dqn", out=tmp_path, learning_starts=128)
    done = trainer.train(256).gradient_steps
    next((tmp_path / "checkpoints/replay").iterdir()).unlink()
    with pytest.raises(UsageError, match="save_replay=false"):
        Trainer.load(tmp_path, env=trainer.config.env)
    resumed = Trainer.load(tmp_path, env=trainer.config.env, save_replay=False)
    assert resumed.train(64).gradient_steps == done < resumed.train(64).gradient_steps


def test_init_from_takes_the_critics_of_the_same_algorithm(tmp_path):
    source = small("sac", out=tmp_path)
    source.train(128)
    fresh = small("sac", init_from=tmp_path, seed=1)
    for part in ("critic", "target", "log_temperatures"):
        found, wanted = (getattr(one.algorithm, part).state_dict() for one in (fresh, source))
        torch.testing.assert_close(found, wanted)
    assert (fresh.result.gradient_steps, fresh.algorithm.steps) == (0, 0)


def test_ape_x_learns_from_workers_that_stream():
    with small("apex", partial(Target, Discrete(3)), workers=2, learning_rate=1e-2) as trainer:
        trainer.train(2560)
    assert trainer.policy.get_actions([0, 1, 2]).action.tolist() == [0, 1, 2]
    assert "policy_lag" in trainer.history[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"buffer_size": 10**13}, "Set buffer_size below"),
        ({"model.shared": True}, "dqn has none"),
        ({"model.distribution": "autoregressive"}, "such as ppo"),
        ({"rewards.rnd.gamma": 0.5}, "cannot differ"),
        ({"rewards.rnd.strenght": 1}, "Did you mean 'rewards.rnd.strength'"),
        ({"value_range": [1, 0]}, "lowest"),
    ],
)
def test_bad_settings_are_refused_at_the_start(settings, message):
    with pytest.raises(UsageError, match=message):
        small("dqn", **settings)


def test_with_memory_the_step_that_ends_an_episode_counts_as_much_as_any_other():
    model = {"model.memory": "gru", "model.memory_size": 1, "model.sequence_length": 4}
    trainer = small("dqn", partial(Clock, 5), train_every=0.5, **model)
    totals, dqn = np.zeros(6), trainer.algorithm

    def count(rows, weights, number):
        times = dqn._stage.take(torch.tensor(rows))["obs"][:, 0].long()
        np.add.at(totals, times.numpy(), weights)

    dqn.update = count
    trainer.train(320)
    assert totals / totals.sum() == pytest.approx([0.2] * 5 + [0], abs=0.02)


def test_buffers_that_fit_only_one_at_a_time_are_refused(monkeypatch):
    monkeypatch.setattr("rollick.rl.execution._replay.available_memory", lambda: 10**9)
    trainer = small("dqn", buffer_size=15_000_000)
    with pytest.raises(UsageError, match="beside any others"):
        trainer.add_policy("second")


def test_a_new_policy_under_an_old_id_resumes_with_its_own_buffer(tmp_path):
    trainer = small("dqn", out=tmp_path)
    for steps in (640, 128):
        trainer.add_policy("x", mapping={"*": "x"})
        trainer.train(steps)
        wanted = trainer._roster.algorithm("x").replay.span
        trainer.remove_policy("x", mapping={})
    assert (
        Trainer.load(tmp_path, env=trainer.config.env)._roster.algorithm("x").replay.span == wanted
    )


def test_a_resume_with_another_reward_signal_says_what_to_do_instead(tmp_path):
    trainer = small("dqn", out=tmp_path)
    trainer.train(64)
    with pytest.raises(UsageError, match=r"run's rewards would not be the saved.*init_from"):
        Trainer.load(tmp_path, env=trainer.config.env, **{"rewards.rnd": True})


def test_atari_trains_on_clipped_rewards_with_one_frame_a_step():
    settings = {
        "learning_starts": 60,
        "minibatch_size": 2,
        "buffer_size": 100,
        "model.embedding": [8],
    }
    with Trainer("ALE/Pong-v5", algo="dqn", eval_every=0, workers=0, **settings) as trainer:
        assert trainer.train(64).gradient_steps == 1
    assert (trainer.config.rewards.clip, len(trainer.algorithm.replay.span)) == (1, 64 + 4)
