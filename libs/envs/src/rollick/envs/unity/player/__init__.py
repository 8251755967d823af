"""A stand-in for a Unity player, with small games, for testing without Unity."""

from rollick.envs.unity.player._academy import GameSource
from rollick.envs.unity.player._client import Settings
from rollick.envs.unity.player._entry import build, play, record
from rollick.envs.unity.player._game import Game, Rows, Scene, sensor
from rollick.envs.unity.player._random_game import pictures

__all__ = [
    "Game",
    "GameSource",
    "Rows",
    "Scene",
    "Settings",
    "build",
    "pictures",
    "play",
    "record",
    "sensor",
]
