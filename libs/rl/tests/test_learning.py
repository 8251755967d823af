"""Default settings, with nothing chosen per env, reach the known scores. See `nox -s learning`."""

import pytest

from rollick.rl import Trainer

GOALS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -250, "LunarLander-v3": 200}


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", GOALS)
def test_ppo_reaches_the_goal_within_a_million_steps(env, seed):
    with Trainer(env, seed=seed, steps=1_000_000, stop_return=GOALS[env]) as trainer:
        result = trainer.train()
    print(f"{env}, seed {seed}: {result}")
    assert (result.reason, result.steps <= 1_000_000) == ("return", True)
