"""``rollick train``."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import rollick.runtime as rt
from rollick.cli._display import show_progress, summary_of
from rollick.cli._experiment import train_experiment
from rollick.cli._flags import parse_seeds, parse_settings, quoted
from rollick.cli._reporting import Report
from rollick.envs import UsageError, import_extra
from rollick.rl import Config, Trainer, TrainResult, load_config
from rollick.rl.algorithms import find_algorithm
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.trainer import ExperimentFolder, merge_settings

_RUNS = Path("runs")


def train(
    source: str | None,
    flags: Mapping[str, Any],
    pairs: Sequence[str],
    out: Path | None,
    resume: bool,
    address: str | None,
    report: Report,
    *,
    seeds: str | None,
    parallel: int | None,
) -> None:
    """Train, show progress, and say how it ended."""
    if source is None and not pairs and not (resume and out):
        raise UsageError("Name an env or a config file, as in: rollick train CartPole-v1")
    given = {key: value for key, value in flags.items() if value is not None}
    if "steps" in given:
        given |= parse_settings([f"steps={given['steps']}"])[0]
    overrides = parse_settings(pairs)
    settings = merge_settings(source or {}, *overrides, given)
    out = out or _default_folder(str((first := load_config(settings)).env or first.algo), resume)
    if resume and source and not any("env" in override for override in overrides):
        _check_same_env(out, settings.get("env"))

    if seeds is not None or ExperimentFolder(out).exists():
        if address is not None:
            raise UsageError("Seeds train on this machine, so --address goes with one --seed only.")
        if "seed" in merge_settings(*overrides, given):
            raise UsageError(f"{out} is for several seeds. Name them with --seeds, not --seed.")
        chosen = None if seeds is None else parse_seeds(seeds)
        train_experiment(settings, chosen, parallel, out, resume, report)
        return
    if parallel is not None:
        raise UsageError("--parallel says how many seeds train at once, so it needs --seeds.")

    if address is not None:
        saved = Checkpoint.read(out).description["config"] if resume else {}
        settings["workers"] = _join_cluster(address, load_config(saved, settings))

    with Trainer(settings, out=out, resume=resume) as trainer:
        config, start = trainer.config, trainer.result.steps
        verb = f"Resuming at step {start:,}:" if resume else "Training"
        name = find_algorithm(config.algo).__name__
        report.say(f"{verb} {name} on {config.env or 'logged data'}, seed {config.seed}, in {out}")
        try:
            with show_progress(trainer, report.stream):
                trainer.train()
        except KeyboardInterrupt:
            _conclude(trainer.result, start, out, report)
            raise
        except Exception as error:
            error.add_note(f"The last good checkpoint is in {out}.")
            raise
        _conclude(trainer.result, start, out, report)


def _default_folder(env: str, resume: bool) -> Path:
    """Return ``runs/NAME-NUMBER``: the next that is free, or to resume, the last that is taken."""
    name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2]).strip(".-")
    suffixes = (one.name.removeprefix(f"{name}-") for one in _RUNS.glob(f"{name}-*"))
    last = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    if resume and not last:
        raise UsageError(f"There is no run of {name} in {_RUNS}/. Name the folder with --out.")
    return _RUNS / f"{name}-{last if resume else last + 1}"


def _join_cluster(address: str, config: Config) -> int:
    """Connect, and return the number of workers: by default one for each CPU, or for each env."""
    if config.workers == 0:
        raise UsageError(
            "With workers=0 nothing would run on the cluster. Set it to auto or a count."
        )
    import_extra("ray", "ray")
    try:
        rt.init(address)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    if config.workers != "auto":
        return config.workers
    return max(1, min(config.num_envs, int(rt.cluster_resources().get("CPU", 1))))


def _check_same_env(run: Path, env: Any) -> None:
    if (experiment := ExperimentFolder(run)).exists():
        saved = experiment.read()[1].get("env")
    else:
        saved = Checkpoint.read(run).description["config"]["env"]
    if env is not None and load_config({"env": env}).env != saved:
        raise UsageError(
            f"{run} was trained on {saved}. If you mean to continue it on {env}, "
            f"add --set env={env}"
        )


def _conclude(result: TrainResult, start: int, out: Path, report: Report) -> None:
    if result.reason == "steps" and result.steps == start:
        report.say(f"The run has done its {result.steps:,} steps. To go on, give a larger --steps.")
    elif result.reason == "return" and result.steps == start:
        report.say(
            "The run has reached its target return. To go on, give --steps or --stop-return."
        )
    else:
        report.say(summary_of(result))
    folder = quoted(out)
    stopped = result.reason not in ("steps", "return")
    report.say(
        f"Continue with: rollick train --out {folder} --resume"
        if stopped
        else f"Score it with: rollick eval {folder}"
    )
    report.give({**asdict(result), "run": str(out)})
