"""Stand-in games for several agents."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._specs import ActionSpec, ActionTuple, BehaviorSpec
from rollick.envs.unity.player._game import Game, Rows, Scene, sensor
from rollick.envs.unity.player._solo_games import MOVES

_SIDE = 5
_STEPS = np.array([0, -1, 1])


class Duel(Game):
    """Two teams of one race to a flag from equally far: 1 to the first, and -1 to the other.

    Each of two branches moves along one axis. A tie, or running out of time, pays nothing.

    Args:
        turns: Whether the teams decide on alternate ticks.
    """

    name, areas, agents_per_area, max_step = "Duel", 6, 2, 40
    spec = BehaviorSpec([sensor(4)], ActionSpec(0, (3, 3)))

    def __init__(self, scene: Scene, *, turns: bool = False, **options: Any) -> None:
        super().__init__(scene, **options)
        self._turns = turns
        self.teams[1::2] = 1
        self._places = np.zeros((self.count, 2), int)  # The flag is at the origin.

    def deciders(self, tick: int) -> Rows | None:
        return np.arange(tick % 2, self.count, 2) if self._turns else super().deciders(tick)

    def begin(self, rows: Rows) -> None:
        places = self.rng.integers(-3, 4, (len(rows), 2))
        axes = self.rng.integers(2, size=len(rows))
        places[np.arange(len(rows)), axes] = self.rng.choice([-3, 3], len(rows))
        self._places[rows] = places

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        return [np.hstack([self._places[rows], self._places[rows ^ 1]]) / -3]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        self._places[rows] = np.clip(self._places[rows] + _STEPS[actions.discrete], -4, 4)
        has_flag = np.abs(self._places).sum(axis=1) == 0
        rival_has = has_flag[np.arange(self.count) ^ 1]
        self.rewards += has_flag.astype(np.float32) - rival_has
        self.end(np.flatnonzero(has_flag | rival_has))

    def expert(self, rows: Rows) -> ActionTuple:
        return ActionTuple(discrete=(self._places[rows] > 0) + 2 * (self._places[rows] < 0))


class Dungeon(Game):
    """A group of three escapes for a group reward of 1, and each step costs the group 0.01.

    The door opens once an agent has walked into the dragon, which kills both. The dead come back
    under new ids. Each agent sees its living mates as a list of entities.
    """

    name, areas, agents_per_area = "DungeonEscape", 4, 3
    spec = BehaviorSpec([sensor(2, 3), sensor(5)], ActionSpec(0, (len(MOVES),)))

    def __init__(self, scene: Scene, *, max_step: int = 40, **options: Any) -> None:
        # The time limit is the group's, not each agent's.
        super().__init__(scene, max_step=0, **options)
        self._time_limit = max_step
        self._members = np.arange(self.count).reshape(self.areas, 3)
        self._places = np.zeros((self.count, 2), int)
        self._dragon, self._door = np.zeros((2, self.areas, 2), int)
        self._is_open, self._time = np.zeros(self.areas, bool), np.zeros(self.areas, int)
        self._group_of: list[int | None] = [None] * self.areas

    def restart(self) -> None:
        super().restart()
        for area in range(self.areas):
            self._lay_out(area)

    def begin(self, rows: Rows) -> None:
        """An area is laid out as a whole."""

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        areas, places = rows // 3, self._places[rows]
        mates: Any = 3 * areas[:, None] + (rows[:, None] + [1, 2]) % 3
        # The living come first, since a buffer sensor pads at its end.
        mates = np.where(self.active[mates[:, :1]], mates, mates[:, ::-1])
        entities = np.ones((len(rows), 2, 3), np.float32)
        entities[..., :2] = (self._places[mates] - places[:, None]) / _SIDE
        entities *= self.active[mates][..., None]
        is_open = self._is_open[areas, None]
        to_dragon = (self._dragon[areas] - places) * ~is_open
        return [entities, np.hstack([to_dragon / 2, (self._door[areas] - places) / 2, is_open])]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        areas = rows // 3
        places = np.clip(self._places[rows] + MOVES[actions.discrete[:, 0]], 0, _SIDE - 1)
        self._places[rows] = places
        self._time += 1
        self.pay_groups(rows, -0.01)
        is_open = self._is_open[areas]
        escaped = set(areas[is_open & (places == self._door[areas]).all(axis=1)].tolist())
        for row in rows[~is_open & (places == self._dragon[areas]).all(axis=1)]:
            if not self._is_open[row // 3]:
                self._is_open[row // 3] = True
                self.disable(np.array([row]))
        for area in sorted(escaped.union(np.flatnonzero(self._time >= self._time_limit).tolist())):
            members = self._members[area]
            self.pay_groups(members, float(area in escaped))
            self.end(members[self.active[members]], interrupted=area not in escaped)
            self.enable(members[~self.active[members]])
            self._lay_out(area)

    def expert(self, rows: Rows) -> ActionTuple:
        areas = rows // 3
        to_dragon = np.abs(self._places.reshape(-1, 3, 2) - self._dragon[:, None]).sum(axis=2)
        attacks = (to_dragon.argmin(axis=1)[areas] == rows % 3) & ~self._is_open[areas]
        goal = np.where(attacks[:, None], self._dragon[areas], self._door[areas])
        distance = np.abs((self._places[rows] - goal)[:, None] + MOVES).sum(axis=2)
        return ActionTuple(discrete=distance.argmin(axis=1)[:, None])

    def _lay_out(self, area: int) -> None:
        members = self._members[area]
        cells = np.column_stack(np.divmod(self.rng.permutation(_SIDE**2)[:5], _SIDE))
        self._places[members], self._dragon[area], self._door[area] = cells[:3], *cells[3:]
        self._is_open[area], self._time[area] = False, 0
        self._group_of[area] = self.join(members, self._group_of[area])
