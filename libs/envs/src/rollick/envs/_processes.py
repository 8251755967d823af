"""How many processes step an env's copies fastest."""

import pickle
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from rollick.runtime.process import count_cpus

# What a step costs beyond the envs' own time, once there are children and then for each of them.
_SECONDS_TO_GO_PARALLEL = 40e-6
_SECONDS_PER_CHILD = 10e-6

_TRIAL_STEPS = 20
_TRIAL_SECONDS = 0.02


def choose_processes(make: Callable[[], Any], count: int) -> int:
    """Time a few steps of a spare env, and return the best number of processes for ``count``.

    The answer is 1 if the trial shows that other processes would change the results, or could
    not build the env.
    """
    most = min(count_cpus(), count)
    if most == 1:
        return 1
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        # A copy, since a factory may count its calls. One that does cannot be shared out either.
        spare = pickle.loads(cloudpickle.dumps(make))
        unused = cloudpickle.dumps(spare)
        seconds = _time_a_step(spare)
        if cloudpickle.dumps(spare) != unused:
            return 1
        after = random.getstate(), np.random.get_state()  # noqa: NPY002
    except Exception:  # If it matters, it will happen again where the user can see why.
        return 1
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
    if pickle.dumps(after) != pickle.dumps(states):
        return 1  # Its copies share a global generator.

    def cost(processes: int) -> float:
        extra = _SECONDS_TO_GO_PARALLEL + _SECONDS_PER_CHILD * (processes - 1)
        return seconds * -(-count // processes) + (extra if processes > 1 else 0)

    return min(range(1, most + 1), key=cost)


def _time_a_step(make: Callable[[], Any]) -> float:
    env, times = make(), list[float]()
    try:
        env.reset(seed=0)
        # The first step is slow, and a median of three passes over it.
        while len(times) < 3 or (len(times) < _TRIAL_STEPS and sum(times) < _TRIAL_SECONDS):
            action, began = env.action_space.sample(), time.perf_counter()
            _, _, terminated, truncated, _ = env.step(action)
            times.append(time.perf_counter() - began)
            if terminated or truncated:
                env.reset()
    finally:
        env.close()
    return statistics.median(times)
