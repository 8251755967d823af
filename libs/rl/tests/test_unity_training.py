import psutil
import pytest

from rollick.envs import UsageError
from rollick.envs.unity.player import build
from rollick.rl import Trainer
from rollick.rl.algorithms import ALGORITHMS

GAMES = dict.fromkeys(("dqn", "apex", "qmix", "vdn"), "grid") | dict.fromkeys(
    ("td3", "ddpg"), "ball"
)


def players():
    return [one for one in psutil.Process().children(True) if "--mlagents-port" in one.cmdline()]


@pytest.mark.parametrize(
    "algo", [k for k, one in ALGORITHMS.items() if not one.config_class.is_offline]
)
def test_every_algorithm_trains_on_one_player(algo, tmp_path):
    game = GAMES.get(algo, "reach")
    is_replayed = "buffer_size" in ALGORITHMS[algo].config_class.model_fields
    own = {"buffer_size": 999, "learning_starts": 64, "train_every": 64} if is_replayed else {}
    settings = {"workers": 0, "rollout_steps": 128, "minibatch_size": 32, "model.hidden": [8]} | own
    with Trainer(f"unity:{build(tmp_path / 'Game', game)}", algo=algo, **settings) as trainer:
        assert trainer.train(256).gradient_steps > 0
        assert len(players()) == 1
    assert not players()


def test_the_games_stats_reach_the_metrics_and_a_rollout_suits_its_agents(tmp_path):
    with Trainer(f"unity:{build(tmp_path / 'Game', {'game': 'reach', 'areas': 20})}") as trainer:
        trainer.train(2000)
    assert trainer.config.rollout_steps == 32 * 20
    assert any(name.startswith("Reach/") for name in trainer.history[-1])


def test_workers_and_evaluation_have_players_and_logs_of_their_own(tmp_path):
    settings = {"workers": 2, "num_envs": 2, "eval_every": 500, "eval_episodes": 1, "epochs": 1}
    game, logs = build(tmp_path / "Game", "duel"), {"log_folder": tmp_path / "logs"}
    with Trainer(f"unity:{game}", env_kwargs=logs, self_play=True, **settings) as trainer:
        trainer.train(500)
    assert {"elo", "eval/win_rate"} <= set(trainer.history[-1])
    assert sorted(one.name for one in logs["log_folder"].iterdir()) == [
        f"Player-{n}.log" for n in range(3)
    ]


@pytest.mark.parametrize("settings", [{"workers": 2}, {"eval_every": 1000}])
def test_the_editor_cannot_be_in_two_places(settings):
    with pytest.raises(UsageError, match="only one Unity Editor"):
        Trainer("unity:editor", **settings)
