"""Reading logged data and learning from it, beside RLlib, Ray Data and d3rlpy.

The reading races use RLlib's test data: set ROLLICK_TEST_DATA to a folder whose `rllib` is a copy
of `rllib/tests/data` in Ray's repository.
"""

import os
from pathlib import Path

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Race, Setup, rate_of

_DATA = Path(os.environ.get("ROLLICK_TEST_DATA", "")).resolve() / "rllib"
_JSON = {
    "read-json-lists": "cartpole/large.json",
    "read-json-packed": "pendulum/large.json",
    "read-json-steps": "pendulum/small.json",
    "read-json-zip": "pendulum/pendulum_expert_sac_50eps.zip",
}
_PARQUET = {
    "read-parquet-cartpole": "cartpole/cartpole-v1_large",
    "read-parquet-pendulum": "pendulum/pendulum-v1_large",
}


def _setup(label: str, runner: str, *arguments: object) -> Setup:
    return Setup(label, [str(RUNNERS / f"{runner}.py"), *map(str, arguments)], {}, LOOPBACK_ONLY)


def _reading_race(name: str, path: Path) -> Race:
    theirs = [_setup("JsonReader", "read_logged", "rllib", path)]
    if name in _PARQUET:
        theirs = [
            _setup("Ray Data", "read_logged", "ray-data", path),
            _setup("Ray Data, 2 blocks", "read_logged", "ray-data", path, 2),
        ]
    ours = [_setup("defaults", "read_logged", "rollick", path)]
    return Race(name, {"Rollick": ours, "RLlib": theirs}, [rate_of(name)])


def _scale_race(name: str, path: Path, copies: int) -> Race:
    sides = {
        f"Rollick, {count:,} copies": [_setup("defaults", "read_scale", path, count)]
        for count in (copies, 10 * copies)
    }
    return Race(name, sides, [rate_of(name)])


def _learning_race(algo: str, width: int) -> Race:
    def setup(label: str, side: str, environment: dict[str, str]) -> Setup:
        return Setup(
            label, [str(RUNNERS / "offline_steps.py"), side, algo, str(width)], environment
        )

    theirs = [setup(f"{n} threads", "d3rlpy", {"OMP_NUM_THREADS": str(n)}) for n in (1, 2)]
    sides = {"Rollick": [setup("defaults", "rollick", {})], "d3rlpy": theirs}
    return Race(f"{algo}-{width}", sides, [rate_of(f"{algo}-{width}")])


RACES = [_learning_race(algo, width) for algo in ("bc", "iql", "cql") for width in (64, 256)]
if _DATA.is_dir():
    RACES += [_reading_race(name, _DATA / path) for name, path in (_JSON | _PARQUET).items()]
    RACES += [
        _scale_race("read-scale-json", _DATA / _JSON["read-json-lists"], 200),
        _scale_race("read-scale-parquet", _DATA / _PARQUET["read-parquet-cartpole"], 10),
    ]
