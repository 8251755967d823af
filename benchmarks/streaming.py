"""Channels, dataflows and asynchronous training, beside their peers."""

import json
from typing import Any

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Figure, Race, Setup, rate_of
from benchmarks.training import work_of

_APPO: dict[str, dict[str, Any]] = {
    "appo-cartpole": dict(env="CartPole-v1", rollout_steps=128, rollouts=1000),
    "appo-cheetah": dict(env="HalfCheetah-v5", rollout_steps=256, rollouts=150),
}


def _script(name: str, *arguments: object) -> list[str]:
    return [str(RUNNERS / f"{name}.py"), *map(str, arguments)]


def _appo_race(name: str, workload: dict[str, Any]) -> Race:
    workload = workload | dict(algo="appo", num_envs=8, minibatch_size=256, epochs=1, warm_up=2)

    def setups(runner: str, counts: list[int]) -> list[Setup]:
        command = _script(runner, json.dumps(workload), "{seed}")
        one_thread = {"OMP_NUM_THREADS": "1"}
        return [
            Setup(f"{n} workers", [*command, str(n)], one_thread, LOOPBACK_ONLY) for n in counts
        ]

    sides = {
        "Rollick": [Setup("defaults", _script("rollick_train", json.dumps(workload), "{seed}"))],
        "RLlib": setups("rllib_train", [1, 2]),
        "Sample Factory": setups("sample_factory_appo", [0, 1, 2]),
    }
    return Race(name, sides, [rate_of(name)], work_of(workload, of=["Rollick"]))


def _word_count_race(name: str, processes: int) -> Race:
    sides = {
        side: [
            Setup(
                f"parallelism {processes}",
                _script("word_count", side.lower(), processes),
                {},
                LOOPBACK_ONLY,
            )
        ]
        for side in ("Rollick", "Bytewax")
    }
    return Race(name, sides, [rate_of(name, "words/s")])


RACES = [
    Race(
        "channels",
        {
            side: [
                Setup("2 processes", _script("queues", "channel" if side == "Rollick" else side))
            ]
            for side in ("Rollick", "faster-fifo", "multiprocessing")
        },
        [
            Figure("100-byte messages", "messages/s", lambda run: run.result["small"]),
            Figure("a lone message", "µs", lambda run: run.result["lone"]),
            Figure("1 MiB arrays", "arrays/s", lambda run: run.result["array"]),
        ],
    ),
    _word_count_race("words-one", 1),
    _word_count_race("words-two", 2),
    *(_appo_race(name, workload) for name, workload in _APPO.items()),
    Race(
        "appo-uneven",
        {
            side: [Setup("8 workers", _script("uneven_envs", algo, "{seed}"))]
            for side, algo in {"Rollick's APPO": "appo", "Our PPO": "ppo"}.items()
        },
        [rate_of("appo-uneven")],
    ),
]
