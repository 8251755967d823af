import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rollick.envs import EnvFactory, Sampler, UsageError
from rollick.rl import Trainer, load_config


def sampler(kind, **settings):
    return {"sampler_type": kind, "sampler_parameters": settings}


class Paid(gymnasium.Env):
    """Shows its ``pay``, and gives it at the end of four steps."""

    observation_space, action_space, pay = Box(-99, 99, (1,)), Discrete(2), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([self.pay]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.pay]), self.pay * (self.age == 4), self.age == 4, False, {}


def course(*criteria):
    lessons = [{"value": n + 1, "completion_criteria": one} for n, one in enumerate(criteria)]
    return {"pay": {"curriculum": [*lessons, {"value": len(criteria) + 1}]}}


def trainer_for(parameters, **settings):
    small = {"num_envs": 2, "rollout_steps": 4, "capture": False, "epochs": 1, "eval_every": 0}
    return Trainer(Paid, env_parameters=parameters, seed=0, **small | settings)


def lessons_over(trainer, iterations):
    seen = []
    trainer.callbacks.append(lambda _, metrics: seen.append(metrics["lesson/pay"]))
    trainer.train(steps=8 * iterations)
    return seen


def test_samplers_have_the_distributions_that_they_name():
    def draws(kind, **settings):
        rng, one = np.random.default_rng(0), Sampler.of("x", sampler(kind, **settings))
        return np.array([one.draw(rng) for _ in range(2000)])

    normal = draws("gaussian", mean=5, st_dev=2)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.15)
    ranges = draws("multirangeuniform", intervals=[[0, 1], [10, 13]])
    assert (ranges > 5).mean() == pytest.approx(0.75, abs=0.04)
    assert not ((ranges > 1) & (ranges < 10)).any()


def test_each_episode_draws_anew_and_alike_in_any_number_of_processes():
    def firsts(processes):
        parameters = {"pay": sampler("uniform", min_value=3, max_value=4)}
        with EnvFactory(Paid, parameters=parameters)(2, processes=processes) as env:
            steps = [env.reset(1), *(env.step({"default": np.zeros(2, int)}) for _ in range(8))]
            return [one["default"].decisions.obs[:, 0].tolist() for one in steps]

    seen = firsts(1)
    assert (len(np.unique(seen)), set(np.floor(seen).ravel())) == (6, {3})
    assert firsts(2) == seen


def test_a_pettingzoo_game_takes_parameters():
    with EnvFactory("mpe2:mpe/simple-v3", parameters={"max_cycles": 3})(1) as env:
        (name,) = env.reset(0)
        ends = [env.step({name: np.zeros(1, int)})[name].endings is not None for _ in range(6)]
    assert ends == [False, False, True] * 2


def test_a_lesson_needs_its_episodes_and_a_return_strictly_above_the_threshold():
    plain = {"min_lesson_length": 5, "signal_smoothing": False}
    # Two episodes end in each iteration. Those that have begun keep the old pay.
    with trainer_for(course(plain | {"threshold": 0.5}, plain | {"threshold": 2})) as trainer:
        assert lessons_over(trainer, 9) == [0, 0] + [1] * 7
        assert trainer.rollout.episodes["default"].returns.tolist() == [2, 2]


def test_smoothing_holds_a_lesson_back():
    # After 2 episodes the measure is 1 - 1/16, and after 4, 1 - 1/256.
    with trainer_for(course({"threshold": 0.95})) as trainer:
        assert lessons_over(trainer, 2) == [0, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_progress_ends_lessons_which_reach_the_envs_and_are_resumed(tmp_path, workers):
    parameters = course({"measure": "progress", "threshold": 0.25, "require_reset": True})
    with trainer_for(parameters, steps=64, out=tmp_path, workers=workers) as trainer:
        assert lessons_over(trainer, 4) == [0, 0, 1, 1]
        assert trainer.rollout.episodes["default"].returns.tolist() == [2, 2]
    with Trainer.load(tmp_path, env=Paid, workers=0) as trainer:
        trainer.train(steps=8)
        assert trainer.lessons == {"pay": 1}
        assert trainer.rollout.episodes["default"].returns.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"pey": 1}, "neither an attribute 'pey'.*Did you mean 'pay'"),
        ({"pay": sampler("unifrom")}, "env_parameters.pay.*Did you mean 'uniform'"),
        ({"pay": sampler("gaussian", mean="x")}, "mean is 'x'"),
        (course({"treshold": 1}), "Did you mean 'completion_criteria.threshold'"),
        (course(None), "lesson 0 is not the last"),
        (course({"behavior": "defualt"}), "Did you mean 'default'"),
    ],
)
def test_wrong_parameters_are_refused(parameters, message):
    with pytest.raises(UsageError, match=message):
        trainer_for(parameters)


def test_a_config_with_parameters_reads_back():
    config = load_config(
        "CartPole-v1", env_parameters=course({}) | {"g": sampler("uniform", max_value="2")}
    )
    assert config.parameters_in({})["g"] == sampler("uniform", max_value=2)
    assert load_config(config.to_plain()) == config
