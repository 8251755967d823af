"""Progress while training: a live bar on a terminal, plain lines in a pipe."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO, TypeAlias

from rollick.rl import Trainer

_Show: TypeAlias = Callable[[float, str], None]

_SECONDS_PER_LINE = 5.0
_SECONDS_PER_REFRESH = 0.25


@contextmanager
def show_progress(trainer: Trainer, stream: TextIO) -> Iterator[None]:
    """Show what the trainer does inside this block."""
    live = stream.isatty()
    period = _SECONDS_PER_REFRESH if live else _SECONDS_PER_LINE
    # The rate is over the last few refreshes, so that it neither jitters nor lags.
    marks = deque([(time.monotonic(), trainer.result.steps)], maxlen=20 if live else 2)

    def update(trainer: Trainer, metrics: Mapping[str, float]) -> None:
        now, steps = time.monotonic(), int(metrics["steps"])
        if len(marks) > 1 and now - marks[-1][0] < period and trainer.result.reason is None:
            return
        marks.append((now, steps))
        rate = (steps - marks[0][1]) / max(now - marks[0][0], 1e-9)
        total = max(trainer.target_steps, steps)
        show(steps / total, _status(steps, total, rate, metrics.get("return_mean")))

    with _bar(stream) if live else _lines(stream) as show:
        trainer.callbacks.append(update)
        yield


def _status(steps: int, total: int, rate: float, return_mean: float | None) -> str:
    score = "-" if return_mean is None else f"{return_mean:,.1f}"
    left = timedelta(seconds=round((total - steps) / rate))
    return f"{steps:,}/{total:,}  {rate:,.0f} steps/s  return {score}  {left} left"


@contextmanager
def _lines(stream: TextIO) -> Iterator[_Show]:
    yield lambda _, status: print(status, file=stream, flush=True)


@contextmanager
def _bar(stream: TextIO) -> Iterator[_Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
    # Refreshed by hand: a refreshing thread would keep taking the interpreter from the trainer.
    with Progress(*columns, console=Console(file=stream), auto_refresh=False, expand=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda done, status: bar.update(
            task, completed=done, description=status, refresh=True
        )
