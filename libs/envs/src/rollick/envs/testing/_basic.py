"""Envs for testing returns, action spaces and failures."""

import copy
import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple
from numpy.typing import NDArray

from rollick.envs.spaces import Layout, split


class Clock(gymnasium.Env[NDArray[np.float32], Any]):
    """Pays 1 a step, whatever is done, until its time is up.

    It observes the time and a random number, and its last ``info`` holds ``length``.

    Args:
        length: Steps in an episode, or a range to draw that from.
        truncates: Whether episodes end by truncation instead of termination.
        shows_time: Whether the time can be seen. If not, it reads 0.
    """

    def __init__(
        self, length: int | tuple[int, int] = 5, *, truncates: bool = False, shows_time: bool = True
    ) -> None:
        self.observation_space = Box(0, np.inf, (2,))
        self.action_space = Discrete(2)
        self._range = (length, length) if isinstance(length, int) else length
        self._truncates, self._shows_time = truncates, shows_time
        self._time = self._length = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start at time 0."""
        super().reset(seed=seed)
        self._time, self._length = 0, int(self.np_random.integers(*self._range, endpoint=True))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        """Let one unit of time pass."""
        self._time += 1
        over = self._time == self._length
        info = {"length": self._length} if over else {}
        return self._observe(), 1.0, over and not self._truncates, over and self._truncates, info

    def _observe(self) -> NDArray[np.float32]:
        return np.array([self._time * self._shows_time, self.np_random.random()], np.float32)


class Target(gymnasium.Env[Any, Any]):
    """One-step episodes that pay minus the distance from the action to a target.

    It raises if an action is not in its space.

    Args:
        action_space: Any space of actions. The distances in its leaves add up.
        target: The best action. ``None`` makes it the observation, drawn from ``action_space``.
    """

    def __init__(self, action_space: Space[Any], target: Any = None) -> None:
        self.observation_space = self.action_space = action_space
        self._target = target
        self._shown: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Show a random member of the space."""
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._shown = self.observation_space.sample()
        return self._shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Pay, and end the episode."""
        check_action(self.action_space, action)
        best = self._shown if self._target is None else self._target
        pairs: Any = [(action, best)]
        if isinstance(self.action_space, Dict | Tuple):
            pairs = split(self._layout.pack([action, best]))
        distance = sum(np.abs(np.subtract(*pair, dtype=np.float64)).sum() for pair in pairs)
        return copy.deepcopy(self._shown), -float(distance), True, False, {}

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.action_space)


class Faulty(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces one field of what an env returns, after some good steps.

    Args:
        env: The env to spoil.
        field: What to replace.
        value: What to put there.
        after: How many good steps come first.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        field: Literal["observation", "reward"],
        value: Any,
        after: int = 0,
    ) -> None:
        super().__init__(env)
        self._position = ("observation", "reward").index(field)
        self._value, self._good_steps = value, after

    def step(self, action: Any) -> Any:
        """Step the env, and spoil the result if it is time to."""
        result = list(self.env.step(action))
        self._good_steps -= 1
        if self._good_steps < 0:
            result[self._position] = self._value
        return tuple(result)


class Fragile(Clock):
    """A four-step :class:`Clock` whose process fails when told to, for testing recovery.

    Args:
        folder: Where it looks for files at each step. ``crash`` ends its process and ``hang``
            stalls it, once each. ``always`` ends every process that steps a copy.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(4)
        self.folder = folder

    def step(self, action: Any) -> Any:
        """Fail if a file says so, and otherwise step."""
        for name in ("crash", "hang"):
            try:
                (self.folder / name).unlink()
            except FileNotFoundError:
                continue
            if name == "crash":
                os._exit(1)
            time.sleep(600)
        if (self.folder / "always").exists():
            os._exit(1)
        return super().step(action)

    def close(self) -> None:
        """Leave a file named ``closed`` and the process's id."""
        (self.folder / f"closed {os.getpid()}").touch()


def check_action(space: Space[Any], action: Any) -> None:
    """Raise unless an action is in its space."""
    if action not in space:
        raise ValueError(f"{action!r} is not in {space}.")
