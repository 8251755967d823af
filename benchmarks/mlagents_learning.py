"""Count the steps that Rollick and ``mlagents-learn`` take to reach the same reward.

The reward is nine tenths of the way from the first to the best of ML-Agents' summaries. Each side's
curve is the mean of three seeds. It fails if Rollick takes over 1.2 times the steps.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.mlagents import WORKLOADS, Workload, setups
from benchmarks.peers import python_for

_SEEDS, _SUMMARIES, _MOST = 3, 10, 1.2

# Smaller buffers and networks than the races', so that each game is learned in half a minute.
_SMALLER: dict[str, tuple[int, dict[str, Any], dict[str, Any]]] = {
    "ball": (30_000, {"buffer_size": 2000, "learning_rate": 1e-3}, {}),
    "sac": (10_000, {"learning_rate": 3e-3, "tau": 0.1, "init_entcoef": 0.02}, {}),
    "poca": (
        25_000,
        {"batch_size": 256, "buffer_size": 1024, "learning_rate": 1e-3},
        {"hidden_units": 64},
    ),
    "lstm": (
        10_000,
        {"batch_size": 128, "buffer_size": 512, "learning_rate": 1e-3},
        {"hidden_units": 32, "memory": {"sequence_length": 16, "memory_size": 64}},
    ),
}


def curve(name: str, side: str, folder: Path | None) -> list[tuple[int, float]]:
    """Return a side's mean reward at each summary. ML-Agents' are kept in ``folder``."""
    kept = folder / f"{name}.json" if folder and side != "Rollick" else None
    if kept and kept.exists():
        return json.loads(kept.read_text())
    (steps, tuned, network), (game, settings) = _SMALLER[name], WORKLOADS[name]
    settings = settings | {
        # Constant, so that Rollick's longer run is the same run.
        "hyperparameters": settings["hyperparameters"]
        | tuned
        | {"learning_rate_schedule": "constant"},
        "network_settings": settings["network_settings"] | network,
        "summary_freq": steps // _SUMMARIES,
        "max_steps": int(steps * _MOST) if side == "Rollick" else steps,
    }
    if name == "sac":
        settings["reward_signals"] = {"extrinsic": {"gamma": 0.95}}
    setup, python = setups(name, Workload(game, settings))[side], python_for(side)

    def run(seed: int) -> dict[int, float]:
        arguments = [one.replace("{seed}", str(seed)) for one in setup.arguments]
        with tempfile.TemporaryDirectory() as home:
            printed = subprocess.check_output([*setup.launcher, python, *arguments], cwd=home)
        return dict(json.loads(printed)["curve"])

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run, range(_SEEDS)))
    marks = sorted(set.intersection(*map(set, runs)))
    means = [(step, float(np.mean([one[step] for one in runs]))) for step in marks]
    print(name, side, *(f"{reward:.2f}" for _, reward in means), file=sys.stderr)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(means))
    return means


def steps_to(reward: float, means: list[tuple[int, float]]) -> float:
    """Return where a curve first crosses a reward."""
    for (before, low), (after, high) in zip([(0, -math.inf), *means], means, strict=False):
        if high >= reward:
            return float(np.interp(reward, [low, high], [before, after])) if before else after
    return math.inf


def main() -> None:
    """Print a row for each workload."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(_SMALLER), help=", ".join(_SMALLER))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep ML-Agents' curves")
    arguments, ratios = parser.parse_args(), []
    print("| Workload | Reward | ML-Agents' steps | Rollick's | Ratio |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        theirs, ours = (curve(name, side, arguments.keep) for side in ("ML-Agents", "Rollick"))
        first, best = theirs[0][1], max(reward for _, reward in theirs)
        if best <= first:
            sys.exit(f"ML-Agents learned nothing in {name}, so there is no reward to reach.")
        reward = first + 0.9 * (best - first)
        official, own = steps_to(reward, theirs), steps_to(reward, ours)
        ratios.append(own / official)
        print(
            f"| {name} | {reward:.2f} | {official:,.0f} | {own:,.0f} | {ratios[-1]:.2f} |",
            flush=True,
        )
    sys.exit(max(ratios) > _MOST)


if __name__ == "__main__":
    main()
