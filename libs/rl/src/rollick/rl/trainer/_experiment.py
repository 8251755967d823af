"""One config, trained on several seeds at once."""

import operator
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from os import PathLike
from typing import Any

import cloudpickle

from rollick.envs import UsageError
from rollick.rl.algorithms import Config
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.trainer._compare import plot_runs
from rollick.rl.trainer._experiment_folder import ExperimentFolder
from rollick.rl.trainer._interrupts import Interrupts
from rollick.rl.trainer._load_config import ConfigSource, load_config, merge_settings
from rollick.rl.trainer._seed_process import SeedProcess, SeedRun
from rollick.rl.trainer._trainer import Callback, Trainer  # noqa: F401 - Callback names it.
from rollick.runtime.process import count_cpus

_MOST_SEEDS = 10_000
_SECONDS_PER_LOOK = 0.05


class SeedError(RuntimeError):
    """Some seeds failed. The others have trained to their end.

    Args:
        runs: Every seed of the experiment.

    Attributes:
        runs: Every seed. Those that failed have an ``error``.
    """

    def __init__(self, runs: Sequence[SeedRun]) -> None:
        super().__init__(runs)
        self.runs = list(runs)

    def __str__(self) -> str:
        seeds: dict[str, list[str]] = {}
        for run in self.runs:
            if run.error is not None:
                seeds.setdefault(run.error, []).append(str(run.seed))
        return "\n".join(f"Seed {', '.join(of)} failed: {error}" for error, of in seeds.items())


def train_seeds(
    env: ConfigSource | None = None,
    seeds: Iterable[int] | None = None,
    *,
    out: str | PathLike[str],
    resume: bool = False,
    parallel: int | None = None,
    callbacks: Sequence[Callback] = (),
    watch: Callable[[Sequence[SeedRun]], object] = lambda _: None,
    **settings: Any,
) -> list[SeedRun]:
    """Train a config on each seed, several at a time, and return how each ended.

    Each seed has a process and a run folder of its own, and gives the result that it would alone.
    Ctrl-C or SIGTERM saves them all, and then has its usual effect.

    Args:
        env: An env's name or factory, a config, or the path of a YAML config.
        seeds: The seeds, which replace the config's. On resuming, by default all of the folder's.
        out: The folder, which gets a run folder ``seed-N`` for each seed.
        resume: Whether to continue the experiment in ``out``. Settings given here override its
            own, and new seeds join it.
        parallel: How many seeds train at once. By default, as many as the cores can carry.
        callbacks: Called after each iteration, in each seed's process, which has copies of them.
        watch: Called in this process with every seed, whenever one has moved on.
        **settings: Config keys, which override those in ``env``.

    Raises:
        rollick.envs.UsageError: If a setting is wrong, or ``out`` is taken.
        SeedError: If any seed failed, once the others have ended.
    """
    folder = ExperimentFolder(out)
    known, saved = folder.read() if resume else ([], {})
    if seeds is None and not resume:
        folder.check_is_free()
    chosen = _checked(known if seeds is None else seeds)
    if "seed" in settings:
        raise UsageError("Give either one seed or several seeds, not both.")
    if parallel is not None and parallel < 1:
        raise UsageError(f"parallel is {parallel}, but should be at least 1.")
    given = merge_settings(saved, {} if env is None else env, settings)
    given.pop("seed", None)
    config = load_config(given)
    if not resume:
        folder.check_is_free(chosen)
    try:
        recipe = cloudpickle.dumps({"env": given, "callbacks": callbacks})
    except Exception as error:
        raise UsageError(
            f"Seeds need settings and callbacks that can be pickled: {error}"
        ) from error

    runs = [SeedRun(seed, folder.run_of(seed)) for seed in chosen]
    pool = _Pool(runs, recipe, min(len(runs), parallel or _seeds_at_once(config)))
    has_started, seen = False, None

    def look() -> None:
        nonlocal has_started, seen
        now = pool.runs()
        # Not before, so that settings which no trainer accepts leave the folder as it was.
        if not has_started and any(run.result for run in now):
            has_started = True
            plain = config.model_dump(mode="json", exclude_unset=True)
            folder.write(sorted({*known, *chosen}), plain)
        if now != seen:
            watch(seen := now)

    with Interrupts() as interrupts:
        try:
            while not interrupts.received and pool.advance():
                look()
                if pool.refusal and not (has_started or resume):
                    break  # Every other seed would be refused too.
                time.sleep(_SECONDS_PER_LOOK)
        finally:
            pool.stop()
            look()
        if has_started:
            with suppress(UsageError):  # No episode has ended yet.
                plot_runs(folder.path, out=folder.path / "learning_curve.png")
    if pool.refusal and not has_started:
        raise UsageError(pool.refusal)
    if any(run.error is not None for run in pool.runs()):
        raise SeedError(pool.runs())
    return pool.runs()


class _Pool:
    """Keeps ``size`` seeds training until none is left.

    Attributes:
        refusal: The message of a :class:`UsageError` with which a seed has ended, if any has.
    """

    def __init__(self, runs: Sequence[SeedRun], recipe: bytes, size: int) -> None:
        self.refusal: str | None = None
        self._runs = {run.seed: run for run in runs}
        self._waiting, self._recipe, self._size = deque(runs), recipe, size
        self._training: dict[int, SeedProcess] = {}

    def runs(self) -> list[SeedRun]:
        """Return where each seed stands."""
        self._runs |= {one.run.seed: one.run for one in self._training.values()}
        return list(self._runs.values())

    def advance(self) -> bool:
        """Start a seed in each free slot, and tell whether any is training."""
        for slot in range(self._size):
            if slot in self._training and self._training[slot].has_ended:
                self._collect(slot)
            elif slot not in self._training and self._waiting:
                run = self._waiting.popleft()
                resume = Checkpoint.locate(run.folder).exists()
                self._training[slot] = SeedProcess(run, self._recipe, resume, slot, self._size)
        return bool(self._training or self._waiting)

    def stop(self) -> None:
        """Have every seed save and end, and wait until they have."""
        for process in self._training.values():
            process.interrupt()
        for slot in list(self._training):
            self._collect(slot)

    def _collect(self, slot: int) -> None:
        process = self._training.pop(slot)
        process.close()
        self._runs[process.run.seed] = process.run
        if process.was_refused:
            self.refusal = self.refusal or process.run.error


def _checked(seeds: Iterable[int]) -> list[int]:
    try:
        chosen = [operator.index(seed) for seed in islice(seeds, _MOST_SEEDS + 1)]
    except TypeError:
        raise UsageError("seeds should be whole numbers, such as range(5) or [0, 3, 7].") from None
    if not 0 < len(chosen) <= _MOST_SEEDS:
        raise UsageError(f"An experiment takes from 1 to {_MOST_SEEDS:,} seeds.")
    if min(chosen) < 0:
        raise UsageError(f"Seeds should not be negative, as {min(chosen)} is.")
    if twice := [seed for seed, times in Counter(chosen).items() if times > 1]:
        raise UsageError(f"Seed {twice[0]} is given twice.")
    return chosen


def _seeds_at_once(config: Config) -> int:
    if config.workers == "auto":
        return 1 if config.asynchronous else count_cpus()
    return max(1, count_cpus() // max(1, config.workers))
