"""What a step returns, in the types of ``mlagents_envs``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rollick.envs.unity._records import Records
from rollick.envs.unity._specs import ActionTuple, AgentId, BehaviorName, BehaviorSpec, GroupId

_Step = TypeVar("_Step")


class DecisionStep(NamedTuple):
    """One agent's row of :class:`DecisionSteps`, under the same names."""

    obs: list[NDArray[np.float32]]
    reward: float
    agent_id: AgentId
    action_mask: list[NDArray[np.bool_]] | None
    group_id: GroupId
    group_reward: float


class TerminalStep(NamedTuple):
    """One agent's row of :class:`TerminalSteps`, under the same names."""

    obs: list[NDArray[np.float32]]
    reward: float
    interrupted: bool
    agent_id: AgentId
    group_id: GroupId
    group_reward: float


class _ByAgent(Mapping[AgentId, _Step]):
    agent_id: NDArray[np.int32]

    @cached_property
    def agent_id_to_index(self) -> dict[AgentId, int]:
        """The row of each agent."""
        return {agent: row for row, agent in enumerate(np.asarray(self.agent_id).tolist())}

    def __len__(self) -> int:
        return len(self.agent_id)

    def __iter__(self) -> Iterator[AgentId]:
        return iter(self.agent_id_to_index)

    def __contains__(self, agent_id: object) -> bool:
        return agent_id in self.agent_id_to_index

    def _row(self, agent_id: AgentId) -> int:
        if agent_id not in self:
            raise KeyError(f"Agent {agent_id} is not in these {type(self).__name__}.")
        return self.agent_id_to_index[agent_id]


class DecisionSteps(_ByAgent[DecisionStep]):
    """The agents that must act, as arrays with a row each, and as a mapping from agent id.

    Args:
        obs: An array for each sensor. Images are channels first, from 0 to 1.
        reward: What each agent earned since its last decision.
        agent_id: The ids.
        action_mask: For each branch, true where an action is **forbidden**.
        group_id: The groups, 0 for none.
        group_reward: What each agent's group earned since the agent's last decision.
    """

    def __init__(
        self,
        obs: list[NDArray[np.float32]],
        reward: NDArray[np.float32],
        agent_id: NDArray[np.int32],
        action_mask: list[NDArray[np.bool_]] | None,
        group_id: NDArray[np.int32],
        group_reward: NDArray[np.float32],
    ) -> None:
        self.obs, self.reward, self.agent_id = obs, reward, agent_id
        self.action_mask, self.group_id, self.group_reward = action_mask, group_id, group_reward

    def __getitem__(self, agent_id: AgentId) -> DecisionStep:
        row = self._row(agent_id)
        obs = [one[row] for one in self.obs]
        masks = None if self.action_mask is None else [one[row] for one in self.action_mask]
        group = self.group_id[row], self.group_reward[row]
        return DecisionStep(obs, self.reward[row], agent_id, masks, *group)

    @staticmethod
    def empty(spec: BehaviorSpec) -> "DecisionSteps":
        """Return steps without agents."""
        obs, floats, ids = _nothing(spec)
        return DecisionSteps(obs, floats, ids, None, ids, floats)


class TerminalSteps(_ByAgent[TerminalStep]):
    """The agents whose episodes have ended. One may be in the same step's decisions too.

    Args:
        obs: The final observations.
        reward: What each agent earned since its last decision.
        interrupted: True where the episode was cut short.
        agent_id: The ids.
        group_id: The groups, 0 for none.
        group_reward: What each agent's group earned since the agent's last decision.
    """

    def __init__(
        self,
        obs: list[NDArray[np.float32]],
        reward: NDArray[np.float32],
        interrupted: NDArray[np.bool_],
        agent_id: NDArray[np.int32],
        group_id: NDArray[np.int32],
        group_reward: NDArray[np.float32],
    ) -> None:
        self.obs, self.reward, self.interrupted = obs, reward, interrupted
        self.agent_id, self.group_id, self.group_reward = agent_id, group_id, group_reward

    def __getitem__(self, agent_id: AgentId) -> TerminalStep:
        row = self._row(agent_id)
        obs, group = [one[row] for one in self.obs], (self.group_id[row], self.group_reward[row])
        return TerminalStep(obs, self.reward[row], self.interrupted[row], agent_id, *group)

    @staticmethod
    def empty(spec: BehaviorSpec) -> "TerminalSteps":
        """Return steps without agents."""
        obs, floats, ids = _nothing(spec)
        return TerminalSteps(obs, floats, np.zeros(0, bool), ids, ids, floats)


class BehaviorMapping(Mapping[BehaviorName, BehaviorSpec]):
    """A read-only view of the behaviours, which grows as more of them appear.

    Args:
        specs: What it is a view of.
    """

    def __init__(self, specs: Mapping[BehaviorName, BehaviorSpec]) -> None:
        self._specs = specs

    def __getitem__(self, behavior: BehaviorName) -> BehaviorSpec:
        return self._specs[behavior]

    def __iter__(self) -> Iterator[BehaviorName]:
        # A copy, so that a loop over the behaviours may step the environment.
        return iter(tuple(self._specs))

    def __len__(self) -> int:
        return len(self._specs)


class BaseEnv(ABC):
    """The low-level interface: reset, then get steps, set actions and step, over and over."""

    @property
    @abstractmethod
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """The behaviours seen so far, which is none until the first reset."""

    @abstractmethod
    def reset(self) -> None:
        """Restart every agent, without endings."""

    @abstractmethod
    def step(self) -> None:
        """Send the actions, and run until an agent needs a decision or ends its episode."""

    @abstractmethod
    def get_steps(self, behavior_name: BehaviorName) -> tuple[DecisionSteps, TerminalSteps]:
        """Return who must act and who has ended. Either may be nobody."""

    @abstractmethod
    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        """Set the next step's actions, a row for each decision. Those not set are zeros."""

    @abstractmethod
    def set_action_for_agent(
        self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple
    ) -> None:
        """Set one agent's next action, given as a batch of one."""

    @abstractmethod
    def close(self) -> None:
        """End the simulation."""


def split_endings(records: Records) -> tuple[Records | None, Records | None]:
    """Return the decisions and the endings, or ``None`` where there are none."""
    if not (ended := np.count_nonzero(records.done)):
        return records, None
    if ended == len(records):
        return None, records
    return records[np.flatnonzero(~records.done)], records[np.flatnonzero(records.done)]


def as_decisions(rows: Records, spec: BehaviorSpec) -> DecisionSteps:
    """Return records that are not endings as upstream's type."""
    masks = None
    if branches := spec.action_spec.discrete_branches:
        flat = np.zeros((len(rows), sum(branches)), bool) if rows.masks is None else ~rows.masks
        masks = [flat[:, start:end] for start, end in pairwise([0, *accumulate(branches)])]
    return DecisionSteps(
        rows.obs, rows.rewards, rows.agent_ids, masks, rows.group_ids, rows.group_rewards
    )


def as_terminals(rows: Records) -> TerminalSteps:
    """Return endings as upstream's type."""
    return TerminalSteps(
        rows.obs, rows.rewards, rows.max_step, rows.agent_ids, rows.group_ids, rows.group_rewards
    )


def _nothing(spec: BehaviorSpec) -> tuple[list[Any], NDArray[np.float32], NDArray[np.int32]]:
    obs = [np.zeros((0, *one.shape), np.float32) for one in spec.observation_specs]
    return obs, np.zeros(0, np.float32), np.zeros(0, np.int32)
