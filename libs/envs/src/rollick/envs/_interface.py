"""The one interface through which Rollick sees every environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from rollick.envs._errors import UsageError

# The name of the only behaviour in a single-agent env.
SOLE_BEHAVIOR = "default"


@dataclass(frozen=True)
class Behavior:
    """The spaces that a set of agents share.

    Attributes:
        observation_space: What one agent observes.
        action_space: What one agent may do.
    """

    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(slots=True)
class Decisions:
    """The agents that must act now, one row each.

    Attributes:
        agents: Ids, unique among the behaviour's live agents. They index arrays, so keep them
            small and not negative. An id is free for reuse once its agent has ended.
        obs: Observations.
        rewards: What each agent earned since it last acted. Ignored at its first decision.
        masks: True where a discrete action is allowed. ``None`` allows all.
        groups: The id of each agent's cooperating group. ``None`` if there are no groups.
    """

    agents: NDArray[np.int64]
    obs: NDArray[Any]
    rewards: NDArray[np.floating]
    masks: NDArray[np.bool_] | None = None
    groups: NDArray[np.int64] | None = None


@dataclass(slots=True)
class Endings:
    """The agents whose episodes have just ended, one row each.

    Attributes:
        agents: The ids under which they acted.
        obs: Final observations.
        rewards: What each agent earned since it last acted.
        truncated: True where the episode was cut short, false where it terminated.
        stats: Numbers that the env reports about these episodes, NaN where one has none.
        groups: The id of each agent's cooperating group. ``None`` if there are no groups.
    """

    agents: NDArray[np.int64]
    obs: NDArray[Any]
    rewards: NDArray[np.floating]
    truncated: NDArray[np.bool_]
    stats: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    groups: NDArray[np.int64] | None = None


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
    """

    name: str = "env"
    behaviors: Mapping[str, Behavior]
    num_envs: int = 1
    reward_threshold: float | None = None
    max_episode_steps: int | None = None
    render_fps: float = 30

    @abstractmethod
    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Drop all episodes, without endings, and start new ones."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Advance, given one action for each row of each behaviour's latest decisions."""

    def render(self) -> NDArray[np.uint8]:
        """Return an RGB picture of the first world."""
        raise UsageError(f"{self.name} cannot draw itself.")

    def close(self) -> None:  # noqa: B027 (optional to override)
        """Release whatever the env holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # An env that has failed may fail to close too, which must not hide the first error.
        with suppress(Exception) if kind else nullcontext():
            self.close()
