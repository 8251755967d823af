"""The stand-in's ``Academy``: the order of events within a tick."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rollick.envs._errors import UsageError, did_you_mean
from rollick.envs._imports import import_object
from rollick.envs.unity._specs import ActionTuple
from rollick.envs.unity.player._game import Game, Rows, Scene
from rollick.envs.unity.player._random_game import Random
from rollick.envs.unity.player._solo_games import Ball, Corridor, Grid, Reach
from rollick.envs.unity.player._team_games import Duel, Dungeon

GameSource: TypeAlias = str | Mapping[str, Any]
"""A game's name or import path, or a mapping that has it as ``game`` beside its options."""

_GAMES = {one.__name__.lower(): one for one in (Ball, Grid, Corridor, Reach, Duel, Dungeon, Random)}


def make_game(source: GameSource, scene: Scene) -> Game:
    """Build a game into a scene."""
    options = {"game": source} if isinstance(source, str) else dict(source)
    name = options.pop("game", "random")
    if name not in _GAMES and ":" not in name:
        raise UsageError(
            f"There is no game '{name}'.{did_you_mean(name, _GAMES)} Choose from {list(_GAMES)}."
        )
    kind: Any = _GAMES.get(name) or import_object(name)
    known = {key for one in kind.__mro__ for key in inspect.signature(one.__init__).parameters}
    for key in options.keys() - known:
        raise UsageError(f"The game '{name}' has no option '{key}'.{did_you_mean(key, known)}")
    return kind(scene, **options)  # type: ignore[no-any-return]


class Academy:
    """Runs games until they have records to send, and then carries out the answer.

    Attributes:
        deciding: Who waits for an action in each game that has any such agent.
    """

    def __init__(self, games: Sequence[GameSource], scene: Scene) -> None:
        self.scene = scene
        self.games = [make_game(one, scene) for one in games]
        self.deciding: dict[Game, Rows] = {}
        self._since_reset = 0

    def advance(self) -> None:
        """Tick until an agent has queued a decision or an ending."""
        while True:
            self.deciding = {}
            for game in self.games:
                if game.appears_at == self.scene.tick:
                    game.restart()
                rows = (
                    game.deciders(self._since_reset) if game.appears_at <= self.scene.tick else None
                )
                if rows is not None and len(rows):
                    self.deciding[game] = rows
            self.scene.tick += 1
            self._since_reset += 1
            for game, rows in self.deciding.items():
                game._queue_decisions(rows)
            if any(game._queue for game in self.games):
                return
            self.act({})

    def act(self, actions: Mapping[Game, ActionTuple]) -> None:
        """Finish the tick. Agents that were given no action take zeros."""
        for game in self._present():
            if (rows := self.deciding.get(game)) is not None:
                game.act(rows, actions.get(game) or game.spec.action_spec.empty_action(len(rows)))
            game._end_overdue()

    def reset(self) -> None:
        """Restart every agent, without endings and under the ids that they have."""
        self._since_reset = 0
        for game in self._present():
            game.restart()

    def _present(self) -> Iterator[Game]:
        return (game for game in self.games if game.appears_at < self.scene.tick)


def new_scene(seed: int, num_areas: int = 1) -> Scene:
    """Return a scene at its first tick."""
    return Scene(np.random.default_rng(seed % 2**32), num_areas)
