"""``rollick mlagents`` beside ``mlagents-learn``, on the same YAML and stand-in player."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Figure, Race, Setup, rate_of
from rollick.envs.unity.player import build


class Workload(NamedTuple):
    """A stand-in game, and its behaviour's settings."""

    game: Any
    settings: dict[str, Any]


def _workload(game: Any, trainer: str, horizon: int, net: Any, tuned: Any, **more: Any) -> Workload:
    keys = {"trainer_type": trainer, "time_horizon": horizon, "network_settings": net}
    return Workload(game, keys | {"hyperparameters": tuned} | more)


# The settings are those of ML-Agents' examples of the same names, and for the duel, of SoccerTwos.
_CONSTANT = {"learning_rate_schedule": "constant"}
WORKLOADS = {
    "ball": _workload(
        "ball",
        "ppo",
        1000,
        {"normalize": True},
        {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
    ),
    "sac": _workload(
        "ball",
        "sac",
        1000,
        {"normalize": True, "hidden_units": 64},
        {"batch_size": 64, "buffer_size": 200_000, "steps_per_update": 10, "init_entcoef": 0.5},
    ),
    "poca": _workload(
        "dungeon",
        "poca",
        64,
        {"hidden_units": 256},
        {"batch_size": 1024, "buffer_size": 10_240, "beta": 0.01, **_CONSTANT},
    ),
    "self-play": _workload(
        "duel",
        "poca",
        1000,
        {"hidden_units": 512},
        {"batch_size": 2048, "buffer_size": 20_480, **_CONSTANT},
        self_play={"save_steps": 50_000, "team_change": 200_000},
    ),
    "lstm": _workload(
        "corridor",
        "ppo",
        64,
        {"memory": {"sequence_length": 64, "memory_size": 128}},
        {"batch_size": 128, "buffer_size": 1024, "beta": 0.03},
    ),
    "images": _workload(
        {"game": "grid", "pixels": 84},
        "ppo",
        5,
        {"num_layers": 1},
        {"batch_size": 32, "buffer_size": 256},
        reward_signals={"extrinsic": {"gamma": 0.9}},
    ),
}

# The steps of warm-up, and how many times as many make a run. It spans whole updates.
_SIZES = {
    "ball": (13_000, 5),
    "sac": (2000, 7),
    "poca": (11_000, 3),
    "self-play": (22_000, 2),
    "lstm": (2000, 5),
    "images": (1000, 6),
}


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def setups(name: str, workload: Workload, warm_up: int = 0, **changes: Any) -> dict[str, Setup]:
    """Return each trainer's way to run a workload, whose files last as long as this process."""
    player = build(Path(_folder().name) / name, workload.game)
    config = Path(_folder().name) / f"{name}.yaml"
    config.write_text(json.dumps({"default_settings": workload.settings | changes}))
    runner, rest = (
        str(RUNNERS / "unity_learn.py"),
        [str(config), str(player), "{seed}", str(warm_up)],
    )
    return {
        side: Setup("its defaults", [runner, word, *rest], launcher=LOOPBACK_ONLY)
        for side, word in (("Rollick", "rollick"), ("ML-Agents", "mlagents"))
    }


def _race(name: str, workload: Workload) -> Race:
    warm_up, times = _SIZES[name]
    ours = setups(name, workload, warm_up, max_steps=warm_up * times, summary_freq=warm_up)
    teams = "2" if "self_play" in workload.settings else "1"
    bare = [str(RUNNERS / "unity_bare.py"), ours["Rollick"].arguments[3], teams]
    sides = ours | {"Bare player": Setup("random actions", bare, launcher=LOOPBACK_ONLY)}
    whole = Figure(
        f"unity-{name}, from start to exit",
        "steps/s",
        lambda run: run.result["steps"] / run.seconds,
    )
    figures = [rate_of(f"unity-{name}"), whole]
    return Race(f"unity-{name}", {side: [one] for side, one in sides.items()}, figures)


def races() -> list[Race]:
    """Return a race for each workload."""
    return [_race(name, workload) for name, workload in WORKLOADS.items()]
