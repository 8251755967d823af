"""A race between Rollick and its peers, and the table that reports it."""

import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import Run, measure
from benchmarks.peers import python_for

RUNNERS = Path(__file__).parent / "runners"


@dataclass(frozen=True)
class Setup:
    """One way to run a side's Python, such as with one thread. ``{seed}`` is filled in."""

    label: str
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Race:
    """One workload. Sides whose names start with Rollick are ours, and the rest are peers."""

    name: str
    sides: Mapping[str, Sequence[Setup]]
    unit: str = "steps/s"
    figure: Callable[[Run], float] = lambda run: run.result["rate"]
    higher_is_better: bool = True


@dataclass(frozen=True)
class Result:
    """A side's figures in its best setup."""

    side: str
    setup: str
    figures: Sequence[float]
    mebibytes: float

    @property
    def median(self) -> float:
        """The figure that counts."""
        return statistics.median(self.figures)


def run_race(race: Race, repeats: int) -> list[Result]:
    """Find each side's best setup, then run the sides in turn so that drift hits them alike."""

    def run(side: str, setup: Setup, seed: int) -> Run:
        arguments = [argument.replace("{seed}", str(seed)) for argument in setup.arguments]
        found = measure([python_for(side), *arguments], setup.environment)
        note = f"{race.name}, {side}, {setup.label}: {_number(race.figure(found))} {race.unit}"
        print(note, file=sys.stderr)
        return found

    best = max if race.higher_is_better else min
    chosen = {
        side: setups[0]
        if len(setups) == 1
        else best(setups, key=lambda setup, side=side: race.figure(run(side, setup, 0)))
        for side, setups in race.sides.items()
    }
    rounds = [
        {side: run(side, one, seed) for side, one in chosen.items()} for seed in range(repeats)
    ]
    return [
        Result(
            side,
            setup.label,
            [race.figure(runs[side]) for runs in rounds],
            statistics.median(runs[side].mebibytes for runs in rounds),
        )
        for side, setup in chosen.items()
    ]


def table(races: Iterable[tuple[Race, Sequence[Result]]]) -> str:
    """Return a Markdown table, with each side's speed as a multiple of the fastest peer's."""
    lines = [
        "| Workload | Side | Best setup | Median | Range | Ratio | Peak MiB |",
        "|---" * 7 + "|",
    ]
    for race, results in races:
        power = 1 if race.higher_is_better else -1
        fastest = max(one.median**power for one in results if not one.side.startswith("Rollick"))
        for one in results:
            cells = [
                race.name,
                one.side,
                one.setup,
                f"{_number(one.median)} {race.unit}",
                f"{_number(min(one.figures))} to {_number(max(one.figures))}",
                f"{one.median**power / fastest:.2f}x",
                f"{one.mebibytes:.0f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
