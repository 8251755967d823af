"""What a run keeps of itself, in memory and, if it has one, in its folder."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from os import PathLike

from rollick.envs import UsageError
from rollick.rl.algorithms import Config
from rollick.rl.evaluation import Episodes
from rollick.rl.execution import ReplayBuffer
from rollick.rl.trainer._history import History, Metrics
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._run_folder import RunFolder
from rollick.rl.trainer._saved import Saved

_SECONDS_PER_CHECKPOINT = 10
_SECONDS_PER_CURVE = 60

# The keys that decide what an evaluation measures.
_EXAM = ("env", "env_kwargs", "wrappers", "eval_max_steps")


class Record:
    """A run's metrics and checkpoints. Inside :meth:`writing`, they go to its folder as they come.

    Args:
        config: The resolved config.
        title: The heading of the learning curve.
        progress: The run's counters, which the trainer advances.
        snapshot: Returns the run as it stands.
        buffers: Returns the replay buffers to save, by policy.
        folder: The run's own folder, if it has one.

    Attributes:
        history: The metrics so far.
        best: The checkpoint that scored best in evaluation.
    """

    def __init__(
        self,
        config: Config,
        title: str,
        progress: Progress,
        snapshot: Callable[[], Saved],
        buffers: Callable[[], Mapping[str, ReplayBuffer]],
        folder: RunFolder | None,
    ) -> None:
        self.history = History(folder.read_metrics(progress.steps) if folder else [])
        self.best = folder.read_best() if folder else None
        settings = config.to_plain()
        if self.best and any(
            self.best.checkpoint.description["config"][k] != settings[k] for k in _EXAM
        ):
            self.best = None  # Its score does not compare with those to come.
        self._config, self._title, self._progress = config, title, progress
        self._snapshot, self._buffers, self._own = snapshot, buffers, folder
        self._folders = {folder.path: folder} if folder else {}
        self._active: RunFolder | None = None
        self._saved_steps = progress.steps
        self._saved_at = self._drawn_at = time.monotonic()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the run's folder, with a checkpoint on entry and on every kind of exit."""
        if self._own is None:
            yield
            return
        with self._own.writing(self._config, self.history.rows, self._progress.steps):
            self._active = self._own
            self._checkpoint(self._own)
            try:
                yield
            finally:
                self._active = None
                self._checkpoint(self._own)
                self._draw(self._own)

    def log(
        self, metrics: Mapping[str, float | None], episodes: Episodes, *, keep: bool
    ) -> Metrics:
        """Note an iteration, save whatever is due, and return the iteration's row."""
        row, kept = self.history.add(metrics, episodes, keep=keep)
        if self._active is None:
            return row
        if kept:
            self._active.log(row)
        every, now = self._config.checkpoint_every, time.monotonic()
        if every is None:
            is_due = now - self._saved_at > _SECONDS_PER_CHECKPOINT
        else:
            is_due = self._progress.steps // every > self._saved_steps // every
        if is_due:
            self._checkpoint(self._active)
        if now - self._drawn_at > _SECONDS_PER_CURVE:
            self._draw(self._active)
        return row

    def keep_as_best(self) -> None:
        """Make the run as it stands the best checkpoint."""
        self.best = self._snapshot().kept()
        if self._active is not None:
            self._active.write_best(self.best)

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything to a folder that is free, or that this run has written to before."""
        folder = RunFolder(path)
        folder = self._folders.get(folder.path, folder)
        if folder is self._active:
            self._checkpoint(folder)
            return
        if not folder.is_free():
            # A script ends at this error, and its training must not end with it.
            spares = (RunFolder(f"{folder.path}-{number}") for number in count(2))
            spare = next(one for one in spares if one.is_free())
            self.save(spare.path)
            raise UsageError(f"{folder.path} is taken, so the run was saved to {spare.path}.")
        with folder.writing(self._config, self.history.rows, self._progress.steps):
            self._folders[folder.path] = folder
            folder.write_latest(self._snapshot(), self._buffers())
            if self.best is not None:
                folder.write_best(self.best)
            self._draw(folder)

    def _checkpoint(self, folder: RunFolder) -> None:
        folder.write_latest(self._snapshot(), self._buffers())
        self._saved_steps, self._saved_at = self._progress.steps, time.monotonic()

    def _draw(self, folder: RunFolder) -> None:
        folder.draw(self.history.rows, self._title)
        self._drawn_at = time.monotonic()
