"""How many processes step an env's copies fastest."""

import pickle
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from rollick.envs._pettingzoo.adapter import PettingZooAdapter
from rollick.envs._pettingzoo.cast import is_pettingzoo
from rollick.envs._wrappers import with_masks_in_info
from rollick.envs.spaces import MASK_KEY, Layout, branches, split
from rollick.envs.spaces._kinds import MAX_ENTITIES
from rollick.envs.spaces._masks import MaskForm
from rollick.runtime.process import count_cpus

# What a step costs beyond the envs' own time, once there are children and then for each of them.
_SECONDS_TO_GO_PARALLEL = 40e-6
_SECONDS_TO_SHARE_GAMES = 80e-6  # In its place, for games, whose rows are sent and joined.
_SECONDS_PER_CHILD = 10e-6

_TRIAL_STEPS = 20
_TRIAL_SECONDS = 0.02


def choose_processes(make: Callable[[], Any], count: int, max_entities: int = MAX_ENTITIES) -> int:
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
        seconds, overhead = _time_a_step(spare, max_entities)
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
        extra = overhead + _SECONDS_PER_CHILD * (processes - 1)
        return seconds * -(-count // processes) + (extra if processes > 1 else 0)

    return min(range(1, most + 1), key=cost)


def _time_a_step(make: Callable[[], Any], max_entities: int) -> tuple[float, float]:
    """Return what a step takes, and what it would cost to go parallel."""
    env, times = make(), list[float]()
    is_game = is_pettingzoo(env)
    try:
        for seconds in _time_game_steps(env, max_entities) if is_game else _time_plain_steps(env):
            times.append(seconds)
            # The first step is slow, and a median of three passes over it.
            if len(times) >= _TRIAL_STEPS or (len(times) >= 3 and sum(times) >= _TRIAL_SECONDS):
                break
    finally:
        env.close()
    return statistics.median(times), _SECONDS_TO_SHARE_GAMES if is_game else _SECONDS_TO_GO_PARALLEL


def _time_plain_steps(env: Any) -> Iterator[float]:
    env, form = with_masks_in_info(env), MaskForm(env.action_space)
    obs, info = env.reset(seed=0)
    while True:
        action = env.action_space.sample()
        holder = obs if isinstance(obs, dict) and MASK_KEY in obs else info or {}
        if form.size and MASK_KEY in holder:
            layout = Layout(env.action_space)
            (action,) = layout.unpack(_legal(layout, [action], form.pack([holder[MASK_KEY]])))
        began = time.perf_counter()
        obs, _, terminated, truncated, info = env.step(action)
        yield time.perf_counter() - began
        if terminated or truncated:
            obs, info = env.reset()


def _time_game_steps(env: Any, max_entities: int) -> Iterator[float]:
    adapter = PettingZooAdapter([env], max_entities)
    steps = adapter.reset(0)
    while True:
        actions = {}
        for name, step in steps.items():
            if (due := step.decisions) is not None:
                layout = adapter.behaviors[name].action_layout
                actions[name] = _legal(layout, [layout.space.sample()] * len(due.agents), due.masks)
        began = time.perf_counter()
        adapter._play(actions)  # Packing is left out, since most of its cost is not for each copy.
        yield time.perf_counter() - began
        steps = adapter._report()


def _legal(layout: Layout, actions: list[Any], masks: NDArray[np.bool_] | None) -> NDArray[Any]:
    """Pack actions, with the first choice that the masks allow in each branch."""
    packed, start = layout.pack(actions), 0
    for (_, space), leaf in zip(layout.leaves, split(packed), strict=True):
        if masks is not None and (sizes := branches(space)):
            ends = start + np.cumsum(sizes)
            firsts = [masks[:, end - n : end].argmax(1) for n, end in zip(sizes, ends, strict=True)]
            leaf[...] = np.stack(firsts, axis=1).reshape(leaf.shape) + getattr(space, "start", 0)
            start = ends[-1]
    return packed
