"""A race between Rollick and its peers, and the table that reports it."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import Run, measure
from benchmarks.peers import python_for

RUNNERS = Path(__file__).parent / "runners"
LOOPBACK_ONLY = [str(Path(__file__).parents[1] / "scripts" / "loopback-only.sh")]


@dataclass(frozen=True)
class Setup:
    """One way to run a side's Python, such as with one thread. ``{seed}`` is filled in."""

    label: str
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    launcher: Sequence[str] = ()


@dataclass(frozen=True)
class Figure:
    """A number that each run gives. Rates, whose unit ends in ``/s``, are better when higher."""

    name: str
    unit: str
    read: Callable[[Run], float] | None = None

    def of(self, run: Run) -> float:
        """Return the number. By default, the run printed it under this figure's name."""
        return self.read(run) if self.read else float(run.result[self.name])

    def speed(self, number: float) -> float:
        """Return something that is higher for a better number."""
        return number if self.unit.endswith("/s") else 1 / number


def rate_of(name: str, unit: str = "steps/s") -> Figure:
    """Return the figure of a run that prints only its ``rate``."""
    return Figure(name, unit, lambda run: run.result["rate"])


@dataclass(frozen=True)
class Work:
    """The gradient steps that a side must take for each step, and the sides, if not all."""

    gradient_steps: float
    tolerance: float = 1e-9
    of: Sequence[str] | None = None

    def check(self, side: str, run: Run) -> None:
        """Refuse a run that did less, and a peer's run that did more."""
        if self.of is None or side in self.of:
            done, due = run.result["gradient_steps"], run.result["steps"] * self.gradient_steps
            handicapped = side.startswith("Rollick") and done > due
            if not (handicapped or math.isclose(done, due, rel_tol=self.tolerance)):
                raise RuntimeError(f"{side} took {done:,} gradient steps, not {due:,.0f}.")


@dataclass(frozen=True)
class Race:
    """One workload. Sides named Rollick... are ours, Bare... are limits, and the rest are peers.

    The first figure decides which setup is a side's best.
    """

    name: str
    sides: Mapping[str, Sequence[Setup]]
    figures: Sequence[Figure]
    work: Work | None = None


@dataclass(frozen=True)
class Result:
    """A side's runs in its best setup."""

    side: str
    setup: str
    runs: Sequence[Run]


def run_race(race: Race, repeats: int) -> list[Result]:
    """Find each side's best setup, then run the sides in turn so that drift hits them alike."""
    main = race.figures[0]

    def run(side: str, setup: Setup, seed: int) -> Run:
        arguments = [argument.replace("{seed}", str(seed)) for argument in setup.arguments]
        found = measure([*setup.launcher, python_for(side), *arguments], setup.environment)
        note = f"{main.name}, {side}, {setup.label}: {_number(main.of(found))} {main.unit}"
        print(note, file=sys.stderr)
        if race.work is not None:
            race.work.check(side, found)
        return found

    def best_of(side: str) -> tuple[Setup, list[Run]]:
        tried = [(setup, [run(side, setup, 0)]) for setup in race.sides[side]]
        return max(tried, key=lambda one: main.speed(main.of(one[1][0])))

    chosen = {side: best_of(side) for side in race.sides}
    for seed in range(1, repeats):
        for side, (setup, runs) in chosen.items():
            runs.append(run(side, setup, seed))
    return [Result(side, setup.label, runs) for side, (setup, runs) in chosen.items()]


def table(races: Iterable[tuple[Race, Sequence[Result]]]) -> str:
    """Return a Markdown table, with each side's speed as a multiple of the fastest peer's."""
    rows = [["Workload", "Side", "Best setup", "Median", "Range", "Ratio", "Peak MiB"], ["---"] * 7]
    rows += (row for race, results in races for one in race.figures for row in _rows(one, results))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _rows(figure: Figure, results: Sequence[Result]) -> Iterator[list[str]]:
    numbers = {one.side: [figure.of(run) for run in one.runs] for one in results}
    speeds = {side: figure.speed(statistics.median(found)) for side, found in numbers.items()}
    fastest = max(
        (one for side, one in speeds.items() if not side.startswith(("Rollick", "Bare"))), default=0
    )
    for result in results:
        found = numbers[result.side]
        yield [
            figure.name,
            result.side,
            result.setup,
            f"{_number(statistics.median(found))} {figure.unit}",
            f"{_number(min(found))} to {_number(max(found))}" if found[1:] else "one run",
            f"{speeds[result.side] / fastest:.2f}x" if fastest else "",
            f"{statistics.median(run.mebibytes for run in result.runs):.0f}",
        ]


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
