"""The runtime's workloads beside Ray, and ``make_vec``'s beside Gymnasium."""

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Figure, Race, Setup, rate_of

_CALLS = str(RUNNERS / "runtime_calls.py")
_VECTOR = str(RUNNERS / "vector_env.py")


def _vector_race(name: str, env: str) -> Race:
    modes = {mode: [Setup(mode, [_VECTOR, env, mode])] for mode in ("make_vec", "sync", "async")}
    sides = {"Rollick": modes["make_vec"], "Gymnasium": [*modes["sync"], *modes["async"]]}
    return Race(name, sides, [rate_of(name)])


RACES = [
    Race(
        "runtime",
        {
            "Rollick": [Setup("2 CPUs", [_CALLS, "rollick.runtime"])],
            "Ray": [Setup("2 CPUs", [_CALLS, "ray"], launcher=LOOPBACK_ONLY)],
        },
        [
            Figure("tasks, one at a time", "calls/s"),
            Figure("tasks, 1,000 at a time", "calls/s"),
            Figure("actor calls, one at a time", "calls/s"),
            Figure("actor calls, 1,000 at a time", "calls/s"),
            Figure("put, small", "calls/s"),
            Figure("put, 100 MiB", "MiB/s"),
            Figure("import to first result", "s"),
            Figure("idle memory", "MiB"),
        ],
    ),
    Race(
        "runtime-scale",
        {
            f"Rollick, {label}": [Setup("2 CPUs", [str(RUNNERS / "runtime_scale.py"), str(size)])]
            for label, size in {"a tenth of the size": 100_000, "full size": 1_000_000}.items()
        },
        [
            Figure("1,000,000 queued tasks", "µs a task", lambda run: run.result["task"]),
            Figure("their memory", "bytes a task", lambda run: run.result["bytes"]),
            Figure("wait on 10,000 refs", "µs a ref", lambda run: run.result["wait"]),
        ],
    ),
    _vector_race("vec-cartpole", "CartPole-v1"),
    _vector_race("vec-cheetah", "HalfCheetah-v5"),
]
