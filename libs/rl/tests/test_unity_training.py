"""Training through ``unity:PATH`` and ``unity:editor``, on the stand-in player."""

import json
import socket
import threading

import pytest

from rollick.envs.unity.player import build, play
from rollick.rl import Trainer

REPLAY = {"learning_starts": 100, "minibatch_size": 16, "train_every": 20}
matrix = pytest.mark.matrix


@pytest.mark.parametrize(
    ("games", "settings"),
    [
        (["ball"], {"algo": "sac", **REPLAY}),
        ([{"game": "duel", "turns": True}], {"algo": "dqn", **REPLAY}),
        (["dungeon", {"game": "ball", "appears_at": 9}], {"algo": "ppo", "num_envs": 2}),
        pytest.param(["ball"], {"algo": "td3", **REPLAY}, marks=matrix),
        pytest.param(["ball"], {"algo": "ddpg", **REPLAY}, marks=matrix),
        pytest.param(["ball"], {"algo": "appo"}, marks=matrix),
        pytest.param(["ball"], {"algo": "impala"}, marks=matrix),
        pytest.param(["corridor"], {"algo": "apex", **REPLAY}, marks=matrix),
        pytest.param(["duel"], {"algo": "ppo", "self_play": True}, marks=matrix),
        pytest.param(["reach"], {"algo": "ppo", "num_envs": 2, "workers": 2}, marks=matrix),
    ],
)
def test_each_algorithm_trains_on_a_build(tmp_path, games, settings):
    with Trainer(f"unity:{build(tmp_path / 'My Game', *games)}", seed=0, **settings) as trainer:
        result = trainer.train(steps=1200)
    assert result.gradient_steps > 0
    assert result.episodes > 0


def test_the_editor_is_trained_on_and_its_stats_reach_the_metrics(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    over = threading.Event()

    def press_play():
        while not over.wait(0.05) and not play("reach", port=port):
            pass

    threading.Thread(target=press_play, daemon=True).start()
    kwargs = {"base_port": port, "parameters": {"distance": 1.5}}
    try:
        with Trainer("unity:editor", env_kwargs=kwargs, out=tmp_path, seed=0) as trainer:
            trainer.train(steps=600)
    finally:
        over.set()
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["Reach/Distance"] == 1.5


@pytest.mark.learning
@pytest.mark.parametrize(
    ("game", "steps", "least", "settings"),
    [
        ("ball", 30_000, 19, {}),
        ("reach", 15_000, 0.9, {}),
        ("corridor", 20_000, 0.9, {"model": {"memory": "lstm"}}),
        ("grid", 20_000, 0.8, {}),
    ],
)
def test_ppo_learns_the_stand_ins_games(tmp_path, game, steps, least, settings):
    player = build(tmp_path / game, game)
    with Trainer(
        f"unity:{player}", seed=0, steps=steps, out=tmp_path / "run", **settings
    ) as trainer:
        assert trainer.train(steps=steps).return_mean > least
    assert "Walls hit" not in (tmp_path / "run" / "metrics.jsonl").read_text()
