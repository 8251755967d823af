"""One player's records, as the decisions and endings of the env interface."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rollick.envs._interface import Decisions, Endings, Steps
from rollick.envs.unity._records import Records
from rollick.envs.unity._roster import GroupRoster, Roster, SmallIds
from rollick.envs.unity._spaces import Translator
from rollick.envs.unity._steps import split_endings

_Rows = TypeVar("_Rows", Decisions, Endings)
# What stands in for the part of a player that lacks a field which another player has.
_FILLERS = {"masks": True, "groups": -1, "group_rewards": 0}


class Seat:
    """The agents of one player, and of those that replace it.

    Args:
        translators: Every behaviour, shared by all the seats as the ids are.
        agent_ids: The ids of each behaviour.
        group_ids: The ids of groups.
    """

    def __init__(
        self,
        translators: Mapping[str, Translator],
        agent_ids: defaultdict[str, SmallIds],
        group_ids: SmallIds,
    ) -> None:
        self._translators, self._agent_ids = translators, agent_ids
        self._rosters: dict[str, Roster] = {}
        self._groups, self._has_groups = GroupRoster(group_ids), False
        # The batch that holds each agent's latest decision, in case the player dies.
        self._latest: dict[str, dict[int, Decisions]] = {}

    def translate(self, message: Mapping[str, Records]) -> dict[str, Steps]:
        """Return one message's steps, without the endings of agents that never decided."""
        if self._has_groups:
            # Not at once: a group's id must not go to another in the step that ends it.
            self._groups.keep_only(
                {g for one in self._rosters.values() for g in one.groups.values()}
            )
        steps = {name: self._translate(name, records) for name, records in message.items()}
        return {name: one for name, one in steps.items() if one.decisions or one.endings}

    def interrupt(self) -> dict[str, Steps]:
        """Cut every episode short where it was last seen, and forget its agent."""
        steps = {}
        for name, roster in self._rosters.items():
            endings = []
            for agent in roster.live.values():
                batch = self._latest[name][agent]
                rows, nothing = batch.agents == agent, np.zeros(1, np.float32)
                endings.append(
                    Endings(np.array([agent]), batch.obs[rows], nothing, np.ones(1, bool))
                )
                if batch.groups is not None:
                    endings[-1].groups, endings[-1].group_rewards = batch.groups[rows], nothing
            if endings:
                steps[name] = Steps(endings=join(endings))
        self.clear()
        return steps

    def clear(self) -> None:
        """Forget every agent."""
        for roster in self._rosters.values():
            roster.clear()

    def _translate(self, name: str, records: Records) -> Steps:
        if name not in self._rosters:
            self._rosters[name], self._latest[name] = Roster(self._agent_ids[name]), {}
        roster, pack = self._rosters[name], self._translators[name].pack
        self._has_groups = self._has_groups or bool(np.count_nonzero(records.group_ids))
        deciding, ended = split_endings(records)
        unity_ids = deciding.agent_ids.tolist() if deciding else []
        ended_ids, agents = roster.update(ended.agent_ids.tolist() if ended else [], unity_ids)
        steps = Steps()
        if ended and max(ended_ids) >= 0:
            known = np.array(ended_ids)
            if min(ended_ids) < 0:
                ended, known = ended[known >= 0], known[known >= 0]
            steps.endings = Endings(known, pack(ended.obs), ended.rewards, ended.max_step)
            self._add_groups(steps.endings, ended)
        if deciding:
            batch = Decisions(
                np.array(agents), pack(deciding.obs), deciding.rewards, deciding.masks
            )
            self._latest[name].update(dict.fromkeys(agents, batch))
            if self._has_groups:
                roster.groups.update(zip(unity_ids, deciding.group_ids.tolist(), strict=True))
            self._add_groups(batch, deciding)
            steps.decisions = batch
        return steps

    def _add_groups(self, rows: Decisions | Endings, records: Records) -> None:
        if self._has_groups:
            rows.groups = self._groups.translate(records.group_ids)
            rows.group_rewards = records.group_rewards


def merge(parts: Sequence[Mapping[str, Steps]]) -> Mapping[str, Steps]:
    """Return several players' steps as one, with their rows in order."""
    if len(parts) == 1:
        return parts[0]
    merged = {}
    for name in sorted({name for part in parts for name in part}):
        steps = [part[name] for part in parts if name in part]
        decisions = [one.decisions for one in steps if one.decisions]
        endings = [one.endings for one in steps if one.endings]
        merged[name] = Steps(
            join(decisions) if decisions else None, join(endings) if endings else None
        )
    return merged


def join(parts: Sequence[_Rows]) -> _Rows:
    """Return the rows of all the parts."""
    if len(parts) == 1:
        return parts[0]
    fields: dict[str, Any] = {}
    for name in parts[0].__slots__:
        arrays = [getattr(one, name) for one in parts]
        some: Any = next((one for one in arrays if isinstance(one, np.ndarray)), None)
        if some is None:
            continue
        for index, part in enumerate(parts):
            if arrays[index] is None:
                arrays[index] = np.full(
                    (len(part.agents), *some.shape[1:]), _FILLERS[name], some.dtype
                )
        fields[name] = np.concatenate(arrays, dtype=some.dtype)
    return type(parts[0])(**fields)
