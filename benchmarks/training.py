"""The training workloads.

Every side gets the env as Gymnasium or PettingZoo makes it, networks of the same sizes in float32,
and the same number and size of gradient steps. A workload is a Rollick config, with the numbers of
rollouts to warm up for and to time.
"""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

from benchmarks.comparison import LOOPBACK_ONLY, RUNNERS, Figure, Race, Setup, Work, rate_of
from benchmarks.measure import Run

_Workload: TypeAlias = dict[str, Any]

_PPO = dict(algo="ppo", num_envs=8, rollout_steps=128, minibatch_size=256, epochs=4, warm_up=2)
_OFF_POLICY = dict(num_envs=1, buffer_size=100_000, learning_starts=256)
_SAC = _OFF_POLICY | dict(
    algo="sac", env="Pendulum-v1", minibatch_size=256, train_every=1, rollout_steps=32, warm_up=12
)
_SMALL = {"model.hidden": [64, 64]}

_ONE_AGENT: dict[str, _Workload] = {
    "ppo-cartpole": _PPO | dict(env="CartPole-v1", rollouts=100),
    "ppo-cheetah": _PPO
    | dict(env="HalfCheetah-v5", rollout_steps=256, minibatch_size=64, epochs=10, rollouts=15),
    "ppo-wide": _PPO
    | dict(env="CartPole-v1", array_native=True, num_envs=1024, rollout_steps=32)
    | dict(minibatch_size=4096, epochs=2, rollouts=40),
    "ppo-recurrent": _PPO
    | dict(env="CartPole-v1", rollouts=20)
    | {"model.memory": "lstm", "model.memory_size": 64},
    "ppo-masked": _PPO | dict(env="Taxi-v4", rollouts=60),
    "ppo-pong": _PPO | dict(env="ALE/Pong-v5", warm_up=1, rollouts=4),
    "dqn-cartpole": _OFF_POLICY
    | _SMALL
    | dict(algo="dqn", env="CartPole-v1", double=False, dueling=False, n_step=1)
    | dict(minibatch_size=64, train_every=4, rollout_steps=64, warm_up=16, rollouts=500)
    # Where a run spends most of its steps. At 1, a side need not run its network to act.
    | {"exploration.scale": 0.05},
    "sac-pendulum": _SAC | {"model.hidden": [256, 256], "rollouts": 40},
    "sac-small": _SAC | _SMALL | {"rollouts": 80},
}
_MANY_AGENTS: dict[str, _Workload] = {
    f"many-agents-{name}": _PPO | _SMALL | dict(env=env, rollouts=30)
    for name, env in {
        "spread": "mpe2.simple_spread_v4:parallel_env",
        "connect-four": "pettingzoo.classic.connect_four_v3:env",
    }.items()
}

# SBX has no memory and no masks, and cannot share a CNN between actor and critic.
_SB3_ONLY = ("ppo-recurrent", "ppo-masked", "ppo-pong")
# Those whose envs are slow enough that workers may pay.
_SLOW_ENVS = ("ppo-pong", *_MANY_AGENTS)

_NO_COMPILER = {"PATH": "", "CC": "/no/compiler", "CXX": "/no/compiler"}
_CORES = os.cpu_count() or 1
_THREADS = {
    "1 thread": {
        "OMP_NUM_THREADS": "1",
        "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    },
    f"{_CORES} threads": {},
}


def races(device: str = "cpu") -> list[Race]:
    """Return the races. On a GPU, the one peer is SB3."""
    found = [_one_agent_race(name, one | {"device": device}) for name, one in _ONE_AGENT.items()]
    if device == "cpu":
        found += [_many_agents_race(n, one | {"device": device}) for n, one in _MANY_AGENTS.items()]
        found += [_solve_race(), _crowd_race(), _league_race()]
    return found


def work_of(workload: _Workload, **options: Any) -> Work:
    """Return how much learning a workload asks for."""
    if "train_every" in workload:
        return Work(1 / workload["train_every"], **options)
    return Work(workload["epochs"] / workload["minibatch_size"], **options)


def _ours(
    workload: _Workload, workers: Sequence[int | str], environment: Mapping[str, str] = {}
) -> list[Setup]:
    script = str(RUNNERS / "rollick_train.py")
    return [
        Setup(
            f"workers={n}", [script, json.dumps(workload | {"workers": n}), "{seed}"], environment
        )
        for n in workers
    ]


def _one_agent_race(name: str, workload: _Workload) -> Race:
    on_cpu = workload["device"] == "cpu"
    sides = {"Rollick": _ours(workload, ["auto", 2] if name in _SLOW_ENVS else [0])}
    if on_cpu and name in ("ppo-cartpole", "ppo-cheetah"):
        sides["Rollick, no compiler"] = _ours(workload, [0], _NO_COMPILER)
    if name == "ppo-cheetah":
        sides["Rollick, defaults"] = _ours(workload, ["auto"])
        sides["Rollick, workers"] = _ours(workload, [2])

    threads, ways = list(_THREADS), ["one process", "subprocesses"]
    if "train_every" in workload:
        ways = ["literal", "bursts"]
    elif workload.get("array_native"):
        ways = ["array-native"]
    elif name == "ppo-pong":
        ways.append("array-native")
        threads = threads[1:] if on_cpu else threads  # The CNN's arithmetic wants every core.
    for peer in ["SB3", "SBX"] if on_cpu and name not in _SB3_ONLY else ["SB3"]:
        theirs = [str(RUNNERS / "sb3_train.py"), peer, json.dumps(workload), "{seed}"]
        sides[peer] = [
            Setup(f"{count}, {way}", [*theirs, way], _THREADS[count])
            for count, way in product(threads, ways)
        ]
    return Race(name, sides, [rate_of(name)], work_of(workload))


def _many_agents_race(name: str, workload: _Workload) -> Race:
    theirs = [str(RUNNERS / "rllib_train.py"), json.dumps(workload), "{seed}"]
    bare, one_thread = [str(RUNNERS / "bare_env.py"), workload["env"]], _THREADS["1 thread"]
    sides = {
        "Rollick": _ours(workload, ["auto", 2]),
        "RLlib": [
            Setup(f"{n} workers", [*theirs, str(n)], one_thread, LOOPBACK_ONLY) for n in (0, 2)
        ],
        "Bare env, one core": [Setup("random moves", [*bare, "1"], one_thread)],
        "Bare env, all cores": [Setup("random moves", [*bare, str(_CORES)], one_thread)],
    }
    # Agents do not divide a rollout evenly, so each side's runs a few decisions over.
    return Race(
        name, sides, [rate_of(name)], work_of(workload, tolerance=0.03, of=["Rollick", "RLlib"])
    )


def _crowd_race() -> Race:
    """The same number of decisions in each rollout, from 10 agents a copy or from 1,000."""
    workload = _PPO | dict(env="rollick.envs.testing:Crowd", num_envs=2, rollouts=10)
    sides = {
        f"Rollick, {n:,} agents": _ours(
            workload | dict(env_kwargs={"n": n}, rollout_steps=16_000), [0]
        )
        for n in (10, 1000)
    }
    return Race("crowd", sides, [rate_of("crowd")])


def _league_race() -> Race:
    """A league of one snapshot, and one that grows to 100 during the warm-up."""
    workload = _MANY_AGENTS["many-agents-connect-four"] | dict(warm_up=105, rollouts=60)
    sides = {
        f"Rollick, a window of {n}": _ours(
            workload | {"self_play": {"window": n, "snapshot_every": 1024}}, [0]
        )
        for n in (1, 100)
    }
    return Race("league", sides, [rate_of("league")])


def _solve_race() -> Race:
    ours = ["-m", "rollick.cli", "train", "CartPole-v1", "--seed", "{seed}", "--json"]
    sides = {"Rollick": [Setup("defaults", ours)]}
    for peer in ("SB3", "SBX"):
        theirs = [str(RUNNERS / "sb3_solve.py"), peer, "{seed}"]
        sides[peer] = [Setup(label, theirs, threads) for label, threads in _THREADS.items()]
    return Race("solve-cartpole", sides, [Figure("solve-cartpole", "s", _seconds_to_solve)])


def _seconds_to_solve(run: Run) -> float:
    return run.seconds if run.result["return_mean"] >= 475 else float("inf")
