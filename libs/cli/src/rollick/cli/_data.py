"""``rollick data``: its commands and their flags. They load no PyTorch unless a flag needs it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rollick.cli._reporting import Report, reporting

if TYPE_CHECKING:
    from rollick.rl.offline import DatasetReader, Summary

data = typer.Typer(help="Look into logged data, or convert it.", no_args_is_help=True)


class _Format(StrEnum):
    parquet = "parquet"
    json = "json"
    minari = "minari"


_Paths = Annotated[
    list[str],
    Argument(metavar="PATH...", help="Files, folders, globs, fsspec URLs or minari:ID."),
]
_Env = Annotated[
    str | None,
    Option("--env", metavar="ENV", help="Check the data against this env, and take its spaces."),
]
_Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a key of input_config, as in horizon=200."),
]
_Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]


@data.command()
def info(paths: _Paths, env: _Env = None, settings: _Set = None, as_json: _Json = False) -> None:
    """Read a data set through, and count what it holds."""
    with reporting(as_json) as report:
        from rollick.rl.offline import DataError, summarize

        reader = _open(paths, env, settings or [])
        if not (summaries := summarize(reader.parts())):
            raise DataError(f"{reader} holds no transitions.")
        _describe(reader, summaries, report)


@data.command()
def convert(
    paths: _Paths,
    out: Annotated[str, Option(metavar="FOLDER", help="A new folder, or an fsspec URL.")],
    format: Annotated[_Format, Option(help="What to write.")] = _Format.parquet,
    env: _Env = None,
    settings: _Set = None,
    as_json: _Json = False,
) -> None:
    """Write a data set again in another format."""
    with reporting(as_json) as report:
        from rollick.rl import offline

        reader = _open(paths, env, settings or [])
        kind: Any = format.value
        _describe(reader, offline.convert(reader, out, kind), report)
        report.say(f"Wrote {out}")


def _open(paths: Sequence[str], env: str | None, pairs: Sequence[str]) -> "DatasetReader":
    from rollick.envs import EnvFactory, UsageError
    from rollick.rl.offline import DatasetReader, InputConfig, IOContext

    values: dict[str, Any] = {}
    if pairs:
        from rollick.cli._flags import parse_settings
        from rollick.rl.trainer import merge_settings

        values = merge_settings(*parse_settings([p.removeprefix("input_config.") for p in pairs]))
    config = InputConfig.parse(values)
    if env is None:
        return DatasetReader(paths, IOContext(config))
    with EnvFactory(env)(1) as built:
        behaviors, limit = built.behaviors, built.max_episode_steps
    name = next(iter(behaviors)) if len(behaviors) == 1 else config.policy_id
    if name is None or name not in behaviors:
        raise UsageError(f"{env} has the behaviours {list(behaviors)}. Set policy_id to one.")
    spaces = behaviors[name].observation_space, behaviors[name].action_space
    return DatasetReader(paths, IOContext(config, 0, 1, *spaces, limit))


def _describe(reader: "DatasetReader", summaries: Mapping[str, "Summary"], report: Report) -> None:
    policies = {name: _facts(summary) for name, summary in summaries.items()}
    counts = ("steps", "episodes", "reward_sum")
    totals = {name: sum(one[name] for one in policies.values()) for name in counts}
    files = len(reader.files)
    report.say(f"{_counts(totals)}, in {files:,} file{'s' * (files != 1)}")
    for name, facts in policies.items():
        if list(policies) != ["default"]:
            report.say(f"{name}: {_counts(facts)}")
        guess = "" if facts["spaces_stated"] else " (going by the values)"
        low, high = facts["action_range"]
        for line in (
            f"mean return   {facts['reward_sum'] / facts['episodes']:,.2f}",
            "endings       {terminated:,} terminated, {truncated:,} truncated, "
            "{unfinished:,} not marked".format(**facts),
            f"observations  {facts['observation_space']}{guess}",
            f"actions       {facts['action_space']}{guess}, from {low:.6g} to {high:.6g}",
            f"columns       {', '.join(facts['columns'])}",
        ):
            report.say(f"  {line}")
    if reader.unused_columns:
        report.say(f"Columns not read: {', '.join(reader.unused_columns)}")
    report.give({**totals, "files": files, "policies": policies, "unused": reader.unused_columns})


def _facts(summary: "Summary") -> dict[str, Any]:
    counts = ("steps", "episodes", "reward_sum", "terminated", "truncated")
    return {name: getattr(summary, name) for name in (*counts, "columns", "action_range")} | {
        "unfinished": max(0, summary.episodes - summary.terminated - summary.truncated),
        "observation_space": " ".join(str(summary.description.observation_space).split()),
        "action_space": " ".join(str(summary.description.action_space).split()),
        "action_units": summary.stated.action_units,
        "spaces_stated": summary.stated.action_space is not None,
    }


def _counts(facts: Mapping[str, Any]) -> str:
    return "{steps:,} steps of {episodes:,} episodes, reward sum {reward_sum:,.2f}".format(**facts)
