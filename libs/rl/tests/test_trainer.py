import json
import random
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.envs import EnvError, UsageError
from rollick.envs.testing import Clock, Faulty
from rollick.rl import Policy, Trainer
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.execution import DivergedError

SMALL = {"seed": 0, "num_envs": 4, "rollout_steps": 16, "minibatch_size": 32, "epochs": 2}
ROLLOUT = 64


def small(env="CartPole-v1", **settings):
    return Trainer(env, **SMALL | {"eval_episodes": 2} | settings)


def state(trainer):
    return {name: one.numpy().copy() for name, one in trainer.algorithm.state_dict().items()}


def after(steps, env="CartPole-v1", **settings):
    trainer = small(env, **settings)
    trainer.train(steps)
    return state(trainer)


def logged(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class UsesGlobals(Clock):
    def _observe(self):
        return np.array([random.random(), np.random.rand()], np.float32)  # noqa: NPY002


short_pendulum = partial(gymnasium.make, "Pendulum-v1", max_episode_steps=8)

ENDING_AT_THE_CUT = {"plain": short_pendulum, "global randomness": partial(UsesGlobals, 8)} | {
    mode.value: partial(SyncVectorEnv, [short_pendulum] * 4, autoreset_mode=mode)
    for mode in AutoresetMode
}


@pytest.mark.parametrize("env", ENDING_AT_THE_CUT)
def test_n_then_m_steps_equal_n_plus_m_bit_for_bit(env, tmp_path):
    env = ENDING_AT_THE_CUT[env]
    settings = {"steps": 5 * ROLLOUT, "learning_rate": {"start": 1e-2, "end": 0}}
    whole, first = small(env, **settings), small(env, out=tmp_path, **settings)
    whole.train()
    first.train(2 * ROLLOUT)
    second = Trainer.load(tmp_path, env=env)
    assert second.config.to_plain() == first.config.to_plain()
    second.train()
    np.testing.assert_equal(state(second), state(whole))
    for key in ("steps", "gradient_steps", "episodes", "return_mean", "learning_rate", "loss"):
        assert [row[key] for row in logged(tmp_path)] == [row[key] for row in whole.history]


def test_two_calls_of_train_equal_one():
    trainer = small()
    trainer.train(2 * ROLLOUT)
    assert trainer.train(3 * ROLLOUT).steps == 5 * ROLLOUT
    np.testing.assert_equal(state(trainer), after(5 * ROLLOUT))


def test_the_seed_fixes_the_run_and_is_drawn_if_not_given():
    drawn = small(seed=None)
    drawn.train(ROLLOUT)
    np.testing.assert_equal(after(ROLLOUT, seed=drawn.config.seed), state(drawn))
    assert small(seed=None).config.seed != drawn.config.seed
    assert (
        after(ROLLOUT, seed=0)["policy.encoder.leaves.0.mean"][0]
        != after(ROLLOUT, seed=1)["policy.encoder.leaves.0.mean"][0]
    )


def test_results_do_not_depend_on_the_number_of_threads():
    wide = {"num_envs": 256, "minibatch_size": 4096, "model.hidden": [256, 256], "epochs": 1}
    threads, states = torch.get_num_threads(), []
    trainers = [small(**wide), small(**wide)]
    for count, trainer in zip((1, 4), trainers, strict=True):
        torch.set_num_threads(count)
        trainer.train(8192)
        states.append(state(trainer))
    torch.set_num_threads(threads)
    np.testing.assert_equal(*states)


def test_every_env_of_every_seed_has_a_stream_of_its_own():
    seeds = []

    class Watched(Clock):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    for seed in (0, 1):
        small(partial(Watched, 1000), seed=seed).train(ROLLOUT)
    given = [seed for seed in seeds if seed is not None]
    assert len(set(given)) == len(given) == 2 * (4 + 2)


@pytest.mark.parametrize("env", ["CartPole-v1", partial(UsesGlobals, (3, 30))])
def test_evaluation_and_callbacks_leave_training_untouched(env):
    def meddle(trainer, _):
        trainer.policy.get_action(np.zeros(trainer.policy.observation_space.shape), explore=True)

    watched = after(4 * ROLLOUT, env, eval_every=ROLLOUT, callbacks=[meddle])
    np.testing.assert_equal(watched, after(4 * ROLLOUT, env, eval_every=0))


def test_the_programs_own_random_streams_are_left_alone():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002

    found = []
    for train in (False, True):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002
        if train:
            small().train(ROLLOUT)
        found.append(draws())
    assert found[0] == found[1]


def test_the_run_folder(tmp_path):
    trainer = small(partial(Clock, 4), out=tmp_path, eval_every=2 * ROLLOUT)
    result = trainer.train(3 * ROLLOUT)
    assert (result.steps, result.gradient_steps, result.episodes) == (192, 12, 48)
    assert (result.return_mean, result.best_eval_return, result.reason) == (4, 4, "steps")

    rows = logged(tmp_path)
    assert [(row["steps"], row["return_mean"], row["info/length"]) for row in rows] == [
        (steps, 4, 4) for steps in (64, 128, 192)
    ]
    assert [row["steps"] for row in rows if "eval/info/length" in row] == [128, 192]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(
        [r["loss"] for r in rows]
    )
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert "rollout_steps: 16" in (tmp_path / "config.yaml").read_text()
    np.testing.assert_equal(Policy.load(tmp_path).get_weights(), trainer.policy.get_weights())


def test_evaluation_picks_the_best_checkpoint_and_a_resume_remembers_it(tmp_path):
    def lengths(*scores):
        remaining = iter(scores)

        class Scripted(Clock):
            """An evaluation's episodes last as long as the script says, and training's for ever."""

            def reset(self, *, seed=None, options=None):
                result = super().reset(seed=seed)
                self._length = next(remaining) if self is built[-1] and seed is not None else 10**6
                return result

        built = []
        return lambda: built.append(Scripted()) or built[-1]

    settings = {"eval_every": ROLLOUT, "eval_episodes": 1}
    assert (
        small(lengths(3, 9, 5), out=tmp_path, **settings).train(3 * ROLLOUT).best_eval_return == 9
    )
    assert Trainer.load(tmp_path, env=lengths(7)).train(ROLLOUT).best_eval_return == 9
    assert Checkpoint.read(tmp_path, "best").description["progress"]["steps"] == 2 * ROLLOUT
    assert Checkpoint.read(tmp_path).description["progress"]["steps"] == 4 * ROLLOUT


def test_without_steps_it_stops_at_the_envs_threshold():
    result = Trainer("CartPole-v1", seed=0).train()
    assert (result.reason, result.return_mean >= 475, result.steps < 100_000) == (
        "return",
        True,
        True,
    )


def test_stop_return_needs_twenty_episodes_and_steps_override_the_threshold():
    assert small(partial(Clock, 8), stop_return=8).train().episodes == 24
    gymnasium.register("EasyClock-v0", Clock, reward_threshold=1)
    assert small("EasyClock-v0").train().reason == "return"
    assert small("EasyClock-v0", steps=9 * ROLLOUT).train().steps == 9 * ROLLOUT


def test_a_callback_watches_saves_and_stops(tmp_path):
    def callback(trainer, metrics):
        if metrics["steps"] == 2 * ROLLOUT:
            trainer.save(tmp_path / "own")
            trainer.save(tmp_path / "copy")
            trainer.stop()

    result = small(out=tmp_path / "own", callbacks=[callback]).train(10**6)
    assert (result.steps, result.reason) == (2 * ROLLOUT, "stopped")
    assert result.best_eval_return is not None
    assert Trainer.load(tmp_path / "copy").result.steps == 2 * ROLLOUT


def test_a_larger_total_stretches_the_schedule_and_an_override_wins(tmp_path):
    small(out=tmp_path, steps=2 * ROLLOUT, learning_rate={"start": 0.008, "end": 0}).train()
    resumed = Trainer.load(tmp_path, steps=8 * ROLLOUT, epochs=1)
    assert resumed.train().gradient_steps == 2 * 4 + 6 * 2
    rates = [row["learning_rate"] for row in resumed.history]
    assert rates == pytest.approx([0.008, 0.004, 0.006, 0.005, 0.004, 0.003, 0.002, 0.001])


def test_an_edit_to_the_runs_config_file_counts_on_resuming(tmp_path):
    small(out=tmp_path).train(ROLLOUT)
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("epochs: 2", "epochs: 7"))
    assert Trainer.load(tmp_path).config.epochs == 7


@pytest.mark.parametrize(
    "change", [{"model.hidden": [8]}, {"model.activation": "relu"}, {"env": "Acrobot-v1"}]
)
def test_a_resume_that_would_misread_the_weights_changes_nothing(change, tmp_path):
    small(out=tmp_path).train(ROLLOUT)
    before = files(tmp_path)
    with pytest.raises(UsageError, match="does not fit"):
        Trainer.load(tmp_path, **change)
    assert files(tmp_path) == before


def test_after_a_kill_the_steps_since_the_checkpoint_are_logged_once(tmp_path):
    kept = {}
    latest = Checkpoint.locate(tmp_path)

    def keep(_, metrics):
        kept[metrics["steps"]] = latest.read_bytes()

    small(out=tmp_path, checkpoint_every=2 * ROLLOUT, callbacks=[keep]).train(4 * ROLLOUT)
    latest.write_bytes(kept[3 * ROLLOUT])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 3')
    Trainer.load(tmp_path).train(ROLLOUT)
    assert [row["steps"] for row in logged(tmp_path)] == [64, 128, 192]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("loss")] == [64, 128, 192]


def test_init_from_takes_the_policy_and_nothing_else(tmp_path):
    source = small(out=tmp_path)
    source.train(ROLLOUT)
    fresh = small(init_from=tmp_path, seed=1)
    np.testing.assert_equal(fresh.policy.get_weights(), source.policy.get_weights())
    assert (fresh.result.steps, fresh.result.gradient_steps) == (0, 0)


def test_another_runs_folder_is_never_overwritten_and_no_training_is_lost(tmp_path):
    small(out=tmp_path / "a").train(ROLLOUT)
    before = files(tmp_path / "a")
    with pytest.raises(UsageError, match="already holds a run"):
        small(out=tmp_path / "a")
    trainer = small()
    trainer.train(2 * ROLLOUT)
    with pytest.raises(UsageError, match=r"saved to .*a-2"):
        trainer.save(tmp_path / "a")
    assert files(tmp_path / "a") == before
    trainer.train(ROLLOUT)
    trainer.save(tmp_path / "a-2")
    assert [row["steps"] for row in logged(tmp_path / "a-2")] == [64, 128, 192]
    assert Checkpoint.read(tmp_path / "a-2", "best")


def test_a_second_trainer_on_one_folder_is_refused(tmp_path):
    def intrude(*_):
        with pytest.raises(UsageError, match="Another trainer"):
            Trainer.load(tmp_path).train(ROLLOUT)

    assert small(out=tmp_path, callbacks=[intrude]).train(ROLLOUT).steps == ROLLOUT


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("observation", [np.nan] * 4, EnvError),
        ("observation", [0.0] * 5, EnvError),
        ("reward", np.inf, EnvError),
        ("reward", 1e200, EnvError),
    ],
)
def test_a_fault_leaves_weights_and_statistics_as_after_the_last_good_iteration(
    field, value, error, tmp_path
):
    spoil = partial(Faulty, field=field, value=value, after=2 * 16 + 5)
    trainer = small(out=tmp_path, wrappers=[spoil])
    with pytest.raises(error, match=field):
        trainer.train(10 * ROLLOUT)
    wanted = after(2 * ROLLOUT)
    np.testing.assert_equal(state(trainer), wanted)
    np.testing.assert_equal(state(Trainer.load(tmp_path, wrappers=[])), wanted)


def test_divergence_leaves_the_last_good_weights():
    trainer = small(
        normalize_reward=False, wrappers=[partial(Faulty, field="reward", value=1e30, after=20)]
    )
    with pytest.raises(DivergedError, match="diverged"):
        trainer.train(10 * ROLLOUT)
    np.testing.assert_equal(state(trainer), after(ROLLOUT, normalize_reward=False))


def test_an_ignored_signal_does_not_stop_a_run(request):
    trainer = small(short_pendulum)
    step = trainer._env.step
    trainer._env.step = lambda *args: signal.raise_signal(signal.SIGINT) or step(*args)
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    assert trainer.train(2 * ROLLOUT).steps == 2 * ROLLOUT


@pytest.mark.parametrize("during", ["sampling", "learning"])
def test_ctrl_c_saves_a_run_that_goes_on_as_if_it_had_not_come(during, tmp_path):
    trainer = small(short_pendulum, out=tmp_path)
    owner, name = (
        (trainer._env, "step") if during == "sampling" else (trainer.policy.encoder, "update")
    )
    method = getattr(owner, name)

    def interrupted(*args):
        result = method(*args)
        if trainer.result.steps == 2 * ROLLOUT:
            signal.raise_signal(signal.SIGINT)
        return result

    setattr(owner, name, interrupted)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(4 * ROLLOUT)
    assert signal.getsignal(signal.SIGINT) is handler
    resumed = Trainer.load(tmp_path, env=short_pendulum)
    assert resumed.train(2 * ROLLOUT).steps == 4 * ROLLOUT
    np.testing.assert_equal(state(resumed), after(4 * ROLLOUT, short_pendulum))


def test_a_vector_env_of_fixed_size_sets_num_envs():
    def make():
        return gymnasium.make_vec("CartPole-v1", 3)

    assert Trainer(make).config.num_envs == 3
    with pytest.raises(UsageError, match="vector env of 3"):
        Trainer(make, num_envs=4)


def test_closing_closes_every_env():
    opened = set()

    class Tracked(Clock):
        def __init__(self):
            super().__init__()
            opened.add(self)

        def close(self):
            opened.remove(self)

    with small(Tracked):
        assert len(opened) == 4 + 2
    with pytest.raises(UsageError):
        small(Tracked, init_from="nowhere")
    assert not opened


def test_a_trainer_that_has_fallen_behind_its_folder_does_not_overwrite_it(tmp_path):
    old = small(out=tmp_path / "a")
    old.train(ROLLOUT)
    Trainer.load(tmp_path / "a").train(3 * ROLLOUT)
    before = files(tmp_path / "a")
    with pytest.raises(UsageError, match="Another trainer has changed"):
        old.train(ROLLOUT)
    with pytest.raises(UsageError, match="a-2"):
        old.save(tmp_path / "a")
    assert files(tmp_path / "a") == before


def test_weights_assigned_through_data_go_on_learning_and_new_layers_are_refused():
    trainer = small()
    trainer.train(ROLLOUT)
    for weight in trainer.policy.parameters():
        weight.data = weight.data.clone()
    trainer.train(ROLLOUT)
    np.testing.assert_equal(state(trainer), after(2 * ROLLOUT))
    trainer.policy.network.dense[-1] = torch.nn.Linear(64, 2)
    with pytest.raises(UsageError, match="replaced"):
        trainer.train(ROLLOUT)


def test_a_best_score_from_another_env_does_not_count(tmp_path):
    small(Clock, env_kwargs={"length": 9}, out=tmp_path).train(ROLLOUT)
    assert Trainer.load(tmp_path, env_kwargs={"length": 2}).train(ROLLOUT).best_eval_return == 2


def test_a_run_that_has_reached_its_goal_is_left_as_it_is(tmp_path):
    done = small(Clock, stop_return=5, out=tmp_path).train()
    assert Trainer.load(tmp_path).train().steps == done.steps


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_run_that_names_a_gpu_resumes_where_there_is_none_unless_it_is_asked_for(tmp_path):
    small(out=tmp_path).train(ROLLOUT)
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("device: cpu", "device: cuda:0"))
    assert Trainer.load(tmp_path).config.device == "cpu"
    with pytest.raises(UsageError, match="sees 0 GPUs"):
        Trainer.load(tmp_path, device="cuda")
