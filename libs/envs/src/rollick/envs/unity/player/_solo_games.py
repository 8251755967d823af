"""Stand-in games in which each agent plays alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._channels import StatsAggregationMethod
from rollick.envs.unity._specs import ActionSpec, ActionTuple, BehaviorSpec
from rollick.envs.unity.player._game import Game, Rows, Scene, sensor

# Action 0 does nothing in every game, because Unity applies it once after each reset.
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


class Ball(Game):
    """Tilt a platform to keep a ball on it, for 0.1 a decision. A fall costs 1; the best is 20.

    It reads the parameters ``gravity``, ``mass`` and ``scale``.
    """

    name, areas, period, max_step = "3DBall", 12, 5, 1000
    spec = BehaviorSpec([sensor(8)], ActionSpec(2, ()))

    def __init__(self, scene: Scene, **options: Any) -> None:
        super().__init__(scene, **options)
        # Two tilts, two positions, two velocities, the ball's size and its mass.
        self._state = np.zeros((self.count, 8), np.float32)
        self._gravity = np.zeros((self.count, 1), np.float32)

    def begin(self, rows: Rows) -> None:
        self._state[rows, :6] = self.rng.uniform(-1, 1, (len(rows), 6)) * [
            0.15,
            0.15,
            1.5,
            1.5,
            0,
            0,
        ]
        for row in rows:
            self._state[row, 6:] = self.parameter("scale", 1), self.parameter("mass", 1)
            self._gravity[row] = self.parameter("gravity", 9.81)

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        return [self._state[rows]]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        state = self._state[rows]
        tilt, position, velocity = state[:, 0:2], state[:, 2:4], state[:, 4:6]
        push = np.minimum(np.maximum(actions.continuous, -1), 1)
        tilt[:] = np.minimum(np.maximum(tilt + 0.07 * push, -0.5), 0.5)
        velocity += (0.07 * self._gravity[rows]) * tilt - 0.01 * velocity / state[:, 7:]
        position += 0.1 * velocity
        self._state[rows] = state
        self.rewards[rows] = 0.1
        if np.abs(position).max() > 3:
            fallen = rows[(np.abs(position) > 3).any(axis=1)]
            self.rewards[fallen] = -1
            self.end(fallen)

    def expert(self, rows: Rows) -> ActionTuple:
        state = self._state[rows]
        wanted = -0.15 * state[:, 2:4] - 0.3 * state[:, 4:6]
        return ActionTuple(np.clip(7 * (wanted - state[:, :2]), -1, 1))


class Grid(Game):
    """Walk the blue square to the green one for 1, and not to the red, which costs 1.

    Each step costs 0.01, and walls are masked. Walking into one is reported as a stat.

    Args:
        cells: The cells along a side.
        pixels: The image's size.
        png: Whether the image is compressed.
        goals: Whether a goal signal says which colour pays in this episode.
    """

    name, areas, max_step = "GridWorld", 9, 30

    def __init__(
        self,
        scene: Scene,
        *,
        cells: int = 3,
        pixels: int = 36,
        png: bool = True,
        goals: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(scene, **options)
        self._cells, self._png, self._has_goals = cells, png, goals
        sensors = [sensor(3, pixels, pixels), *[sensor(2, goal=True)] * goals]
        self.spec = BehaviorSpec(sensors, ActionSpec(0, (len(MOVES),)))
        # Where the red square, the green square and the agent are: one for each channel.
        self._places = np.zeros((self.count, 3, 2), int)
        self._wanted = np.ones(self.count, int)
        stripes = np.arange(pixels) * cells // pixels == np.arange(cells)[:, None]
        self._squares = (stripes[:, None, :, None] & stripes[:, None, :]).astype(np.uint8) * 255

    def begin(self, rows: Rows) -> None:
        chosen = self.rng.random((len(rows), self._cells**2)).argsort(axis=1)[:, :3]
        self._places[rows] = np.stack(np.divmod(chosen, self._cells), axis=2)
        if self._has_goals:
            self._wanted[rows] = self.rng.integers(2, size=len(rows))

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        places = self._places[rows]
        images = self._squares[places[..., 0], places[..., 1]]
        seen = [images if self._png else images / np.float32(255)]
        return [*seen, np.eye(2)[self._wanted[rows]]] if self._has_goals else seen

    def allowed(self, rows: Rows) -> NDArray[np.bool_]:
        after = self._places[rows, 2:] + MOVES
        return ((after >= 0) & (after < self._cells)).all(axis=2)  # type: ignore[no-any-return]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        after = self._places[rows, 2] + MOVES[actions.discrete[:, 0]]
        if after.min() < 0 or after.max() >= self._cells:
            self.report("Grid/Walls hit", 1, StatsAggregationMethod.SUM)
            after = after.clip(0, self._cells - 1)
        self._places[rows, 2] = after
        is_on = (self._places[rows, :2] == after[:, None]).all(axis=2)
        over, has_won = is_on.any(axis=1), is_on[np.arange(len(rows)), self._wanted[rows]]
        self.rewards[rows] += np.where(over, 2.0 * has_won - 1, -0.01)
        self.end(rows[over])

    def expert(self, rows: Rows) -> ActionTuple:
        after, wanted = self._places[rows, 2:] + MOVES, self._wanted[rows]
        to_goal = np.abs(after - self._places[rows, wanted][:, None]).sum(axis=2)
        is_bad = (after == self._places[rows, 1 - wanted][:, None]).all(axis=2) | ~self.allowed(
            rows
        )
        is_bad[:, 0] = True
        cost = to_goal + 100 * is_bad + self.rng.random(to_goal.shape)
        return ActionTuple(discrete=cost.argmin(axis=1)[:, None])


class Corridor(Game):
    """See a cue, walk a corridor, and turn the way it showed: 1 if right, and -1 if wrong.

    The actions are to wait, walk, turn left and turn right. Each other step costs 0.01. Without
    memory the best is just under 0.

    Args:
        length: The steps from the cue to the turn.
    """

    name, areas, max_step = "Hallway", 16, 50
    spec = BehaviorSpec([sensor(4)], ActionSpec(0, (4,)))

    def __init__(self, scene: Scene, *, length: int = 4, **options: Any) -> None:
        super().__init__(scene, **options)
        self._length = length
        self._place, self._cue = np.zeros((2, self.count), int)

    def begin(self, rows: Rows) -> None:
        self._place[rows], self._cue[rows] = 0, self.rng.integers(2, size=len(rows))

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        place, cue = self._place[rows], self._cue[rows]
        cues = (place == 0) & (cue == 0), (place == 0) & (cue == 1)
        return [np.array([*cues, place / self._length, place == self._length], np.float32).T]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        action, at_end = actions.discrete[:, 0], self._place[rows] == self._length
        self._place[rows] += (action == 1) & ~at_end
        turns = at_end & (action >= 2)
        self.rewards[rows] += np.where(turns, 2.0 * (action - 2 == self._cue[rows]) - 1, -0.01)
        self.end(rows[turns])

    def expert(self, rows: Rows) -> ActionTuple:
        at_end = self._place[rows] == self._length
        return ActionTuple(discrete=np.where(at_end, 2 + self._cue[rows], 1)[:, None])


class Reach(Game):
    """Steer to a target and grab it, for 1. Each step costs 0.01, and so does grabbing thin air.

    The actions are hybrid. The parameters ``distance`` (2) and ``radius`` (1) set how hard it is,
    and are observed. It reports a stat of each kind.
    """

    name, areas, max_step = "Reach", 8, 50
    spec = BehaviorSpec([sensor(4)], ActionSpec(2, (2,)))

    def __init__(self, scene: Scene, **options: Any) -> None:
        super().__init__(scene, **options)
        # The way to the target, how far it was at first, and its radius.
        self._state = np.zeros((self.count, 4), np.float32)

    def begin(self, rows: Rows) -> None:
        for row, angle in zip(rows, self.rng.uniform(0, 2 * np.pi, len(rows)), strict=True):
            distance, radius = self.parameter("distance", 2), self.parameter("radius", 1)
            self._state[row] = distance * np.cos(angle), distance * np.sin(angle), distance, radius
            self.report("Reach/Distance", distance)
            self.report("Reach/Radius", radius, StatsAggregationMethod.MOST_RECENT)

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        return [self._state[rows]]

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        grabs = actions.discrete[:, 0] == 1
        has_won = grabs & self._is_near(rows)
        self._state[rows, :2] -= 0.5 * np.clip(actions.continuous, -1, 1)
        self.rewards[rows] += np.where(has_won, 1, -0.01 - 0.01 * grabs)
        for row in rows[has_won]:
            self.report("Reach/Grabs", 1, StatsAggregationMethod.SUM)
            self.report("Reach/Grabbed from", self._state[row, 2], StatsAggregationMethod.HISTOGRAM)
        self.end(rows[has_won])

    def expert(self, rows: Rows) -> ActionTuple:
        return ActionTuple(np.clip(2 * self._state[rows, :2], -1, 1), self._is_near(rows)[:, None])

    def _is_near(self, rows: Rows) -> NDArray[np.bool_]:
        across, along, _, radius = self._state[rows].T
        return np.hypot(across, along) <= radius  # type: ignore[no-any-return]
