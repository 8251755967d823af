"""One picture of several runs."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from rollick.envs import UsageError, did_you_mean
from rollick.rl._files import prepare_output, replace_file
from rollick.rl.trainer._curve import Line, draw_lines, series_of
from rollick.rl.trainer._experiment_folder import ExperimentFolder
from rollick.rl.trainer._run_folder import RunFolder
from rollick.rl.trainer._yaml import read_yaml


def plot_runs(
    *runs: str | PathLike[str],
    out: str | PathLike[str],
    metric: str = "return_mean",
    x: Literal["steps", "seconds"] = "steps",
) -> dict[str, list[Path]]:
    """Draw a metric of several runs in one PNG.

    An experiment's folder is one line, and so are runs whose configs differ only by seed. The line
    is their mean, in a band from the lowest seed to the highest. Where only some of them have
    data, those are drawn singly.

    Args:
        *runs: Run folders, experiments' folders, or folders that hold either.
        out: The file to write.
        metric: Any name in the runs' metrics.
        x: What runs along the bottom.

    Returns:
        The name of each line, and the runs in it. Runs that lack the metric are left out.

    Raises:
        rollick.envs.UsageError: If a folder holds no run, or no run has the metric.
    """
    if Path(out).suffix.lower() != ".png":
        raise UsageError(f"The picture is a PNG, so {out} should end in .png.")
    if x not in ("steps", "seconds"):
        raise UsageError(f"x is {x!r}, but should be steps or seconds.")
    if not runs:
        raise UsageError("Name at least one run to plot.")
    groups = _group(dict.fromkeys(one for run in runs for one in _find(Path(run).expanduser())))
    series, known = {}, set[str]()
    for run in (run for group in groups for run in group):
        rows = RunFolder(run).read_metrics(2**63)
        known.update(*rows)
        try:
            series[run] = series_of(rows, metric, x)
        except (TypeError, ValueError):
            raise UsageError(f"The metrics of {run} hold a {metric} that is no number.") from None
    groups = [kept for group in groups if (kept := [run for run in group if len(series[run])])]
    if not groups:
        raise UsageError(
            f"No run has logged '{metric}'.{did_you_mean(metric, known)} "
            f"They have: {', '.join(sorted(known)) or 'nothing yet'}."
        )
    named = dict(zip(_names(groups), groups, strict=True))
    lines = [
        Line(name + f" ({len(runs)} seeds)" * (len(runs) > 1), [series[run] for run in runs])
        for name, runs in named.items()
    ]
    banded = any(len(group) > 1 for group in groups)
    title = f"{metric}: mean and range of seeds" if banded else metric
    replace_file(prepare_output(out), draw_lines(lines, title, x))
    return named


def _is_run(folder: Path) -> bool:
    return (folder / "metrics.jsonl").is_file()


def _find(folder: Path) -> list[Path]:
    """Return the runs and experiments that a folder is or holds."""
    if not folder.is_dir():
        raise UsageError(f"There is no run folder at {folder}.")
    for candidates in ([folder], sorted(folder.iterdir())):
        if found := [one for one in candidates if _is_run(one) or ExperimentFolder(one).exists()]:
            return [one.resolve() for one in found]
    raise UsageError(f"{folder} holds no run: there is no metrics.jsonl in it or its folders.")


def _group(folders: Iterable[Path]) -> list[list[Path]]:
    """Return the runs of each line."""
    groups: list[tuple[dict[str, Any] | None, dict[Any, Path]]] = []
    for folder in folders:
        if (experiment := ExperimentFolder(folder)).exists():
            runs = {seed: experiment.run_of(seed) for seed in experiment.read()[0]}
            groups.append((None, {seed: run for seed, run in runs.items() if _is_run(run)}))
            continue
        config = read_yaml(folder / "config.yaml")
        seed = config.pop("seed", None)
        # The same config and seed again is a rerun, perhaps of other code, and no new sample.
        alike = (runs for shared, runs in groups if shared == config and seed not in runs)
        if (group := next(alike, None)) is None:
            groups.append((config, group := {}))
        group[seed] = folder
    return [list(runs.values()) for _, runs in groups]


def _names(groups: Sequence[Sequence[Path]]) -> Iterator[str]:
    """Name each line by as much of its folders' paths as tells it from the others."""
    homes: list[Sequence[Path]] = []
    for group in groups:
        parents = list({run.parent for run in group})
        is_experiment = len(parents) == 1 and ExperimentFolder(parents[0]).exists()
        is_alone = sum(other[0].parent == parents[0] for other in groups) == 1
        stands_for_it = is_experiment and (is_alone or len(group) > 1) and parents not in homes
        homes.append(parents if stands_for_it else group)
    folders = {folder for home in homes for folder in home}
    depths = range(1, max(len(folder.parts) for folder in folders) + 1)
    depth = next(n for n in depths if len({one.parts[-n:] for one in folders}) == len(folders))
    for home in homes:
        yield ", ".join("/".join(folder.parts[-depth:]) for folder in home)
