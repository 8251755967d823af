"""Envs that raise when an action breaks their mask."""

import copy
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from rollick.envs.spaces import MASK_KEY, Layout, branches, split
from rollick.envs.testing._basic import check_action


class _Rules:
    """Draws masks for an action space, and holds actions to the latest.

    Attributes:
        masks: The latest mask of each branch.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._layout, self.sizes = Layout(space), branches(space)
        self.masks = [np.ones(size, np.int8) for size in self.sizes]

    def draw(self, random: np.random.Generator) -> Any:
        """Forbid about half of each branch, but never all, and return the flat mask."""
        self.masks = [(random.random(size) < 0.5).astype(np.int8) for size in self.sizes]
        for mask in self.masks:
            mask[int(random.random() * len(mask))] = 1
        return np.concatenate(self.masks)

    def check(self, action: Any) -> list[int]:
        """Return a legal action's index in each branch."""
        check_action(self._layout.space, action)
        chosen: list[int] = []
        leaves = split(self._layout.pack([action]))
        for (_, space), leaf in zip(self._layout.leaves, leaves, strict=True):
            if not isinstance(space, Box):
                chosen += (leaf.astype(int) - getattr(space, "start", 0)).ravel().tolist()
        if not all(mask[index] for mask, index in zip(self.masks, chosen, strict=True)):
            raise ValueError(f"{action!r} is illegal under the masks {self.masks}.")
        return chosen


class Forbidden(gymnasium.Env[Any, Any]):
    """Forbids a random half of the actions at each step, and raises if one of them is taken.

    Each branch ranks its actions in a fixed order that is never shown. A step pays the share of
    branches in which the best legal action was taken, so the best return is ``length``. It
    observes the share of the episode that has passed.

    Args:
        actions: ``Discrete(6)``, ``MultiDiscrete([4, 3])``, or a Dict of that Discrete
            (``choice``) and a Box (``force``), whose distance from 0.5 is taken off the reward.
        mask_in: Where the mask is. The observation is then a Dict of it and ``observation``.
        length: Steps in an episode.
        truncates: Whether episodes end by truncation instead of termination.
    """

    def __init__(
        self,
        actions: Literal["discrete", "multidiscrete", "hybrid"] = "discrete",
        mask_in: Literal["observation", "info", "method"] = "observation",
        length: int = 5,
        *,
        truncates: bool = False,
    ) -> None:
        choices: dict[str, Space[Any]] = {
            "discrete": Discrete(6),
            "multidiscrete": MultiDiscrete([4, 3]),
            "hybrid": Dict({"choice": Discrete(6), "force": Box(-1, 1, (1,))}),
        }
        self.action_space, self.observation_space = choices[actions], Box(0, 1, (1,))
        self._rules = _Rules(self.action_space)
        if mask_in == "observation":
            flags = MultiBinary(sum(self._rules.sizes))
            self.observation_space = Dict({"observation": self.observation_space, MASK_KEY: flags})
        elif mask_in == "method":
            self.action_masks = self._flags
        self._ranks = [np.random.default_rng(1).permutation(n) + 1 for n in self._rules.sizes]
        self._mask_in, self._length, self._truncates, self._time = mask_in, length, truncates, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw the first mask."""
        super().reset(seed=seed)
        self._time = 0
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Pay for a legal action, and draw the next mask."""
        chosen = zip(self._rules.check(action), self._ranks, self._rules.masks, strict=True)
        best = [index == (ranks * mask).argmax() for index, ranks, mask in chosen]
        reward = sum(best) / len(best)
        if isinstance(action, dict):
            reward -= abs(action["force"][0] - 0.5)
        self._time += 1
        over, (obs, info) = self._time == self._length, self._observe()
        return obs, float(reward), over and not self._truncates, over and self._truncates, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        obs = np.array([self._time / self._length], np.float32)
        mask = {MASK_KEY: self._rules.draw(self.np_random)}
        if self._mask_in == "observation":
            return {"observation": obs, **mask}, {}
        return obs, mask if self._mask_in == "info" else {}

    def _flags(self) -> Any:
        return np.concatenate(self._rules.masks).astype(np.bool_)


class AnySpaces(gymnasium.Env[Any, Any]):
    """Gives random observations and rewards, and raises unless the action is valid and legal.

    Its episodes terminate or are truncated, by the toss of a coin.

    Args:
        observation_space: Any space.
        action_space: Any space of actions.
        masks: Whether each ``info`` holds a random mask, if the action has a discrete part.
        length: Steps in an episode.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        masks: bool = False,
        length: int = 5,
    ) -> None:
        # Copied, since a space holds the generator that it samples with.
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)
        self._rules, self._length, self._time = _Rules(action_space), length, 0
        self._masks = masks and bool(self._rules.sizes)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Show a random observation."""
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._time = 0
        return self.observation_space.sample(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Check the action, and pay at random."""
        self._rules.check(action)
        self._time += 1
        reward, coin = self.np_random.random(2).tolist()
        over, obs = self._time == self._length, self.observation_space.sample()
        return obs, reward, over and coin < 0.5, over and coin >= 0.5, self._info()

    def _info(self) -> dict[str, Any]:
        return {MASK_KEY: self._rules.draw(self.np_random)} if self._masks else {}
