"""From the pieces that formats give to checked batches of a useful size."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.rl.batch import SampleBatch
from rollick.rl.offline._checks import checked, form
from rollick.rl.offline._errors import DataError, Unreadable
from rollick.rl.offline._fitting import take_masks
from rollick.rl.offline._linking import Linker, Seams
from rollick.rl.offline._pieces import Piece
from rollick.rl.offline._reader import Description

Columns = dict[str, NDArray[Any]]
Finish = Callable[[Columns, Description], Description]

# Checking and linking cost the same for one row as for hundreds, and a line may hold one.
_ROWS, _BYTES = 8192, 2**22


@dataclass(frozen=True)
class Part:
    """A batch of one policy's steps.

    Attributes:
        policy_id: Whose steps they are.
        batch: The steps.
        description: What is known of them.
    """

    policy_id: str
    batch: SampleBatch
    description: Description


def assemble(pieces: Iterable[Piece], horizon: int | None, finish: Finish) -> Iterator[Part]:
    """Join pieces, number their episodes from 0, and let ``finish`` change their columns."""
    numbers = itertools.count()
    lanes: dict[str, _Lane] = {}
    for piece in pieces:
        if not len(piece):
            continue
        if piece.policy_id not in lanes:
            lanes[piece.policy_id] = _Lane(Linker(numbers), horizon, finish)
        yield from lanes[piece.policy_id].add(piece)
    for lane in lanes.values():
        yield from lane.flush()


class _Lane:
    """The pieces of one policy that wait to be joined."""

    def __init__(self, linker: Linker, horizon: int | None, finish: Finish) -> None:
        self._linker, self._horizon, self._finish = linker, horizon, finish
        self._counter = Linker(itertools.count())
        self._pieces: list[Piece] = []
        self._rows, self._rows_wanted = 0, _ROWS
        self._kind: object = None
        self._forms: dict[str, Any] = {}

    def add(self, piece: Piece) -> Iterator[Part]:
        kind = [(name, one.dtype, one.shape[1:]) for name, one in piece.columns.items()]
        if kind != self._kind or (self._pieces and self._differs(piece.description)):
            yield from self.flush()
            self._kind = kind
            size = sum(column.nbytes for column in piece.columns.values())
            self._rows_wanted = min(_ROWS, _BYTES * len(piece) // size)
        self._pieces.append(piece)
        self._rows += len(piece)
        if self._rows >= self._rows_wanted:
            yield from self.flush()

    def flush(self) -> Iterator[Part]:
        pieces, self._pieces, self._rows = self._pieces, [], 0
        if not pieces:
            return
        joined = {
            name: np.concatenate([piece.columns[name] for piece in pieces])
            for name in pieces[0].columns
        }
        try:
            columns = checked(joined)
            description = self._mark_episodes(columns, pieces)
            take_masks(columns)
            description = self._finish(columns, description)
            self._check_forms(columns)
        except Unreadable as error:
            raise DataError(f"{_where(pieces, error.row)}: {error}.") from None
        batch, agents = SampleBatch(**columns), columns["agents"]
        if (agents[1:] < agents[:-1]).any():
            batch = batch.take(np.argsort(agents, kind="stable"))
        yield Part(pieces[0].policy_id, batch, description)

    def _differs(self, description: Description) -> bool:
        last = self._pieces[-1].description
        return description is not last and description != last

    def _mark_episodes(self, columns: Columns, pieces: list[Piece]) -> Description:
        description = pieces[0].description
        marked = description.marks_time_limits and "truncated" in columns
        never = np.zeros(len(columns["rewards"]), np.bool_)
        terminated = columns.pop("dones", columns.get("terminated", never))
        truncated = columns.get("truncated", never)
        done, t, seams = terminated | truncated, columns.get("t"), None
        horizon, has_ids = None if marked else self._horizon, "episodes" in columns
        keys = [columns.pop(name) for name in ("episodes", "agents") if name in columns]
        if t is None:
            files = np.repeat([hash(piece.file) for piece in pieces], [*map(len, pieces)])
            seams = Seams(files, columns["obs"], columns["next_obs"])
            if horizon and not has_ids:
                # Only the count tells where an episode ran out of time and the next began.
                t, seams = self._counter.link(keys, done, None, seams)[1] % horizon, None
        episodes, t = self._linker.link(keys, done, t, seams)
        if horizon:
            at_limit = t + 1 == horizon
            terminated, truncated, marked = terminated & ~at_limit, truncated | at_limit, True
        columns.update(terminated=terminated, truncated=truncated & ~terminated)
        columns.update(agents=episodes, t=t)
        return replace(description, marks_time_limits=marked)

    def _check_forms(self, columns: Columns) -> None:
        for name in ("obs", "actions"):
            found = form(columns[name])
            if found != (earlier := self._forms.setdefault(name, found)):
                raise Unreadable(f"{name} has the shape {found}, but had {earlier} before")


def _where(pieces: list[Piece], row: int) -> str:
    for piece in pieces:
        if row < len(piece):
            break
        row -= len(piece)
    return piece.where(row)
