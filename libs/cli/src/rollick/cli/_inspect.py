"""The commands that only read a run or a config: ``eval``, ``export`` and ``check``."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from rollick.cli._estimate import estimate
from rollick.cli._flags import parse_settings
from rollick.cli._reporting import Report
from rollick.envs import UsageError
from rollick.rl import ModelConfig, Policy, Trainer, load_config
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.evaluation import copies_for, evaluate, record_video
from rollick.rl.exploration import ExplorationConfig
from rollick.rl.offline.recording import Recorder
from rollick.rl.policy import export_onnx
from rollick.rl.trainer import ExperimentFolder, merge_settings, seed_globals, to_yaml


def score(
    run: Path,
    which: Which,
    pairs: Sequence[str],
    report: Report,
    episodes: int,
    video: Path | None,
    *,
    seed: int,
    explore: bool,
    inputs: Sequence[str] = (),
    output: str | None = None,
) -> None:
    """Play episodes with a run's policy in a run's env, and print how they went."""
    checkpoint = _read(run, which)
    given = merge_settings(*parse_settings(pairs))
    reading = given.pop("input_config", {}) if inputs else {}
    output_format = given.pop("output_format", "parquet")
    config = load_config(checkpoint.description["config"], given)
    policy = _load_policy(checkpoint, pairs)
    if inputs:
        if video or output:
            raise UsageError("With --input nothing is played, so there is nothing to record.")
        estimate(policy, config, inputs, reading, report, seed=seed, explore=explore)
        return
    if config.env is None:
        raise UsageError(f"{run} has no env. Name one with --set env=ENV, or data with --input.")
    make_env = config.env_factory()
    options: dict[str, Any] = {"seed": seed, "explore": explore, "max_steps": config.eval_max_steps}
    if video is not None:
        seed_globals(seed)
        with make_env(1, seed=seed, render=True) as env:
            record_video(policy, env, video, **options)
        report.say(f"Wrote {video}")
    seed_globals(seed)
    with make_env(copies_for(episodes, config.num_envs), seed=seed) as env, ExitStack() as stack:
        if output is not None:
            recorder = Recorder(output, output_format, explore=explore)
            options["on_batch"] = partial(stack.enter_context(recorder).write, policy=policy)
        played = evaluate(policy, env, episodes, **options)

    returns, length, stats = played.returns, played.lengths.mean(), played.stat_means()
    report.say(
        f"{len(played):,} episodes: return {returns.mean():,.1f} +/- {returns.std():,.1f} "
        f"(from {returns.min():,.1f} to {returns.max():,.1f}), length {length:,.1f}"
    )
    for name, mean in stats.items():
        report.say(f"  {name}: {mean:.4g}")
    report.give(
        {
            "episodes": len(played),
            "return_mean": returns.mean(),
            "return_std": returns.std(),
            "length_mean": length,
            "returns": returns.tolist(),
            "info": stats,
        }
    )


def export(
    run: Path, which: Which, pairs: Sequence[str], out: Path, report: Report, **options: Any
) -> None:
    """Write a run's policy as ONNX."""
    if out.exists() and out.suffix.lower() != ".onnx":
        raise UsageError(f"{out} exists and is not an ONNX model, so it is left as it is.")
    export_onnx(_load_policy(_read(run, which), pairs), out, **options)
    report.say(f"Wrote {out}")


def check(source: str, pairs: Sequence[str], report: Report) -> None:
    """Build all that a config names, train nothing, and print it resolved."""
    config = load_config(source, *parse_settings(pairs))
    with redirect_stdout(sys.stderr), Trainer(config) as trainer:
        resolved = trainer.config.to_plain() | {"seed": config.seed}
    report.say(to_yaml(resolved).rstrip())


def _read(run: Path, which: Which) -> Checkpoint:
    if (experiment := ExperimentFolder(run)).exists():
        first = experiment.run_of(min(experiment.read()[0], default=0))
        raise UsageError(f"{run} holds several seeds. Name one of them, such as {first}.")
    return Checkpoint.read(run, which)


def _load_policy(checkpoint: Checkpoint, pairs: Sequence[str]) -> Policy:
    """Load with the code, and the arguments for it, that are given again."""
    given = merge_settings(*parse_settings(pairs))
    model = ModelConfig.parse(given.get("model", {}))
    again = {key: getattr(model, key) for key in ("custom", "kwargs", "distribution")}
    explores: Any = ExplorationConfig.model_validate(given.get("exploration", {})).type
    return Policy.load(
        checkpoint, model={key: one for key, one in again.items() if one}, exploration=explores
    )
