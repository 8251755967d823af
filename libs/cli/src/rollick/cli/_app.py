"""The commands and their flags. The work is in modules that are imported on demand."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rollick.cli._data import data
from rollick.cli._loading import load
from rollick.cli._mlagents_flags import LearnCommand, mlagents
from rollick.cli._reporting import reporting

app = typer.Typer(
    help="Train reinforcement-learning agents, fast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
"""The Typer application."""
app.add_typer(data, name="data")


class _Format(StrEnum):
    onnx = "onnx"
    unity = "unity"


class _Which(StrEnum):
    latest = "latest"
    best = "best"


class _Axis(StrEnum):
    steps = "steps"
    seconds = "seconds"


_Run = Annotated[Path, Argument(metavar="RUN", help="A run folder or a checkpoint file.")]
_Checkpoint = Annotated[_Which, Option(help="Which of the run's checkpoints.")]
_Policy = Annotated[str | None, Option(metavar="ID", help="Which policy, where there are several.")]
_Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
_Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a config key, as in model.hidden=[128,128]."),
]


@app.command()
def train(
    env: Annotated[
        str | None,
        Argument(
            metavar="ENV|CONFIG.yaml",
            help="A Gymnasium id, envpool:Id, module:name, file.py:name or a config file.",
        ),
    ] = None,
    algo: Annotated[
        str | None, Option(metavar="NAME", help="The algorithm.  [default: ppo]")
    ] = None,
    steps: Annotated[
        str | None,
        Option(
            metavar="N",
            help="The run's total of agent decisions. By default, stop at the env's reward "
            "threshold or at 1,000,000.",
        ),
    ] = None,
    stop_return: Annotated[
        float | None, Option(metavar="R", help="Stop once the last 20 episodes average R.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Makes the run repeatable.")] = None,
    seeds: Annotated[
        str | None,
        Option(metavar="LIST", help="Train several seeds, as in 0-4 or 0,3,7, each in RUN/seed-N."),
    ] = None,
    parallel: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many seeds train at once.  [default: one a core]"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder.  [default: runs/ENV-NUMBER]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in that folder.")] = False,
    address: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT", help="Sample on this Ray cluster, or on the nearest with auto."
        ),
    ] = None,
    settings: _Set = None,
    as_json: _Json = False,
) -> None:
    """Train an agent."""
    flags = {"algo": algo, "steps": steps, "stop_return": stop_return, "seed": seed}
    with reporting(as_json) as report:
        load("_train").train(
            env, flags, settings or [], out, resume, address, report, seeds=seeds, parallel=parallel
        )


@app.command("eval")
def evaluate(
    run: Annotated[
        Path,
        Argument(metavar="RUN", help="A run folder, a checkpoint file or a Unity .onnx model."),
    ],
    episodes: Annotated[int, Option(min=1, metavar="N", help="How many to play.")] = 10,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Film the first episode, as mp4, gif or webm.")
    ] = None,
    checkpoint: _Checkpoint = _Which.latest,
    seed: Annotated[int, Option(min=0, max=2**30, metavar="S", help="The env's seed.")] = 0,
    explore: Annotated[bool, Option("--explore", help="Draw actions as in training.")] = False,
    against: Annotated[
        str | None,
        Option(
            metavar="random|RUN|MODEL.onnx",
            help="Play each seat against this. In self-play, random.",
        ),
    ] = None,
    policy: _Policy = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="PATH", help="Do not play: estimate from this logged data."),
    ] = None,
    output: Annotated[
        str | None, Option(metavar="FOLDER", help="Record the episodes in this folder or URL.")
    ] = None,
    settings: _Set = None,
    as_json: _Json = False,
) -> None:
    """Score a trained agent."""
    with reporting(as_json) as report:
        load("_score").score(
            report,
            run=run,
            which=checkpoint.value,
            pairs=settings or [],
            episodes=episodes,
            video=video,
            seed=seed,
            explore=explore,
            inputs=inputs or [],
            output=output,
            against=against,
            policy_id=policy,
        )


@app.command()
def export(
    run: _Run,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    format: Annotated[_Format, Option(help="The kind of file.")] = _Format.onnx,
    checkpoint: _Checkpoint = _Which.latest,
    opset: Annotated[
        int | None, Option(metavar="N", help="For onnx: the opset, from 9 to 17. By default, 17.")
    ] = None,
    explore: Annotated[
        bool, Option("--explore", help="For onnx: draw actions inside the model.")
    ] = False,
    policy: _Policy = None,
    settings: _Set = None,
) -> None:
    """Write a trained policy as one self-contained file."""
    with reporting() as report:
        options: dict[str, Any] = {} if opset is None else {"opset": opset}
        options |= {"explore": True} if explore else {}
        load("_inspect").export(
            run, checkpoint.value, settings or [], out, report, policy, format.value, **options
        )


@app.command()
def plot(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, or folders of runs or seeds.")
    ],
    metric: Annotated[str, Option(metavar="NAME", help="Any logged metric.")] = "return_mean",
    x: Annotated[_Axis, Option("--x", help="What runs along the bottom.")] = _Axis.steps,
    out: Annotated[Path, Option(metavar="FILE", help="The PNG to write.")] = Path("comparison.png"),
) -> None:
    """Compare runs in one picture, with bands across seeds."""
    with reporting() as report:
        load("_experiment").plot(runs, out, metric, x.value, report)


@app.command()
def check(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="A config file, or an env.")],
    settings: _Set = None,
) -> None:
    """Validate a config and print it in full or, if it is ML-Agents', translated."""
    with reporting() as report:
        load("_inspect").check(config, settings or [], report)


app.command(cls=LearnCommand)(mlagents)


def main() -> None:
    """Run the command line, and exit with its status."""
    # So that `module:name` finds the user's modules, as it would under `python -m`.
    sys.path.append(str(Path.cwd()))
    app(prog_name="rollick")
