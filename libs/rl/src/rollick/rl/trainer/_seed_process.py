"""One seed of an experiment, trained in a process of its own."""

import gc
import pickle
import signal
import socket
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from rollick.envs import EnvError, UsageError
from rollick.rl.execution import DivergedError
from rollick.rl.trainer._trainer import Trainer, TrainResult
from rollick.runtime.process import Channel, count_cpus, interrupt_main_thread, start_python

_SECONDS_PER_REPORT = 0.2
_SECONDS_TO_CLOSE = 30


@dataclass(frozen=True)
class SeedRun:
    """Where one seed of an experiment stands.

    Attributes:
        seed: The seed.
        folder: Its run folder.
        result: Its counts and scores, once it has started. Their ``reason`` is set when it ends.
        target_steps: The step count at which it stops, once it has trained a little.
        error: What went wrong, if it failed.
    """

    seed: int
    folder: Path
    result: TrainResult | None = None
    target_steps: int = 0
    error: str | None = None


class SeedProcess:
    """Starts a seed, and follows it.

    Args:
        run: The seed and its folder.
        recipe: The pickled keyword arguments of its trainer.
        resume: Whether its folder holds a run to continue.
        slot: Which share of the cores it gets.
        slots: How many shares there are.

    Attributes:
        run: Where it stands now.
        was_refused: Whether it failed with a :class:`~rollick.envs.UsageError`.
    """

    def __init__(self, run: SeedRun, recipe: bytes, resume: bool, slot: int, slots: int) -> None:
        self.run, self.was_refused = run, False
        threads = {"OMP_NUM_THREADS": str(max(1, count_cpus() // slots))}
        self._process, connection = start_python(_train, run, recipe, resume, environment=threads)
        _confine(self._process.pid, slot, slots)
        self._channel, self._is_stopping = Channel(connection), False
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    @property
    def has_ended(self) -> bool:
        """Whether its process, and all that it started, is gone."""
        return not self._follower.is_alive()

    def interrupt(self) -> None:
        """Have it save and end, as Ctrl-C would."""
        self._is_stopping = True
        self._channel.send("stop")

    def close(self) -> None:
        """Wait for its end."""
        self._follower.join()
        self._channel.close()

    def _follow(self) -> None:
        is_last = False
        with suppress(EOFError):
            while not is_last:
                self.run, self.was_refused, is_last = self._channel.receive()
        self._process.wait(_SECONDS_TO_CLOSE)
        status = self._process.stop()
        if not is_last and not (self._is_stopping and self.run.result is None):
            cause = "was killed, perhaps for lack of memory" if status == -9 else "died"
            self.run = replace(self.run, error=f"Its process {cause} (exit status {status}).")


def _confine(pid: int, slot: int, slots: int) -> None:
    """Give a process cores of its own, or each seed would spread its envs over all of them."""
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has no such thing.
        cores = psutil.Process().cpu_affinity()
        if slots <= len(cores):
            with suppress(psutil.Error):
                psutil.Process(pid).cpu_affinity(cores[slot::slots])


def _train(connection: socket.socket, run: SeedRun, recipe: bytes, resume: bool) -> None:
    gc.freeze()  # PyTorch's import leaves a million lasting objects.
    channel, reported_at = Channel(connection), 0.0
    trainer: Trainer | None = None

    def report(error: BaseException | None = None, *, is_last: bool = False) -> None:
        now = replace(run, error=None if error is None else _describe(error))
        if trainer is not None:
            now = replace(now, result=trainer.result, target_steps=trainer.target_steps)
        channel.send((now, isinstance(error, UsageError), is_last))

    def report_if_due(*_: object) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > _SECONDS_PER_REPORT:
            reported_at = time.monotonic()
            report()

    failure = None
    try:
        try:
            _handle_stops(signal.default_int_handler)
            threading.Thread(target=_await_stop, args=(channel,), daemon=True).start()
            trainer = Trainer(**pickle.loads(recipe), seed=run.seed, out=run.folder, resume=resume)
            report()
            trainer.callbacks.append(report_if_due)
            trainer.train()
        finally:
            _handle_stops(signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        failure = error
    report(failure, is_last=True)
    if trainer is not None:
        trainer.close()


def _handle_stops(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _await_stop(channel: Channel) -> None:
    # A message, since Windows has no signal that another process could handle.
    with suppress(EOFError):
        channel.receive()
    interrupt_main_thread()


def _describe(error: BaseException) -> str:
    if isinstance(error, UsageError | EnvError | DivergedError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
