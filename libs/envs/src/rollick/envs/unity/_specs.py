"""What a behaviour's agents observe and do, in the types of ``mlagents_envs``."""

from collections.abc import Sequence
from enum import Enum, IntFlag
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollick.envs.unity._errors import UnityActionException

AgentId: TypeAlias = int
"""An agent's number in its player, which it keeps from one episode to the next."""

GroupId: TypeAlias = int
"""A group's number in its player, or 0 for none."""

BehaviorName: TypeAlias = str
"""A behaviour's name with its team, as in ``Striker?team=1``."""


class DimensionProperty(IntFlag):
    """How a model may treat one axis of an observation.

    Attributes:
        UNSPECIFIED: The player does not say.
        NONE: The axis has no structure.
        TRANSLATIONAL_EQUIVARIANCE: It suits a convolution.
        VARIABLE_SIZE: It lists entities in no order, padded with rows of zeros.
    """

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(Enum):
    """What an observation is about.

    Attributes:
        DEFAULT: The world.
        GOAL_SIGNAL: The agent's present task.
    """

    DEFAULT = 0
    GOAL_SIGNAL = 1


class ObservationSpec(NamedTuple):
    """One sensor.

    Attributes:
        shape: The shape for one agent. Images are channels first.
        dimension_property: A property for each axis.
        observation_type: Whether it is a goal.
        name: The sensor's name, which old builds leave empty.
    """

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...]
    observation_type: ObservationType
    name: str


class ActionTuple:
    """Actions for several agents, one row each. A half that is not given has no columns.

    Args:
        continuous: Cast to float32.
        discrete: One column for each branch, cast to int32.
    """

    def __init__(
        self, continuous: ArrayLike | None = None, discrete: ArrayLike | None = None
    ) -> None:
        self._continuous: Any = None
        self._discrete: Any = None
        if continuous is not None:
            self.add_continuous(continuous)
        if discrete is not None:
            self.add_discrete(discrete)

    @property
    def continuous(self) -> NDArray[np.float32]:
        """The continuous half."""
        return self._continuous  # type: ignore[no-any-return]

    @property
    def discrete(self) -> NDArray[np.int32]:
        """The discrete half."""
        return self._discrete  # type: ignore[no-any-return]

    @property
    def discrete_dtype(self) -> type[np.int32]:
        """The type of the discrete half."""
        return np.int32

    def add_continuous(self, continuous: ArrayLike) -> None:
        """Set the continuous half."""
        self._continuous = np.asarray(continuous, np.float32)
        if self._discrete is None:
            self._discrete = np.zeros((len(self._continuous), 0), np.int32)

    def add_discrete(self, discrete: ArrayLike) -> None:
        """Set the discrete half."""
        self._discrete = np.asarray(discrete, np.int32)
        if self._continuous is None:
            self._continuous = np.zeros((len(self._discrete), 0), np.float32)


class ActionSpec(NamedTuple):
    """The actions of one agent.

    Attributes:
        continuous_size: How many are continuous.
        discrete_branches: The number of choices in each discrete one.
    """

    continuous_size: int
    discrete_branches: tuple[int, ...]

    def __str__(self) -> str:
        return f"Continuous: {self.continuous_size}, Discrete: {self.discrete_branches}"

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    def is_discrete(self) -> bool:
        """Tell whether there are discrete actions and no others."""
        return bool(self.discrete_branches) and not self.continuous_size

    def is_continuous(self) -> bool:
        """Tell whether there are continuous actions and no others."""
        return bool(self.continuous_size) and not self.discrete_branches

    def empty_action(self, n_agents: int) -> ActionTuple:
        """Return zeros."""
        return ActionTuple(
            np.zeros((n_agents, self.continuous_size), np.float32),
            np.zeros((n_agents, self.discrete_size), np.int32),
        )

    def random_action(self, n_agents: int) -> ActionTuple:
        """Return uniform actions, the continuous ones from -1 to 1, without regard to masks."""
        # NumPy's global generator, because scripts for mlagents_envs seed that one.
        continuous = np.random.uniform(-1, 1, (n_agents, self.continuous_size))  # noqa: NPY002
        discrete = np.empty((n_agents, self.discrete_size), np.int32)
        for branch, size in enumerate(self.discrete_branches):
            discrete[:, branch] = np.random.randint(size, size=n_agents, dtype=np.int32)  # noqa: NPY002
        return ActionTuple(continuous, discrete)

    @staticmethod
    def create_continuous(continuous_size: int) -> "ActionSpec":
        """Return a spec with continuous actions alone."""
        return ActionSpec(continuous_size, ())

    @staticmethod
    def create_discrete(discrete_branches: Sequence[int]) -> "ActionSpec":
        """Return a spec with discrete actions alone."""
        return ActionSpec(0, tuple(discrete_branches))

    @staticmethod
    def create_hybrid(continuous_size: int, discrete_branches: Sequence[int]) -> "ActionSpec":
        """Return a spec with both kinds."""
        return ActionSpec(continuous_size, tuple(discrete_branches))


class BehaviorSpec(NamedTuple):
    """What the agents of one behaviour observe and do.

    Attributes:
        observation_specs: The sensors, in Unity's order.
        action_spec: The actions.
    """

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec


def is_finite(values: NDArray[Any]) -> bool:
    """Tell whether every value is. Counting is quicker than ``all`` on a step's small arrays."""
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def check_actions(behavior: str, spec: ActionSpec, actions: ActionTuple, agents: int) -> None:
    """Raise unless there is a whole, finite action for each agent."""
    for kind, given, size in (
        ("continuous", actions.continuous, spec.continuous_size),
        ("discrete", actions.discrete, spec.discrete_size),
    ):
        if (shape := getattr(given, "shape", None)) != (agents, size):
            raise UnityActionException(
                f"{behavior} needs {kind} actions of shape {(agents, size)}, which is "
                f"(agents, actions), but was given {shape}."
            )
    # Unity would pass a NaN on to its physics, and report it only as a later observation.
    if spec.continuous_size and not is_finite(actions.continuous):
        raise UnityActionException(f"{behavior} was given an action that is NaN or infinite.")
