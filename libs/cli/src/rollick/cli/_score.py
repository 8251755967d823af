"""``rollick eval``."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.cli._estimate import estimate
from rollick.cli._flags import parse_settings
from rollick.cli._inspect import load_policy, read_checkpoint
from rollick.cli._reporting import Report
from rollick.cli._unity_models import cast_model
from rollick.envs import BatchEnv, UsageError
from rollick.rl import Config, PolicyMap, load_config
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.evaluation import Episodes, copies_for, evaluate, play_match, record_video
from rollick.rl.offline.recording import Recorder
from rollick.rl.trainer import load_policies, merge_settings, seed_globals
from rollick.rl.unity import UnityModelPolicy


@dataclass(frozen=True)
class Request:
    """The flags of ``rollick eval``."""

    run: Path
    which: Which
    pairs: Sequence[str]
    episodes: int
    video: Path | None
    seed: int
    explore: bool
    inputs: Sequence[str]
    output: str | None
    against: str | None
    policy_id: str | None


def score(report: Report, **flags: Any) -> None:
    """Play episodes with a run's policies, or a model for Unity, and print how they went."""
    asked = Request(**flags)
    checkpoint = None
    if not UnityModelPolicy.reads(asked.run):
        checkpoint = read_checkpoint(asked.run, asked.which)
    elif asked.inputs or asked.output or asked.policy_id:
        raise UsageError("--input, --output and --policy need a run, not a model for Unity.")
    # Found out now, and not once a game has taken its time to start.
    for model in (asked.run, Path(asked.against or "")):
        if UnityModelPolicy.reads(model) and not model.expanduser().exists():
            raise UsageError(f"There is no model at {model}.")
    given = merge_settings(*parse_settings(asked.pairs))
    reading = given.pop("input_config", {}) if asked.inputs else {}
    form = given.pop("output_format", "parquet")
    if checkpoint is None and "env" not in given:
        raise UsageError(f"{asked.run} does not say which game it plays. Add --set env=unity:PATH.")
    config = load_config(checkpoint.description["config"] if checkpoint else {}, given)
    options: dict[str, Any] = {"seed": asked.seed, "explore": asked.explore}
    if checkpoint and asked.inputs:
        if asked.video or asked.output or asked.against:
            raise UsageError(
                "With --input nothing is played, so there is nothing to record or meet."
            )
        policy = load_policy(checkpoint, asked.pairs, asked.policy_id)
        estimate(policy, config, asked.inputs, reading, report, **options)
        return
    if config.env is None:
        raise UsageError(
            f"{asked.run} has no env. Name one with --set env=ENV, or data with --input."
        )
    if asked.against and asked.output:
        raise UsageError("--output records a run's own play, so it cannot go with --against.")

    saved = _players(checkpoint, config, asked.policy_id) if checkpoint else None
    lessons = checkpoint.description["progress"]["lessons"] if checkpoint else {}
    make_env = config.env_factory(lessons)
    options["max_steps"] = config.eval_max_steps
    if asked.video is not None:
        seed_globals(asked.seed)
        with make_env(1, seed=asked.seed, render=True) as env:
            record_video(saved or cast_model(asked.run, env), env, asked.video, **options)
        report.say(f"Wrote {asked.video}")
    seed_globals(asked.seed)
    copies = copies_for(asked.episodes, config.num_envs)
    with make_env(copies, seed=asked.seed) as env, ExitStack() as stack:
        policies = saved or cast_model(asked.run, env)
        if asked.against or (config.self_play and asked.output is None):
            _play_match(asked, policies, config, env, options, report)
            return
        if asked.output is not None:
            recorder = Recorder(asked.output, form, explore=asked.explore)
            options["on_batch"] = stack.enter_context(recorder).write
        report.give(_summarize(evaluate(policies, env, asked.episodes, **options), report))


def _players(checkpoint: Checkpoint, config: Config, policy_id: str | None) -> PolicyMap:
    policies = load_policies(checkpoint, config)
    if policy_id is not None:
        policies.birth(policy_id)
        policies.trainable = [policy_id]
        # One that the mapping has no part for, such as a snapshot, takes those of its behaviour.
        if policy_id not in checkpoint.description["trainable"]:
            own = checkpoint.description["members"][policy_id]["behavior"]
            usual = load_policies(checkpoint, config).policy_for
            policies.mapping = lambda agent: policy_id if agent.behavior == own else usual(agent)
    return policies


def _play_match(
    asked: Request,
    policies: PolicyMap,
    config: Config,
    env: BatchEnv,
    options: dict[str, Any],
    report: Report,
) -> None:
    theirs = None
    if asked.against and UnityModelPolicy.reads(asked.against):
        theirs = cast_model(Path(asked.against), env)
    elif asked.against not in (None, "random"):
        other = read_checkpoint(Path(str(asked.against)), "latest")
        theirs = load_policies(other, load_config(other.description["config"]))
    if config.self_play is not None:
        options |= {"teams": config.self_play.teams, "outcome": config.self_play.outcome}
    tallies = play_match(policies, theirs, env, asked.episodes, **options)

    keys = ("wins", "draws", "losses")
    seats = {seat: {key: getattr(one, key) for key in keys} for seat, one in tallies.items()}
    totals = {key: sum(counts[key] for counts in seats.values()) for key in keys}
    width = max(map(len, seats)) + 2
    report.say(f"Against {asked.against if theirs is not None else 'a random player'}:")
    report.say(f"  {'seat':<{width}}" + "".join(f"{key:>8}" for key in keys))
    for seat, counts in [*seats.items(), ("all", totals)]:
        report.say(f"  {seat:<{width}}" + "".join(f"{counts[key]:>8,}" for key in keys))
    played = Episodes.concat([one.episodes for one in tallies.values()])
    report.give(_summarize(played, report) | totals | {"seats": seats})


def _summarize(played: Episodes, report: Report) -> dict[str, Any]:
    if not len(played):
        raise UsageError("The mapping gave the policies that are to be scored no agent to play.")
    returns, length, stats = played.returns, played.lengths.mean(), played.stat_means()
    report.say(
        f"{len(played):,} episodes: return {returns.mean():,.1f} +/- {returns.std():,.1f} "
        f"(from {returns.min():,.1f} to {returns.max():,.1f}), length {length:,.1f}"
    )
    for name, mean in stats.items():
        report.say(f"  {name}: {mean:.4g}")
    return {
        "episodes": len(played),
        "return_mean": returns.mean(),
        "return_std": returns.std(),
        "length_mean": length,
        "returns": returns.tolist(),
        "info": stats,
    }
