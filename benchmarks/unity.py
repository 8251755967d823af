"""The Unity bridge beside ``mlagents_envs``, on the same stand-in player."""

import functools
import tempfile
from pathlib import Path

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Figure, Race, Setup
from rollick.envs.unity.player import build

_RUNNER = str(RUNNERS / "unity_exchange.py")
_GAMES = {
    "unity-12": ("ball", 20_000),
    "unity-512": ({"areas": 512, "sensors": [[100]], "continuous": 4}, 1000),
    "unity-png": ({"areas": 12, "sensors": [[3, 84, 84]]}, 3000),
    "unity-png-1": ({"areas": 1, "sensors": [[3, 84, 84]]}, 10_000),
}


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _setup(api: str, name: str, game: object, exchanges: int) -> list[Setup]:
    player = build(Path(_folder().name) / name, game)
    arguments = [_RUNNER, api, str(player), str(exchanges)]
    return [Setup(api, arguments, launcher=LOOPBACK_ONLY)]


def _race(name: str, game: object, exchanges: int) -> Race:
    apis = {"Rollick": "rollick", "Rollick, for training": "batch", "ML-Agents": "mlagents_envs"}
    return Race(
        name,
        {side: _setup(api, name, game, exchanges) for side, api in apis.items()},
        [
            Figure(f"{name}, CPU", "µs an exchange", lambda run: run.result["own"]),
            Figure(f"{name}, the player's CPU", "µs an exchange", lambda run: run.result["player"]),
            Figure(f"{name}, rate", "exchanges/s", lambda run: 1e6 / run.result["wall"]),
        ],
    )


def races() -> list[Race]:
    """Return the races, whose players last as long as this process."""
    # Agents die and come back under new ids, which is what might leave something behind.
    churn = {"areas": 4, "ends": 0.05, "dies": 1, "group_size": 2}
    memory = Race(
        "unity-memory",
        {"Rollick": _setup("batch", "unity-memory", churn, 1_000_000)},
        [
            Figure(
                "memory after a million exchanges",
                "times that before",
                lambda run: run.result["grown"],
            )
        ],
    )
    return [*(_race(name, *game) for name, game in _GAMES.items()), memory]
