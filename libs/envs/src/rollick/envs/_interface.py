"""The one interface through which Rollick sees every environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from rollick.envs._errors import UsageError
from rollick.envs._parameters import Parameter
from rollick.envs.spaces import Layout
from rollick.envs.spaces._masks import MaskForm

# The name of the only behaviour in a single-agent env.
SOLE_BEHAVIOR = "default"


@dataclass(frozen=True)
class Behavior:
    """The spaces that a set of agents share.

    Attributes:
        observation_space: What one agent observes, without its action mask.
        action_space: What one agent may do.
        agent_names: The names of the agents in one copy of the world, if they are fixed. The agent
            with id ``i`` is then ``agent_names[i % n]``, in copy ``i // n``.
        state_space: The space of the world's global state, if the env can give one.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    agent_names: tuple[str, ...] = ()
    state_space: Space[Any] | None = None

    @cached_property
    def observation_layout(self) -> Layout:
        """How observations lie in an array."""
        return Layout(self.observation_space)

    @cached_property
    def action_layout(self) -> Layout:
        """How actions lie in an array."""
        return Layout(self.action_space)

    @cached_property
    def state_layout(self) -> Layout | None:
        """How the world's states lie in an array, if it has them."""
        return None if self.state_space is None else Layout(self.state_space)

    @cached_property
    def _mask_form(self) -> MaskForm:
        return MaskForm(self.action_space)


@dataclass(slots=True)
class Decisions:
    """The agents that must act now, one row each.

    Attributes:
        agents: Ids, unique among the behaviour's live agents. They index arrays, so keep them
            small and not negative. An id is free for reuse once its agent has ended.
        obs: Observations, packed by a :class:`~rollick.envs.spaces.Layout`.
        rewards: What each agent earned since it last acted. Ignored at its first decision.
        masks: True where a discrete action is allowed, with the branches of the action space side
            by side. ``None`` allows all.
        groups: The id of each agent's cooperating group, or -1. ``None`` if there are no groups.
        group_rewards: What each agent's group earned since the agent last acted.
        world_states: The global state of each agent's world, if the env was asked for it.
    """

    agents: NDArray[np.int64]
    obs: NDArray[Any]
    rewards: NDArray[np.floating]
    masks: NDArray[np.bool_] | None = None
    groups: NDArray[np.int64] | None = None
    group_rewards: NDArray[np.floating] | None = None
    world_states: NDArray[Any] | None = None


@dataclass(slots=True)
class Endings:
    """The agents whose episodes have just ended, one row each.

    Attributes:
        agents: The ids under which they acted.
        obs: Final observations.
        rewards: What each agent earned since it last acted.
        truncated: True where the episode was cut short, false where it terminated.
        stats: Numbers that the env reports about these episodes, NaN where one has none.
        groups: As in :class:`Decisions`.
        group_rewards: As in :class:`Decisions`.
        world_states: As in :class:`Decisions`.
        masks: What the final observations would allow. A branch that the env left unknown, or in
            which it allowed nothing, allows all.
    """

    agents: NDArray[np.int64]
    obs: NDArray[Any]
    rewards: NDArray[np.floating]
    truncated: NDArray[np.bool_]
    stats: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    groups: NDArray[np.int64] | None = None
    group_rewards: NDArray[np.floating] | None = None
    world_states: NDArray[Any] | None = None
    masks: NDArray[np.bool_] | None = None


@dataclass(slots=True)
class Steps:
    """What one step of an env did to the agents of one behaviour.

    Endings come first in time: an id in both parts has ended one episode and begun the next.

    Attributes:
        decisions: Who must act, or ``None`` if nobody must.
        endings: Who has ended, or ``None`` if nobody has.
    """

    decisions: Decisions | None = None
    endings: Endings | None = None


class BatchEnv(ABC):
    """Any number of agents, in any number of worlds, stepped together.

    Call :meth:`reset` once, then :meth:`step` for as long as you like: finished episodes restart
    by themselves. The arrays that either returns are valid until the next call. As a context
    manager, the env closes itself.

    Attributes:
        name: What error messages call this env.
        behaviors: The spaces of each behaviour, by name.
        num_envs: How many copies of the world there are.
        reward_threshold: The return at which the task counts as solved, if it states one.
        max_episode_steps: The env's own time limit, if it states one.
        render_fps: Frames a second at which :meth:`render` plays in real time.
        reward_clip: The size to which learners usually clip this env's rewards, if they do.
        gives_world_states: Set this to have behaviours with a ``state_space`` report their states.
    """

    name: str = "env"
    behaviors: Mapping[str, Behavior]
    num_envs: int = 1
    reward_threshold: float | None = None
    max_episode_steps: int | None = None
    render_fps: float = 30
    reward_clip: float | None = None
    gives_world_states: bool = False

    @abstractmethod
    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Drop all episodes, without endings, and start new ones."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Advance, given one action for each row of each behaviour's latest decisions."""

    def render(self) -> NDArray[np.uint8]:
        """Return an RGB picture of the first world."""
        raise UsageError(f"{self.name} cannot draw itself.")

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set some parameters for the episodes that start from now on.

        Raises:
            UsageError: If the env cannot take one of them.
        """
        raise UsageError(
            f"{self.name} takes no parameters. Give its class a set_parameters method."
        )

    @property
    def metric_kinds(self) -> Mapping[str, Literal["sum", "latest"]]:
        """How to join each of :meth:`take_metrics`' numbers over time, if not by their mean."""
        return {}

    def take_metrics(self) -> Mapping[str, float]:
        """Return the numbers that the env has reported about itself since the last call."""
        return {}

    def close(self) -> None:  # noqa: B027 (optional to override)
        """Release whatever the env holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # An env that has failed may fail to close too, which must not hide the first error.
        with suppress(Exception) if kind else nullcontext():
            self.close()
