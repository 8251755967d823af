"""Copies of a PettingZoo env, shared out among processes, this one included."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs._children import Child, share_out
from rollick.envs._interface import BatchEnv, Steps
from rollick.envs._parameters import Parameter
from rollick.envs._pettingzoo.adapter import PettingZooAdapter
from rollick.envs._pettingzoo.cast import Cast


class _Share(PettingZooAdapter):
    """Some of the copies, with the ids and seeds that they would have among all."""

    def __init__(
        self,
        make: Callable[[], Any],
        cast: Cast,
        rows: slice,
        count: int,
        built: Sequence[Any] = (),
    ) -> None:
        more = [make() for _ in range(rows.start + len(built), rows.stop)]
        self._set_up([*built, *more], cast, rows.start, count)

    def give_world_states(self, gives: bool) -> None:
        self.gives_world_states = gives


class ShardedGames(BatchEnv):
    """Gives what one :class:`PettingZooAdapter` would."""

    def __init__(
        self, first: Any, make: Callable[[], Any], count: int, processes: int, max_entities: int
    ) -> None:
        cast, (ours, *theirs) = Cast(first, max_entities), share_out(count, processes)
        self.name, self.behaviors, self.num_envs = cast.name, cast.behaviors, count
        self._children: list[Child] = []
        try:
            for rows in theirs:
                build = partial(_Share, make, cast, rows, count)
                self._children.append(Child(self.name, build, rows))
            self._ours = _Share(make, cast, ours, count, [first])
            for child in self._children:
                child.answer()
        except BaseException:
            for child in self._children:
                child.process.stop()
            raise
        self.render_fps = self._ours.render_fps
        self._rows: list[dict[str, slice]] = []

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Start every copy anew, copy ``i`` with ``seed + i``."""
        return self._advance("reset", [seed] * (len(self._children) + 1))

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Step every share at once."""
        shares = [{name: actions[name][one] for name, one in rows.items()} for rows in self._rows]
        return self._advance("step", shares)

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set parameters in every share."""
        self._ours.set_parameters(parameters)  # First, so that a wrong one reaches no other.
        self._everywhere("set_parameters", [dict(parameters)] * (len(self._children) + 1))

    def render(self) -> NDArray[np.uint8]:
        """Return the first copy's picture."""
        return self._ours.render()

    def close(self) -> None:
        """Close every copy, and end the processes."""
        for child in self._children:
            child.close()
        self._ours.close()

    def _advance(self, method: str, arguments: Sequence[Any]) -> dict[str, Steps]:
        if self.gives_world_states != self._ours.gives_world_states:
            self._everywhere("give_world_states", [self.gives_world_states] * len(arguments))
        shares: list[Mapping[str, Steps]] = self._everywhere(method, arguments)
        self._rows, steps = [{} for _ in shares], {}
        for name in self.behaviors:
            due, ended, start = [], [], 0
            for share, rows in zip(shares, self._rows, strict=True):
                step = share.get(name) or Steps()
                if step.endings is not None:
                    ended.append(step.endings)
                if step.decisions is not None:
                    due.append(step.decisions)
                    rows[name] = slice(start, start := start + len(step.decisions.agents))
            if due or ended:
                steps[name] = Steps(_joined(due), _joined(ended))
        return steps

    def _everywhere(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        for child, argument in zip(self._children, arguments[1:], strict=True):
            child.ask(method, argument)
        ours = getattr(self._ours, method)(arguments[0])
        return [ours, *[child.answer() for child in self._children]]


def _joined(parts: list[Any]) -> Any:
    """Return several shares' decisions, or endings, as one."""
    if len(parts) < 2:
        return parts[0] if parts else None
    counts, columns = [len(part.agents) for part in parts], dict[str, Any]()
    for name in (field.name for field in fields(parts[0])):
        values = [getattr(part, name) for part in parts]
        if name == "stats":
            keys = dict.fromkeys(key for stats in values for key in stats)
            columns[name] = {
                key: _column([stats.get(key) for stats in values], counts, np.nan) for key in keys
            }
        else:
            # Only masks can be missing from some shares alone.
            columns[name] = _column(values, counts, True)
    return type(parts[0])(**columns)


def _column(values: list[Any], counts: list[int], missing: Any) -> NDArray[Any] | None:
    given = [value for value in values if value is not None]
    if not given:
        return None
    if len(given) < len(values):
        given = [
            np.full((count, *given[0].shape[1:]), missing) if value is None else value
            for value, count in zip(values, counts, strict=True)
        ]
    first = given[0]
    if first.dtype.names is None:
        return np.concatenate(given)
    # As bytes, since NumPy compares and copies structured arrays field by field.
    return np.frombuffer(bytearray().join([one.tobytes() for one in given]), first.dtype)
