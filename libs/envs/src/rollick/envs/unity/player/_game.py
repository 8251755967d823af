"""What a stand-in game is: a scene's agents as arrays, with the rules of Unity's ``Agent``."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._channels import StatsAggregationMethod
from rollick.envs.unity._records import Records
from rollick.envs.unity._specs import (
    ActionTuple,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)

Rows: TypeAlias = NDArray[np.intp]
"""Some of a game's agents, as indices into its arrays."""


@dataclass
class Scene:
    """What the games in one player share.

    Attributes:
        rng: Seeded by the trainer.
        num_areas: How many times over each game makes its areas.
        tick: The number of physics steps so far.
        parameters: A function that draws each environment parameter that has been set.
        stats: What has been reported since the last exchange.
    """

    rng: np.random.Generator
    num_areas: int = 1
    tick: int = 0
    parameters: dict[str, Callable[[], float]] = field(default_factory=dict)
    stats: list[tuple[str, float, StatsAggregationMethod]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._agent_ids, self._group_ids = count(), count(1)


class Game(ABC):
    """Agents that share a spec. A subclass gives the spec and the rules.

    Args:
        scene: The player's scene.
        areas: How many copies of the game there are.
        name: The behaviour's name, without its team.
        period: The ticks between decisions.
        max_step: The ticks after which an episode is cut short, or 0 for no limit.
        appears_at: The tick at which its agents are enabled.

    Attributes:
        spec: The sensors and actions.
        agents_per_area: How many agents each copy has.
        count: How many agents there are in all.
        rng: The scene's generator.
        teams: Each agent's team.
        rewards: Add to these to pay agents.
        active: Which agents are enabled.
    """

    spec: BehaviorSpec
    name, areas, agents_per_area, period, max_step = "Game", 1, 1, 1, 0

    def __init__(
        self,
        scene: Scene,
        *,
        areas: int | None = None,
        name: str | None = None,
        period: int | None = None,
        max_step: int | None = None,
        appears_at: int = 0,
    ) -> None:
        self.scene, self.rng, self.appears_at = scene, scene.rng, appears_at
        self.name, self.period = name or self.name, period or self.period
        self.max_step = self.max_step if max_step is None else max_step
        self.areas = (areas or self.areas) * scene.num_areas
        size = self.count = self.areas * self.agents_per_area
        self.teams, self.active = np.zeros(size, int), np.zeros(size, bool)
        self.rewards, self._group_rewards = np.zeros((2, size), np.float32)
        self._ids, self._groups = np.zeros((2, size), np.int32)
        self._began = np.zeros(size, int)
        self._has_ended, self._has_mask = np.zeros((2, size), bool)
        self._flags = np.repeat([[False], [True]], size, axis=1)
        self._queue: list[tuple[Rows, Records, list[bool] | None]] = []

    @abstractmethod
    def begin(self, rows: Rows) -> None:
        """Start these agents' episodes."""

    @abstractmethod
    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        """Return an array for each sensor. Images that are uint8 go as PNG."""

    @abstractmethod
    def act(self, rows: Rows, actions: ActionTuple) -> None:
        """Carry out decisions: move, pay and :meth:`end`."""

    def allowed(self, rows: Rows) -> NDArray[np.bool_] | None:
        """Return the discrete actions that are allowed, or ``None`` for all."""
        return None

    def expert(self, rows: Rows) -> ActionTuple:
        """Return good actions, for demonstrations."""
        return self.spec.action_spec.empty_action(len(rows))

    def deciders(self, tick: int) -> Rows | None:
        """Return who asks for a decision, this many ticks after the last reset."""
        return None if tick % self.period else self.active.nonzero()[0]

    def restart(self) -> None:
        """Start everything anew, as the game appears and at each of the trainer's resets."""
        self.enable(np.flatnonzero(~self.active))
        self._begin(np.arange(self.count))

    def end(self, rows: Rows, *, interrupted: bool = False) -> None:
        """End these agents' episodes, and begin their next."""
        if len(rows):
            self._queue_endings(rows, interrupted)
            self._begin(rows)

    def disable(self, rows: Rows) -> None:
        """End these agents' episodes, and take them out of the game and of their groups."""
        if len(rows):
            self._queue_endings(rows, False)
            self.active[rows], self._groups[rows] = False, 0

    def enable(self, rows: Rows) -> None:
        """Put these agents in the game, under new ids."""
        self._ids[rows] = [next(self.scene._agent_ids) for _ in rows]
        self.active[rows], self._began[rows] = True, self.scene.tick
        self._has_ended[rows] = self._has_mask[rows] = False

    def join(self, rows: Rows, group: int | None = None) -> int:
        """Put these agents in a group, by default a new one, and return its id."""
        self._groups[rows] = group = group or next(self.scene._group_ids)
        return group

    def pay_groups(self, rows: Rows, amount: float) -> None:
        """Give a group reward to those of these agents that are in a group."""
        self._group_rewards[rows] += amount * (self._groups[rows] > 0)

    def parameter(self, key: str, default: float) -> float:
        """Read an environment parameter."""
        draw = self.scene.parameters.get(key)
        return draw() if draw else default

    def report(
        self,
        key: str,
        value: float,
        method: StatsAggregationMethod = StatsAggregationMethod.AVERAGE,
    ) -> None:
        """Send a stat to the trainer."""
        self.scene.stats.append((key, float(value), method))

    def _begin(self, rows: Rows) -> None:
        self.rewards[rows] = self._group_rewards[rows] = 0
        self._began[rows] = self.scene.tick
        self.begin(rows)

    def _end_overdue(self) -> None:
        if self.max_step and self._began.min() <= (limit := self.scene.tick - self.max_step):
            self.end(np.flatnonzero((self._began <= limit) & self.active), interrupted=True)

    def _queue_endings(self, rows: Rows, interrupted: bool) -> None:
        # A second ending with no decision in between is not sent.
        if len(rows := rows[~self._has_ended[rows]]):
            self._queue_records(rows, True, interrupted, None)

    def _queue_decisions(self, rows: Rows) -> None:
        self._queue_records(rows, False, False, self.allowed(rows))

    def _queue_records(
        self, rows: Rows, done: bool, interrupted: bool, masks: NDArray[np.bool_] | None
    ) -> None:
        has_mask = None
        if masks is not None:
            # An agent's mask is empty until it first forbids something.
            self._has_mask[rows] |= ~masks.all(axis=1)
            has_mask = self._has_mask[rows].tolist()
        flags = self._flags[int(done), : len(rows)], self._flags[int(interrupted), : len(rows)]
        groups = self._groups[rows], self._group_rewards[rows]
        records = Records(
            self.observe(rows), self.rewards[rows], *flags, self._ids[rows], masks, *groups
        )
        self._queue.append((rows, records, has_mask))
        self.rewards[rows] = self._group_rewards[rows] = 0
        self._has_ended[rows] = done


def sensor(*shape: int, name: str = "", goal: bool = False) -> ObservationSpec:
    """Return the spec of a vector, of a list of entities or of an image, according to its rank."""
    kinds = {1: (1,), 2: (4, 1), 3: (1, 2, 2)}.get(len(shape), (0,) * len(shape))
    usual = {2: "BufferSensor", 3: "CameraSensor"}.get(len(shape), f"VectorSensor_size{shape[0]}")
    kind = ObservationType.GOAL_SIGNAL if goal else ObservationType.DEFAULT
    return ObservationSpec(shape, tuple(map(DimensionProperty, kinds)), kind, name or usual)
