"""``rollick train --seeds`` and ``rollick plot``."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from rollick.cli._display import show_seeds, summary_of
from rollick.cli._flags import quoted
from rollick.cli._reporting import Report
from rollick.rl.trainer import SeedRun, plot_runs, train_seeds


def train_experiment(
    settings: Mapping[str, Any],
    seeds: Iterable[int] | None,
    parallel: int | None,
    out: Path,
    resume: bool,
    report: Report,
) -> None:
    """Train several seeds, show their progress, and say how each ended."""
    runs: list[SeedRun] = []
    try:
        with show_seeds(report.stream) as show:

            def watch(now: Sequence[SeedRun]) -> None:
                if not any(run.result for run in now):
                    return
                if not runs:
                    verb = "Resuming" if resume else "Training"
                    report.say(f"{verb} {len(now):,} seed{'s' * (len(now) > 1)} in {out}")
                runs[:] = now
                show(now)

            train_seeds(settings, seeds, out=out, resume=resume, parallel=parallel, watch=watch)
    finally:
        if runs:
            _conclude(runs, out, report)


def plot(
    runs: Sequence[Path], out: Path, metric: str, x: Literal["steps", "seconds"], report: Report
) -> None:
    """Draw runs in one picture, and say what its lines are."""
    for name, members in plot_runs(*runs, out=out, metric=metric, x=x).items():
        report.say(f"{name}: {len(members):,} run{'s' * (len(members) > 1)}")
    report.say(f"Wrote {out}")


def _conclude(runs: Sequence[SeedRun], out: Path, report: Report) -> None:
    for run in runs:
        ending = "Not started." if run.result is None else summary_of(run.result)
        report.say(f"seed {run.seed}: {'Failed.' if run.error is not None else ending}")
    results = [run.result for run in runs if run.result]
    sound = [run.result for run in runs if run.result and run.error is None]
    returns = [one.return_mean for one in sound if one.return_mean is not None]
    mean = statistics.fmean(returns) if returns else None
    deviation = statistics.stdev(returns) if len(returns) > 1 else None
    if deviation is not None:
        report.say(f"Over {len(returns):,} seeds: return {mean:,.1f} +/- {deviation:,.1f}")
    finished = sum(one.reason in ("steps", "return") for one in sound)
    report.say(
        f"Plot them with: rollick plot {quoted(out)}"
        if finished == len(runs)
        else f"Continue with: rollick train --out {quoted(out)} --resume"
    )
    totals = ("steps", "gradient_steps", "episodes", "seconds")
    report.give(
        {key: sum(getattr(one, key) for one in results) for key in totals}
        | {"return_mean": mean, "return_std": deviation, "run": str(out)}
        | {"seeds": [_as_json(run) for run in runs]}
    )


def _as_json(run: SeedRun) -> dict[str, Any]:
    result = asdict(run.result) if run.result else {}
    return {"seed": run.seed, **result, "run": str(run.folder), "error": run.error}
