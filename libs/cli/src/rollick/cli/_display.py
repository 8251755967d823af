"""Progress while training: live bars on a terminal, plain lines in a pipe."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO, TypeAlias

from rollick.rl import Trainer, TrainResult
from rollick.rl.trainer import SeedRun

# Takes a run's name, the fraction that is done, and its status: none to take its bar away.
_Show: TypeAlias = Callable[[str, float, str | None], None]

_SECONDS_PER_LINE = 5.0
_SECONDS_PER_REFRESH = 0.25


@contextmanager
def show_progress(trainer: Trainer, stream: TextIO) -> Iterator[None]:
    """Show what the trainer does inside this block."""
    with _screen(stream) as show:
        meter = _Meter("", trainer.result.steps, show, stream.isatty())

        def update(trainer: Trainer, _: Mapping[str, float]) -> None:
            meter.update(trainer.result, trainer.target_steps)

        trainer.callbacks.append(update)
        yield


@contextmanager
def show_seeds(stream: TextIO) -> Iterator[Callable[[Sequence[SeedRun]], None]]:
    """Give a function that shows the seeds that are training."""
    meters: dict[int, _Meter] = {}
    ended: set[int] = set()

    def update(runs: Sequence[SeedRun]) -> None:
        for run in runs:
            name = f"seed {run.seed}  "
            if run.result is None or run.seed in ended:
                continue
            if run.seed not in meters:
                meters[run.seed] = _Meter(name, run.result.steps, show, stream.isatty())
            meters[run.seed].update(run.result, run.target_steps)
            if run.result.reason or run.error is not None:
                ended.add(run.seed)
                show(name, 1, None)

    with _screen(stream) as show:
        yield update


def summary_of(result: TrainResult) -> str:
    """Say in a sentence how a run ended."""
    ending = {"steps": "Finished", "return": "Reached the target return"}
    scores = {"return": result.return_mean, "best evaluation": result.best_eval_return}
    shown = [f"{name} {score:,.1f}" for name, score in scores.items() if score is not None]
    return (
        f"{ending.get(result.reason or '', 'Stopped')} after {result.steps:,} steps and "
        f"{result.seconds:,.1f} s" + (f": {', '.join(shown)}." if shown else ".")
    )


class _Meter:
    """Shows one run's status, no more often than suits the screen."""

    def __init__(self, name: str, steps: int, show: _Show, live: bool) -> None:
        self._name, self._show = name, show
        self._period = _SECONDS_PER_REFRESH if live else _SECONDS_PER_LINE
        # The rate is over the last few refreshes, so that it neither jitters nor lags.
        self._marks = deque([(time.monotonic(), steps)], maxlen=20 if live else 2)

    def update(self, result: TrainResult, target_steps: int) -> None:
        marks, now, steps = self._marks, time.monotonic(), result.steps
        is_early = len(marks) > 1 and now - marks[-1][0] < self._period and result.reason is None
        if is_early or steps == marks[-1][1]:
            return
        marks.append((now, steps))
        rate = (steps - marks[0][1]) / max(now - marks[0][0], 1e-9)
        total = max(target_steps, steps)
        score = "-" if result.return_mean is None else f"{result.return_mean:,.1f}"
        left = timedelta(seconds=round((total - steps) / rate))
        status = f"{steps:,}/{total:,}  {rate:,.0f} steps/s  return {score}  {left} left"
        self._show(self._name, steps / total, status)


@contextmanager
def _screen(stream: TextIO) -> Iterator[_Show]:
    with _bars(stream) if stream.isatty() else _lines(stream) as show:
        yield show


@contextmanager
def _lines(stream: TextIO) -> Iterator[_Show]:
    def show(name: str, _: float, status: str | None) -> None:
        if status is not None:
            print(name + status, file=stream, flush=True)

    yield show


@contextmanager
def _bars(stream: TextIO) -> Iterator[_Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn

    tasks: dict[str, TaskID] = {}

    def show(name: str, done: float, status: str | None) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=1)
        words = name + (status or "")
        bars.update(
            tasks[name], completed=done, description=words, visible=bool(status), refresh=True
        )

    columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
    # Refreshed by hand: a refreshing thread would keep taking the interpreter from the trainer.
    with Progress(*columns, console=Console(file=stream), auto_refresh=False, expand=True) as bars:
        yield show
