"""Envs that only a learner with one particular skill can solve."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Sequence


class Recall(gymnasium.Env[Any, Any]):
    """Shows a cue at the first step only, and pays 1 if the last action matches it.

    It observes the cue, which is -1 or 1 and later 0, and whether this is the last step. Without
    memory the best mean return is 0.5.

    Args:
        delay: How many steps after the cue the answer is due. An episode has one step more.
        continuous: Whether the action is a Box, whose sign answers, instead of a Discrete.
    """

    def __init__(self, delay: int = 3, *, continuous: bool = False) -> None:
        self.observation_space = Box(-1, 1, (2,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self._delay, self._time, self._cue = delay, 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Show the cue."""
        super().reset(seed=seed)
        self._time, self._cue = 0, self.np_random.random() < 0.5
        return np.array([1 if self._cue else -1, self._delay == 0], np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Wait, or judge the answer."""
        self._time += 1
        over = self._time > self._delay
        right = over and (np.ravel(action)[0] > 0) == self._cue
        return np.array([0, self._time == self._delay], np.float32), float(right), over, False, {}


class Sparse(gymnasium.Env[Any, Any]):
    """A combination lock, which pays 1 when it opens and nothing before.

    It observes, one-hot, how many right keys have been pressed in a row. A wrong key undoes them
    all. With the defaults, 20,000 random steps open it in under 1% of tries. The combination is
    the same in every copy and episode.

    Args:
        length: How many keys the combination has. An episode is cut off after twice as many steps.
        keys: How many keys there are to choose from.
    """

    def __init__(self, length: int = 10, keys: int = 4) -> None:
        self.observation_space = Box(0, 1, (length + 1,))
        self.action_space = Discrete(keys)
        # Not a small seed, with which a learner's first random keys would be these.
        random = np.random.default_rng(0xC0DE10C4)
        self.combination: list[int] = random.integers(keys, size=length).tolist()
        self._views = np.eye(length + 1, dtype=np.float32)
        self._time = self._depth = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Close the lock."""
        super().reset(seed=seed)
        self._time = self._depth = 0
        return self._views[0].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Press a key."""
        self._time += 1
        self._depth = self._depth + 1 if action == self.combination[self._depth] else 0
        length = len(self.combination)
        opened, late = self._depth == length, self._time == 2 * length
        return self._views[self._depth].copy(), float(opened), opened, late and not opened, {}


class Nearest(gymnasium.Env[Any, Any]):
    """One-step episodes that pay 1 for naming the quadrant of the one marked entity in a list.

    An entity is ``(x, y, marked)``, and its quadrant is ``2 * (y > 0) + (x > 0)``.

    Args:
        most: The length of the longest list.
    """

    def __init__(self, most: int = 6) -> None:
        self.observation_space = Sequence(Box(-1, 1, (3,)))
        self.action_space = Discrete(4)
        self._most, self._answer = most, 0
        self._shown: Any = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Scatter some entities, clear of the axes, and mark one."""
        super().reset(seed=seed)
        count = self.np_random.integers(1, self._most, endpoint=True)
        places, marked = (
            self.np_random.uniform(-0.8, 0.8, (count, 2)),
            self.np_random.integers(count),
        )
        entities = np.zeros((count, 3), np.float32)
        entities[:, :2], entities[marked, 2] = places + np.copysign(0.2, places), 1
        self._answer = int(2 * (entities[marked, 1] > 0) + (entities[marked, 0] > 0))
        self._shown = tuple(entities)
        return self._shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Pay, and end the episode."""
        return copy.deepcopy(self._shown), float(action == self._answer), True, False, {}


class Spot(gymnasium.Env[Any, Any]):
    """One-step episodes that pay 1 for naming the bright quadrant of a noisy image.

    Quadrants are numbered in reading order.

    Args:
        size: The image's height and width.
        channels: How many channels it has.
        channels_first: Whether they are its first axis instead of its last.
    """

    def __init__(self, size: int = 36, channels: int = 3, *, channels_first: bool = False) -> None:
        self._shape = (channels, size, size) if channels_first else (size, size, channels)
        self.observation_space = Box(0, 255, self._shape, np.uint8)
        self.action_space = Discrete(4)
        self._channels_first, self._answer = channels_first, 0
        self._shown: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Light up a quadrant."""
        super().reset(seed=seed)
        self._answer = int(self.np_random.integers(4))
        self._shown = self.np_random.integers(64, size=self._shape, dtype=np.uint8)
        image = self._shown.transpose(1, 2, 0) if self._channels_first else self._shown
        halves = slice(len(image) // 2), slice(len(image) // 2, None)
        image[halves[self._answer // 2], halves[self._answer % 2]] += 192
        return self._shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Pay, and end the episode."""
        return copy.deepcopy(self._shown), float(action == self._answer), True, False, {}
