"""Gathers tasks' states into checkpoints, keeps the latest, and commits the sinks."""

import hashlib
import json
import os
import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any, TypeAlias

from rollick.streaming.dataflow._errors import JobError
from rollick.streaming.dataflow._plan import Plan
from rollick.streaming.dataflow._sinks import Collector, FunctionSink, Sink
from rollick.streaming.dataflow._state import dump_state
from rollick.streaming.dataflow._task import Saved

# A stage's index, and which of its instances.
TaskId: TypeAlias = tuple[int, int]

_FORMAT_VERSION = 1


class Checkpoints:
    """The latest whole checkpoint, and the parts of those under way.

    The file is a line of JSON, with the format version, the plan and a checksum, and then a pickle.

    Attributes:
        number: The latest checkpoint's, or 0.
        latest: Each task's part of it.
    """

    def __init__(self, plan: Plan, folder: Path | None) -> None:
        self.number, self.latest = 0, dict[TaskId, Saved]()
        self._plan, self._file = plan, folder and folder / "checkpoint"
        self._tasks = [
            (i, part) for i, one in enumerate(plan.stages) for part in range(one.parallelism)
        ]
        self._description = plan.describe() if folder else []
        if self._file and self._file.exists():
            self._load(self._file)
        self.restart()

    @property
    def is_final(self) -> bool:
        """Whether the latest checkpoint is that of a finished job."""
        return bool(self.latest) and all(saved.number is None for saved in self.latest.values())

    def restart(self) -> None:
        """Drop the checkpoints that are not whole, and finish committing the latest."""
        self._parts: dict[int, dict[TaskId, Saved]] = defaultdict(dict)
        self._finished = {task: one for task, one in self.latest.items() if one.number is None}
        self._commit()

    def add(self, task: TaskId, saved: Saved) -> None:
        """Take a task's part, and complete each checkpoint that it makes whole."""
        (self._finished if saved.number is None else self._parts[saved.number])[task] = saved
        # A task that finished without seeing a barrier had, by then, done all it will ever do.
        while not self.is_final and len(
            whole := self._finished | self._parts[self.number + 1]
        ) == len(self._tasks):
            self.number, self.latest = self.number + 1, whole
            del self._parts[self.number]
            if self._file:
                self._save(self._file)
            self._commit()

    def states_of(self, stage: int, step: int) -> list[Any]:
        """Return a step's state in each of its instances."""
        parts = (saved for (index, _), saved in sorted(self.latest.items()) if index == stage)
        return [pickle.loads(saved.states[step]) for saved in parts]

    def discard(self) -> None:
        """Remove the file, so that the next run starts from the beginning."""
        if self._file:
            self._file.unlink(missing_ok=True)

    def _commit(self) -> None:
        for node, (stage, step) in self._plan.places.items():
            if isinstance(node.work, Sink) and not isinstance(node.work, Collector | FunctionSink):
                for state in self.states_of(stage, step):
                    try:
                        node.work.commit(state)
                    except Exception as error:
                        raise JobError(f"{node.label} could not commit: {error!r}") from error

    def _save(self, file: Path) -> None:
        body = pickle.dumps({task: tuple(saved) for task, saved in self.latest.items()})
        header = {"version": _FORMAT_VERSION, "number": self.number, "plan": self._description}
        header["sha256"] = hashlib.sha256(body).hexdigest()
        partial = file.with_suffix(".partial")
        with partial.open("wb") as opened:
            opened.write(json.dumps(header).encode() + b"\n" + body)
            opened.flush()
            os.fsync(opened.fileno())
        partial.replace(file)

    def _load(self, file: Path) -> None:
        line, _, body = file.read_bytes().partition(b"\n")
        try:
            header = json.loads(line)
            if header["version"] > _FORMAT_VERSION:
                raise JobError(f"{file} has format version {header['version']}. Upgrade Rollick.")
            if header["sha256"] != hashlib.sha256(body).hexdigest():
                raise ValueError
            self.number, then = header["number"], header["plan"]
        except (ValueError, KeyError, TypeError):
            raise JobError(
                f"{file} is damaged. Delete it, and any output, to start again."
            ) from None
        for old, new in zip([*then, "nothing"], [*self._description, "nothing"], strict=False):
            if old != new:
                raise JobError(
                    f"{file} is of another job, which had {old:.300} where this has {new:.300}. "
                    "Use another checkpoint_dir, or delete the file."
                )
        # Pickled afresh, so that workers get this run's classes in place of the last one's.
        self.latest = {
            task: Saved(number, [dump_state(pickle.loads(state)) for state in states])
            for task, (number, states) in pickle.loads(body).items()
        }
