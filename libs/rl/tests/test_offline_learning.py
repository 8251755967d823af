"""Logged data teaches known scores. See `nox -s learning`."""

import pytest

from rollick.envs import EnvFactory
from rollick.rl import Policy, Trainer, evaluate
from rollick.rl.offline.estimation import estimate_value
from rollick.rl.offline.recording import Recorder

pytestmark = pytest.mark.learning

CARTPOLE = "rllib/cartpole/large.json"
EXPERT_PENDULUM = "rllib/pendulum/pendulum_expert_sac_50eps.zip"


def score(env, **settings):
    """Return the last policy's mean return over 100 episodes."""
    with Trainer(env, seed=0, eval_every=0, **settings) as trainer:
        trainer.train()
    mean = evaluate(trainer.policy, EnvFactory(env)(100), 100, seed=1).returns.mean()
    print(f"{env}, {settings}: {mean:.1f}")
    return mean


def record(policy, env, folder, episodes):
    with Recorder(folder) as recorder:
        evaluate(policy, EnvFactory(env)(10), episodes, explore=True, on_batch=recorder.write)


def test_bc_balances_cartpole(shared_data):
    assert score("CartPole-v1", algo="bc", input=shared_data / CARTPOLE) >= 400


@pytest.mark.parametrize("algo", ["bc", "marwil", "iql", "cql"])
def test_the_expert_pendulum_data_makes_an_expert(shared_data, algo):
    data = {"input": shared_data / EXPERT_PENDULUM, "input_config.action_units": "normalized"}
    assert score("Pendulum-v1", algo=algo, **data) >= -300


@pytest.mark.parametrize(
    ("env", "teacher", "steps"), [("Pendulum-v1", "sac", 8000), ("Acrobot-v1", "dqn", 30_000)]
)
def test_values_beat_cloning_on_data_of_mixed_quality(tmp_path, env, teacher, steps):
    small = {"steps": 10_000, "model.hidden": [64, 64]}
    with Trainer(env, algo=teacher, seed=0, steps=steps, output=tmp_path, eval_every=0) as trainer:
        trainer.train()
    spaces = trainer.policy.observation_space, trainer.policy.action_space
    record(Policy(*spaces), env, tmp_path, 100)
    algos = "bc", "marwil", "iql", "cql"
    scores = {algo: score(env, algo=algo, input=tmp_path, **small) for algo in algos}
    assert min(scores["iql"], scores["cql"]) > scores["bc"] + 0.1 * abs(scores["bc"])


@pytest.mark.parametrize("key", ["bc", "rewards.gail"])
@pytest.mark.parametrize(("algo", "steps"), [("ppo", 100_000), ("sac", 20_000)])
def test_demonstrations_alone_teach_cartpole(shared_data, algo, steps, key):
    settings = {key: shared_data / CARTPOLE, "rewards.strength": 0, "model.hidden": [64, 64]}
    assert score("CartPole-v1", algo=algo, steps=steps, **settings) >= 195


def test_the_direct_method_tells_a_better_policy_from_the_one_that_was_logged(tmp_path):
    with Trainer("CartPole-v1", seed=0, steps=4096, eval_every=0) as trainer:
        trainer.train()
        record(trainer.policy, "CartPole-v1", tmp_path, 2000)
        trainer.train(2048)
    played = evaluate(trainer.policy, EnvFactory("CartPole-v1")(100), 2000, explore=True, seed=9999)
    truth = ((1 - 0.99**played.lengths) / 0.01).mean()
    found = estimate_value(trainer.policy, tmp_path, explore=True)
    print(f"truth {truth:.2f}: {found}")
    assert abs(found.methods["dm"].value - truth) < 0.3 * abs(found.logged.value - truth)
