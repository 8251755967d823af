"""``rollick eval --input``."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium

from rollick.cli._reporting import Report
from rollick.rl import Config, Policy
from rollick.rl.offline import Estimate, InputConfig
from rollick.rl.offline.estimation import estimate_value

_NAMES = {
    "logged": "the logging policy",
    "is": "importance sampling",
    "wis": "weighted importance sampling",
    "dm": "direct method",
    "dr": "doubly robust",
}
_FEW_EPISODES = 10


def estimate(
    policy: Policy,
    config: Config,
    paths: Sequence[str],
    reading: Any,
    report: Report,
    **options: Any,
) -> None:
    """Print what logged data says of a policy. ``reading`` holds the keys of ``input_config``."""
    trained_on = getattr(config, "input", None)
    if [str(Path(path).absolute()) for path in paths] == [trained_on]:
        reading = vars(config)["input_config"].to_plain() | reading
    how, gamma = InputConfig.parse(reading), config.gamma
    # Only a Gymnasium id gives its time limit without the env being built.
    spec = gymnasium.registry.get(str(config.env))
    limit = config.env_kwargs.get("max_episode_steps", spec and spec.max_episode_steps)
    how = how.model_copy(update={"horizon": how.horizon or limit})
    source = paths[0] if len(paths) == 1 else paths
    found = estimate_value(policy, source, how, gamma=gamma, **options)

    report.say(f"Return discounted by {gamma:g}, from {found.episodes:,} logged episodes:")
    report.say(f"  {'':<29}{'value':>10}  {'95% interval':<24}effective episodes")
    estimates = {"logged": found.logged, **found.methods}
    for name, one in estimates.items():
        interval = f"{one.low:.4g} to {one.high:.4g}" if math.isfinite(one.low) else "unbounded"
        cells = f"{one.value:>10.4g}  {interval:<24}{one.effective_episodes:,.1f}"
        report.say(f"  {_NAMES[name]:<29}{cells}")
    if found.incomplete:
        report.say(f"Left out {found.incomplete:,} episodes that lack some of their steps.")
    if found.limits:
        report.say(found.limits)
    if any(one.effective_episodes < _FEW_EPISODES for one in found.methods.values()):
        report.say(f"Do not trust an estimate from under {_FEW_EPISODES} effective episodes.")
    counts = {"episodes": found.episodes, "incomplete": found.incomplete, "gamma": gamma}
    report.give(counts | {"estimates": {name: _plain(one) for name, one in estimates.items()}})


def _plain(one: Estimate) -> dict[str, float | None]:
    return {name: number if math.isfinite(number) else None for name, number in vars(one).items()}
