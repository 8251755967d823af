"""Default settings, with nothing chosen per env, reach the known scores. See `nox -s learning`."""

import psutil
import pytest

from rollick.rl import Trainer
from rollick.rl.evaluation import play_match

GOALS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -250, "LunarLander-v3": 200}


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", GOALS)
def test_ppo_reaches_the_goal_within_a_million_steps(env, seed):
    with Trainer(env, seed=seed, steps=1_000_000, stop_return=GOALS[env]) as trainer:
        result = trainer.train()
    print(f"{env}, seed {seed}: {result}")
    assert (result.reason, result.steps <= 1_000_000) == ("return", True)


@pytest.mark.learning
@pytest.mark.parametrize("kills", [False, True])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algo", ["appo", "impala"])
def test_asynchronous_algorithms_solve_cartpole_even_if_a_worker_is_killed(
    algo, seed, kills, caplog
):
    victims = []

    def kill_a_worker(trainer, metrics):
        if kills and metrics["steps"] > 10_000 and not victims:
            victims.extend(one for one in psutil.Process().children() if "-u" in one.cmdline())
            victims[0].kill()

    with Trainer("CartPole-v1", algo=algo, seed=seed, callbacks=[kill_a_worker]) as trainer:
        result = trainer.train()
    print(f"{algo}, seed {seed}: {result}")
    assert (result.reason, len(caplog.messages)) == ("return", kills)


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("algo", "env", "goal", "steps"),
    [
        ("dqn", "CartPole-v1", 475, 150_000),
        ("apex", "CartPole-v1", 475, 500_000),
        ("sac", "Pendulum-v1", -200, 20_000),
        ("td3", "Pendulum-v1", -200, 20_000),
    ],
)
def test_replay_reaches_the_goal_in_time(algo, env, goal, steps, seed):
    with Trainer(env, algo=algo, seed=seed, steps=steps, stop_return=goal) as trainer:
        result = trainer.train()
    print(f"{algo}, seed {seed}: {result}")
    assert result.reason == "return"


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("game", "steps", "outcome", "bounds"),
    [("tictactoe", 500_000, "losses", (0, 0.02)), ("connect_four", 1_000_000, "wins", (0.95, 1))],
)
def test_self_play_masters_a_random_player(game, steps, outcome, bounds, seed):
    with Trainer(
        f"pettingzoo:classic/{game}-v3", self_play=True, seed=seed, steps=steps
    ) as trainer:
        trainer.train()
    seats = play_match(trainer.policy, None, trainer.config.env_factory()(100), 2000)
    share = sum(getattr(one, outcome) for one in seats.values()) / 2000
    print(f"{game}, seed {seed}: {share:.2%} {outcome}")
    assert bounds[0] <= share <= bounds[1]
