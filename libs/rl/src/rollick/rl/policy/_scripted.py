"""Policies that are written instead of learned."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from numpy.typing import NDArray

from rollick.envs import UsageError, import_path
from rollick.envs.spaces import Layout, space_from_json, space_to_json, without_mask
from rollick.rl._arguments import from_json, to_json
from rollick.rl._settings import load_class
from rollick.rl.models import HeadConfig, ModelConfig
from rollick.rl.policy._policy import ActionInfo


class ScriptedPolicy:
    """A policy that follows rules. Subclass it, and write :meth:`choose`.

    A checkpoint stores it as its import path and keyword arguments, so pass any that your
    constructor takes on to this one, and keep nothing else that must survive a resume.

    Args:
        observation_space: What it observes.
        action_space: What it may do.
        **kwargs: The subclass's own arguments.

    Attributes:
        state_size: How many numbers it keeps for each agent, if it overrides :meth:`act`.

    Example:
        >>> from gymnasium.spaces import Box, Discrete
        >>> class Lean(ScriptedPolicy):
        ...     def choose(self, obs, mask):
        ...         return int(obs[2] > 0)
        >>> lean = Lean(Box(-9, 9, (4,)), Discrete(2))
        >>> lean.act(np.float32([[0, 0, 1, 0]]), explore=False).action.tolist()
        [1]
    """

    state_size = memory_size = 0
    takes_ranks = False

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], **kwargs: Any):
        self.observation_space, self.action_space = without_mask(observation_space), action_space
        self._kwargs = kwargs
        self._observations, self._actions = Layout(self.observation_space), Layout(action_space)
        self.obs_dtype = self._observations.dtype

    @staticmethod
    def build(kind: Any, spaces: tuple[Space[Any], Space[Any]], **kwargs: Any) -> "ScriptedPolicy":
        """Return the policy that ``random``, a subclass or the path of one stands for.

        Raises:
            rollick.envs.UsageError: If it stands for none, or the arguments do not fit.
        """
        found = RandomPolicy if kind == "random" else load_class(kind, ScriptedPolicy, "scripted")
        try:
            inspect.signature(found).bind(*spaces, **kwargs)
        except TypeError as error:
            raise UsageError(f"{found.__name__} cannot be built: {error}.") from None
        policy: ScriptedPolicy = found(*spaces, **kwargs)
        policy._kwargs = kwargs
        return policy

    @classmethod
    def from_description(
        cls, described: Mapping[str, Any], kind: Any = None, kwargs: Mapping[str, Any] | None = None
    ) -> "ScriptedPolicy":
        """Return the policy that :meth:`describe` described, with its class or arguments again."""
        spaces: Any = [
            space_from_json(described[f"{key}_space"]) for key in ("observation", "action")
        ]
        try:
            arguments = from_json({**described["kwargs"], **(kwargs or {})})
        except ValueError as error:
            raise UsageError(f"The arguments of {described['scripted']}: {error}.") from None
        return cls.build(kind or described["scripted"], spaces, **arguments)

    def choose(self, obs: Any, mask: NDArray[np.bool_] | None) -> Any:
        """Return the action for one observation, given its flat action mask if the env has one."""
        raise NotImplementedError

    def act(
        self,
        obs: NDArray[Any],
        mask: NDArray[np.bool_] | None = None,
        state: NDArray[np.float32] | None = None,
        ranks: NDArray[np.float32] | None = None,
        *,
        explore: bool,
    ) -> ActionInfo:
        """Decide for a packed batch, as :meth:`Policy.act` does. Override it to be faster."""
        masks: Any = [None] * len(obs) if mask is None else mask
        chosen = list(map(self.choose, self._observations.unpack(obs), masks))
        try:
            return self.decided(self._actions.pack(chosen))
        except ValueError as error:
            raise UsageError(f"{type(self).__name__} chose a bad action. {error}") from None

    def decided(self, actions: NDArray[Any], state: NDArray[Any] | None = None) -> ActionInfo:
        """Return what :meth:`act` should for these packed actions."""
        nothing = np.zeros((len(actions), 0), np.float32)
        return ActionInfo(actions, nothing, nothing, state)

    def describe(self) -> dict[str, Any]:
        """Return all that a checkpoint needs, as JSON values."""
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "scripted": "random" if type(self) is RandomPolicy else import_path(type(self)),
            "kwargs": to_json(self._kwargs),
        }

    def blank(self) -> Callable[[], "ScriptedPolicy"]:
        """Return a function, which pickles, that builds it again."""
        return partial(
            self.build, type(self), (self.observation_space, self.action_space), **self._kwargs
        )

    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Return nothing, as it has none."""
        return {}

    def set_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Do nothing."""


class RandomPolicy(ScriptedPolicy):
    """Takes any allowed action, each as likely as the next. A Box without bounds gets -1 to 1.

    Args:
        observation_space: What it ignores.
        action_space: What it may do.
    """

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(observation_space, action_space)
        self._head = HeadConfig().build(action_space, ModelConfig())

    def act(
        self,
        obs: NDArray[Any],
        mask: NDArray[np.bool_] | None = None,
        state: NDArray[np.float32] | None = None,
        ranks: NDArray[np.float32] | None = None,
        *,
        explore: bool,
    ) -> ActionInfo:
        """Draw from PyTorch's generator, whether or not it is asked to explore."""
        head = self._head
        raw = torch.rand(len(obs), head.continuous) * 2 - 1
        if head.branches:
            flags = None if mask is None else torch.from_numpy(mask.copy())
            choices = head.categorical(torch.zeros(len(obs), *head.table_shape), flags).sample()
            raw = torch.cat([raw, choices], 1)
        return self.decided(head.layout.join([leaf.numpy() for leaf in head.to_env(raw)]))
