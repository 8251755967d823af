"""The commands that only read a run or a config: ``export`` and ``check``."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rollick.cli._flags import parse_settings
from rollick.cli._reporting import Report
from rollick.envs import UsageError
from rollick.rl import ModelConfig, Policy, Trainer, load_config
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.exploration import ExplorationConfig
from rollick.rl.mlagents import is_mlagents_config, read_options, translate
from rollick.rl.policy import export_onnx
from rollick.rl.trainer import ExperimentFolder, merge_settings, to_yaml
from rollick.rl.unity import export_unity


def export(
    run: Path,
    which: Which,
    pairs: Sequence[str],
    out: Path,
    report: Report,
    policy_id: str | None,
    form: str,
    **options: Any,
) -> None:
    """Write a run's policy as plain ONNX, or as a model for Unity."""
    if form == "unity" and options:
        raise UsageError(
            f"--{next(iter(options))} is for --format onnx. A model for Unity has the opset that "
            "Unity reads, and both sampled and deterministic actions."
        )
    if out.exists() and out.suffix.lower() != ".onnx":
        raise UsageError(f"{out} exists and is not an ONNX model, so it is left as it is.")
    write = export_unity if form == "unity" else export_onnx
    checkpoint = read_checkpoint(run, which)
    write(load_policy(checkpoint, pairs, policy_id), out, **options)
    report.say(f"Wrote {out}")
    if form == "unity" and checkpoint.description.get("config", {}).get("wrappers"):
        report.say("The run's wrappers are not in the model, so the scene must do their work.")


def check(source: str, pairs: Sequence[str], report: Report) -> None:
    """Build all that a config names, train nothing, and print it resolved."""
    overrides = parse_settings(pairs)
    if is_mlagents_config(source) and "env" not in merge_settings(*overrides):
        options = read_options(source, {k: one for pair in overrides for k, one in pair.items()})
        translated = translate(options)
        if options.run.env_settings.seed < 0:  # Each run will draw its own.
            del translated["seed"], translated["env_kwargs"]["seed"]
        report.say(to_yaml(translated).rstrip())
        return
    config = load_config(source, *overrides)
    with redirect_stdout(sys.stderr), Trainer(config) as trainer:
        resolved = trainer.config.to_plain() | {"seed": config.seed}
    report.say(to_yaml(resolved).rstrip())


def read_checkpoint(run: Path, which: Which) -> Checkpoint:
    """Read one of a run's checkpoints, and say so if the folder is of several runs."""
    if (experiment := ExperimentFolder(run)).exists():
        first = experiment.run_of(min(experiment.read()[0], default=0))
        raise UsageError(f"{run} holds several seeds. Name one of them, such as {first}.")
    return Checkpoint.read(run, which)


def load_policy(checkpoint: Checkpoint, pairs: Sequence[str], policy_id: str | None) -> Policy:
    """Load with the code, and the arguments for it, that are given again."""
    given = merge_settings(*parse_settings(pairs))
    model = ModelConfig.parse(given.get("model", {}))
    again = {key: getattr(model, key) for key in ("custom", "kwargs", "distribution")}
    explores: Any = ExplorationConfig.model_validate(given.get("exploration", {})).type
    return Policy.load(
        checkpoint,
        policy_id=policy_id,
        model={key: one for key, one in again.items() if one},
        exploration=explores,
    )
