"""The training workloads.

Every side gets the env as Gymnasium makes it, separate 64x64 actor and critic in float32, and the
same number and size of gradient steps.
"""

import json
import os
from collections.abc import Mapping
from itertools import product
from typing import Any

from benchmarks.comparison import RUNNERS, Figure, Race, Setup, rate_of
from benchmarks.measure import Run

_PPO: dict[str, dict[str, Any]] = {
    "ppo-cartpole": dict(
        env="CartPole-v1", num_envs=8, rollout_steps=128, minibatch_size=256, epochs=4, rollouts=100
    ),
    "ppo-cheetah": dict(
        env="HalfCheetah-v5",
        num_envs=8,
        rollout_steps=256,
        minibatch_size=64,
        epochs=10,
        rollouts=15,
    ),
    "ppo-wide": dict(
        env="CartPole-v1",
        num_envs=1024,
        rollout_steps=32,
        minibatch_size=4096,
        epochs=2,
        rollouts=40,
    )
    | {"array_native": True},
}

_NO_COMPILER = {"PATH": "", "CC": "/no/compiler", "CXX": "/no/compiler"}
_THREADS = {
    "1 thread": {
        "OMP_NUM_THREADS": "1",
        "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    },
    f"{os.cpu_count()} threads": {},
}


def _ppo_race(name: str, workload: dict[str, Any]) -> Race:
    described = json.dumps(workload)

    def ours(workers: int | str, environment: Mapping[str, str] = {}) -> list[Setup]:
        settings = json.dumps(workload | {"workers": workers})
        arguments = [str(RUNNERS / "rollick_ppo.py"), settings, "{seed}"]
        return [Setup(f"workers={workers}", arguments, environment)]

    sides = {"Rollick": ours(0)}
    if not workload.get("array_native"):
        sides["Rollick, no compiler"] = ours(0, _NO_COMPILER)
    if name == "ppo-cheetah":
        sides |= {"Rollick, defaults": ours("auto"), "Rollick, workers": ours(2)}
    places = ["one process"] if workload.get("array_native") else ["one process", "subprocesses"]
    for peer in ("SB3", "SBX"):
        theirs = [str(RUNNERS / "sb3_ppo.py"), peer, described, "{seed}"]
        sides[peer] = [
            Setup(f"{threads}, {place}", [*theirs, place], _THREADS[threads])
            for threads, place in product(_THREADS, places)
        ]
    return Race(name, sides, [rate_of(name)])


def _solve_race() -> Race:
    ours = ["-m", "rollick.cli", "train", "CartPole-v1", "--seed", "{seed}", "--json"]
    sides = {"Rollick": [Setup("defaults", ours)]}
    for peer in ("SB3", "SBX"):
        theirs = [str(RUNNERS / "sb3_solve.py"), peer, "{seed}"]
        sides[peer] = [Setup(label, theirs, threads) for label, threads in _THREADS.items()]
    return Race("solve-cartpole", sides, [Figure("solve-cartpole", "s", _seconds_to_solve)])


def _seconds_to_solve(run: Run) -> float:
    return run.seconds if run.result["return_mean"] >= 475 else float("inf")


RACES = [*(_ppo_race(name, workload) for name, workload in _PPO.items()), _solve_race()]
