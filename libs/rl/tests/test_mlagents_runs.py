import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from rollick.envs import UsageError
from rollick.envs.unity.player import build, record
from rollick.rl import Policy
from rollick.rl.mlagents import learn, read_options
from rollick.rl.trainer import parse_yaml, to_yaml
from rollick.rl.unity import check_unity_model

SMALL = {
    "hyperparameters": {"batch_size": 64, "buffer_size": 128},
    "network_settings": {"hidden_units": 8, "num_layers": 1},
    "time_horizon": 16,
    "max_steps": 600,
    "summary_freq": 300,
}
RUN = Path("results/a")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(games, config, callbacks=(), **flags):
    """Return the console's lines."""
    Path("a.yaml").write_text(to_yaml(config))
    flags, lines = {"env_path": str(build("Game", *games)), "run_id": "a", "seed": 0} | flags, []
    learn(read_options("a.yaml", flags), say=lines.append, callbacks=callbacks)
    return lines


def tags(folder):
    found = {}
    for file in sorted(folder.glob("events.out.tfevents.*")):
        data = file.read_bytes()
        while data:
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def weights(run=RUN):
    return np.concatenate([one.ravel() for one in Policy.load(run).get_weights().values()])


def test_a_runs_life():
    criteria = {"behavior": "Reach", "measure": "progress", "threshold": 0.6}
    lessons = [
        {"name": "Near", "value": 1, "completion_criteria": criteria},
        {"name": "Far", "value": 3},
    ]
    reach = SMALL | {"checkpoint_interval": 200, "keep_checkpoints": 2}
    config = {
        "behaviors": {"Reach": reach},
        "environment_parameters": {"distance": {"curriculum": lessons}},
    }
    lines = "\n".join(run(["reach"], config))
    assert re.search(
        r"(?m)^Reach\. Step: 600\. Time Elapsed: [\d.]+ s\. Mean Reward: -?\d\.\d{3}\. "
        r"Std of Reward: \d\.\d{3}\. Training\.$",
        lines,
    )
    assert "now in lesson 'Far'" in lines
    check_unity_model(RUN / "Reach.onnx")
    status = json.loads((RUN / "run_logs/training_status.json").read_text())
    kept = [Path(one["file_path"]) for one in status["Reach"]["checkpoints"]]
    assert (len(kept), kept) == (2, sorted(RUN.glob("Reach/*.onnx")))
    assert {one.name for one in RUN.glob("run_logs/*")} >= {"Player-0.log", "timers.json"}
    found = tags(RUN / "Reach")
    assert found["Environment/Lesson Number/distance"] == {300: 0, 600: 1}
    assert found.keys() >= {
        *("Environment/Cumulative Reward", "Environment/Cumulative Reward_hist", "Hyperparameters"),
        *("Environment/Episode Length", "Losses/Policy Loss", "Losses/Value Loss", "Policy/Beta"),
        *("Policy/Entropy", "Policy/Epsilon", "Policy/Extrinsic Reward", "Policy/Learning Rate"),
        *("Policy/Extrinsic Value Estimate", "Reach/Distance", "Reach/Grabs"),
    }
    assert all(count == int(count) for count in found["Reach/Grabs"].values())

    trained = weights()
    with pytest.raises(UsageError, match="already holds a run"):
        run(["reach"], config)
    with pytest.raises(UsageError, match=r"a\.yaml: .*'Reech'\. Did you mean 'Reach'"):
        run([{"game": "reach", "name": "Reech"}], config, force=True)

    def watch(trainer, _):
        assert np.array_equal(
            np.concatenate([*map(np.ravel, trainer.policy.get_weights().values())]), trained
        )
        assert trainer.rollout.metrics.get("Reach/Distance", 3) == 3
        if trainer.result.steps > 700:
            trainer.stop()

    assert run(["reach"], config, [watch], resume=True, inference=True)[-1].endswith(
        "Not Training."
    )
    assert np.array_equal(weights(), trained)

    reach["max_steps"] = 900
    run(["reach"], config, resume=True)
    assert tags(RUN / "Reach")["Reach/Distance"][900] == 3

    def interrupt(*_):
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run(["reach"], config, [interrupt], run_id="b", initialize_from="a")
    assert Path("results/b/Reach.onnx").exists()
    first, second = (Policy.load(one).network.dense[0].weight for one in (RUN, "results/b"))
    assert first.equal(second)

    (RUN / "notes.txt").write_text("Mine")
    reach["max_steps"] = 1
    run(["reach"], config, force=True)
    assert (len([*RUN.glob("Reach/*.onnx")]), (RUN / "notes.txt").read_text()) == (1, "Mine")


@pytest.mark.parametrize("threaded", [False, True])
def test_self_play_beside_a_behaviour_that_appears_later(threaded):
    play = {"save_steps": 200, "team_change": 300, "swap_steps": 100}
    config = {
        "default_settings": SMALL | {"threaded": threaded},
        "behaviors": {"Duel": {"self_play": play}, "Absent": {}},
    }
    lines = run(["duel", {"game": "corridor", "appears_at": 10}], config)
    assert {one.name for one in RUN.glob("*.onnx")} == {"Duel.onnx", "Hallway.onnx"}
    assert {line.split(".")[0] for line in lines if "ELO" in line} == {"Duel"}
    assert "Self-play/ELO" in tags(RUN / "Duel")


_GAMES = {
    "3DBall": "ball",
    "SoccerTwos": "duel",
    "DungeonEscape": "dungeon",
    "Hallway": "corridor",
    "GridWorld": {"game": "grid", "goals": True},
    "Crawler": "ball",
    "Walker": {"sensors": [[20]], "continuous": 6, "ends": 0.1},
    "Match3": {
        "sensors": [{"shape": [6, 8, 9], "png": False}],
        "continuous": 0,
        "branches": [9],
        "ends": 0.1,
    },
    "Pyramids": "corridor",
}
_QUICK = {"imitation/Pyramids"}
_CONFIGS = [
    *("imitation/Crawler", "imitation/Pyramids", "poca/DungeonEscape", "poca/SoccerTwos"),
    *(f"{trainer}/{name}" for trainer in ("ppo", "sac") for name in ("3DBall", "Basic", "Walker")),
    *("ppo/3DBall_randomize", "ppo/FoodCollector", "ppo/GridWorld", "ppo/Hallway", "ppo/Match3"),
    *("ppo/PyramidsRND", "ppo/WallJump_curriculum", "sac/GridWorld", "sac/Hallway", "sac/Pyramids"),
]


@pytest.mark.parametrize(
    "name",
    [pytest.param(one, marks=[pytest.mark.matrix] * (one not in _QUICK)) for one in _CONFIGS],
)
def test_each_real_config_trains(shared_data, name):
    config = parse_yaml((shared_data / "unity/config" / f"{name}.yaml").read_bytes(), name)
    game = next((one for key, one in _GAMES.items() if key in name), "reach")
    game = {"game": game} if isinstance(game, str) else game
    record("a.demo", game, 200)
    for behavior in config["behaviors"].values():
        tuned, is_sac = behavior["hyperparameters"], behavior["trainer_type"] == "sac"
        tuned |= {
            "buffer_size": 2000 if is_sac else 128,
            "batch_size": min(tuned["batch_size"], 128),
        }
        tuned |= {"buffer_init_steps": 200} if is_sac else {}
        behavior |= {"max_steps": 640, "summary_freq": 640}
        for section in (
            behavior.get("behavioral_cloning"),
            behavior.get("reward_signals", {}).get("gail"),
        ):
            if section:
                section["demo_path"] = "a.demo"
    run([game | {"name": behavior} for behavior in config["behaviors"]], config)
    for behavior, settings in config["behaviors"].items():
        check_unity_model(RUN / f"{behavior}.onnx")
        found = tags(RUN / behavior)
        assert "Losses/Policy Loss" in found
        assert ("Losses/Pretraining Loss" in found) == ("behavioral_cloning" in settings)
        for signal_name in settings.get("reward_signals", ()):
            assert f"Policy/{signal_name.capitalize()} Reward" in found
