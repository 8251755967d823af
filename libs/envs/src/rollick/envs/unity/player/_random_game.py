"""A stand-in game of any spec, which shows random data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._specs import ActionSpec, ActionTuple, BehaviorSpec
from rollick.envs.unity.player._game import Game, Rows, Scene, sensor

_PICTURES = 64


class Random(Game):
    """Shows random data, and pays each agent the sum of its actions, to prove who got which.

    Args:
        sensors: Each one's shape, or a mapping with ``shape`` and any of ``name``, ``goal`` and
            ``png``. Rank 2 is a list of entities, and rank 3 an image, which is PNG by default.
        continuous: The number of continuous actions.
        branches: The sizes of the discrete ones.
        masks: Whether some actions are forbidden.
        teams: How many teams the agents are dealt into.
        group_size: How many agents form a group, or 0 for no groups.
        ends: The chance that an agent ends its episode at a tick when any decides.
        dies: The chance that an ending agent is replaced by one with a new id.
        asks: The chance that an agent asks for a decision when one is due.
    """

    name, areas = "Random", 12

    def __init__(
        self,
        scene: Scene,
        *,
        sensors: Sequence[Sequence[int] | Mapping[str, Any]] = ((8,),),
        continuous: int | None = None,
        branches: Sequence[int] = (),
        masks: bool = False,
        teams: int = 1,
        group_size: int = 0,
        ends: float = 0.01,
        dies: float = 0.0,
        asks: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(scene, **options)
        described = [dict(one) if isinstance(one, Mapping) else {"shape": one} for one in sensors]
        self._is_png = [one.pop("png", True) for one in described]
        specs = [sensor(*one.pop("shape"), **one) for one in described]
        size = (0 if branches else 2) if continuous is None else continuous
        self.spec = BehaviorSpec(specs, ActionSpec(size, tuple(branches)))
        self._pictures = [pictures(one.shape) if len(one.shape) == 3 else None for one in specs]
        self._masks, self._ends, self._dies, self._asks = masks, ends, dies, asks
        self._group_size = group_size
        self.teams[:] = np.arange(self.count) % teams

    def restart(self) -> None:
        super().restart()
        if self._group_size:
            for first in range(0, self.count, self._group_size):
                self.join(np.arange(first, min(first + self._group_size, self.count)))

    def deciders(self, tick: int) -> Rows | None:
        rows = super().deciders(tick)
        if rows is None or self._asks == 1:
            return rows
        return rows[self.rng.random(len(rows)) < self._asks]

    def begin(self, rows: Rows) -> None:
        """There is no state."""

    def observe(self, rows: Rows) -> list[NDArray[Any]]:
        seen: list[NDArray[Any]] = []
        for spec, is_png, pool in zip(
            self.spec.observation_specs, self._is_png, self._pictures, strict=True
        ):
            if pool is not None:
                images = pool[self.rng.integers(len(pool), size=len(rows))]
                seen.append(images if is_png else images / np.float32(255))
                continue
            seen.append(self.rng.random((len(rows), *spec.shape), np.float32))
            if len(spec.shape) == 2:
                present = self.rng.integers(spec.shape[0] + 1, size=(len(rows), 1))
                seen[-1][np.arange(spec.shape[0]) >= present] = 0
        return seen

    def allowed(self, rows: Rows) -> NDArray[np.bool_] | None:
        if not self._masks:
            return None
        branches = self.spec.action_spec.discrete_branches
        draws = [self.rng.random((len(rows), size)) for size in branches]
        return np.hstack([(one > 0.2) | (one == one.max(axis=1, keepdims=True)) for one in draws])

    def act(self, rows: Rows, actions: ActionTuple) -> None:
        self.rewards[rows] += actions.continuous.sum(axis=1) + actions.discrete.sum(axis=1)
        if self._group_size:
            self.pay_groups(rows, 0.5)
        draws = self.rng.random(self.count)
        if draws.min() >= self._ends:
            return
        dead = np.flatnonzero(draws < self._ends * self._dies)
        groups = self._groups[dead]
        self.disable(dead)
        self.enable(dead)
        self._groups[dead] = groups
        self.end(np.flatnonzero((draws >= self._ends * self._dies) & (draws < self._ends)))

    def expert(self, rows: Rows) -> ActionTuple:
        continuous, branches = self.spec.action_spec
        return ActionTuple(
            self.rng.uniform(-1, 1, (len(rows), continuous)),
            self.rng.random((len(rows), len(branches))) * branches,
        )


def pictures(shape: Sequence[int]) -> NDArray[np.uint8]:
    """Return every image that the ``random`` game shows at this shape, so that tests know them.

    They are shaded boxes on a shaded ground, which compress about as a camera's frames do.
    """
    channels, height, width = shape
    rng = np.random.default_rng(0)
    down, across = np.mgrid[:height, :width]
    images = np.empty((_PICTURES, *shape), np.uint8)
    for image in images:
        top, left, bottom, right = 0, 0, height, width
        for _ in range(12):
            base, (tall, wide) = (
                rng.uniform(60, 190, channels),
                rng.uniform(-0.6, 0.6, (2, channels)),
            )
            shade = base[:, None, None] + tall[:, None, None] * down + wide[:, None, None] * across
            image[:, top:bottom, left:right] = shade[:, top:bottom, left:right].clip(0, 255)
            (top, bottom), (left, right) = (np.sort(rng.integers(n + 1, size=2)) for n in shape[1:])
    return images
