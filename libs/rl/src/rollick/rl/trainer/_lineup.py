"""The part of a trainer's interface that shows and changes its policies."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

from rollick.envs import UsageError
from rollick.rl.algorithms import Algorithm
from rollick.rl.policy import AgentMapping, Player, Policy
from rollick.rl.policy._mapping import read_mapping
from rollick.rl.trainer._league import League
from rollick.rl.trainer._roster import Roster


class Lineup:
    """A run's policies, as its user sees them."""

    _roster: Roster
    _league: League | None

    @property
    def policy(self) -> Policy:
        """The policy being trained or, if several are, the first."""
        return self.algorithm.policy

    @property
    def algorithm(self) -> Algorithm:
        """What trains :attr:`policy`."""
        return self._roster.algorithm(self._roster.main_id)

    @property
    def policies(self) -> Mapping[str, Player]:
        """Every policy, by id."""
        return MappingProxyType(self._roster.policies)

    @property
    def trainable(self) -> tuple[str, ...]:
        """The ids of the policies that learn."""
        return tuple(self._roster.trainable)

    @property
    def policy_steps(self) -> Mapping[str, int]:
        """How many transitions each learner has made."""
        return {one: self._roster.members[one].steps for one in self._roster.trainable}

    @property
    def ratings(self) -> Mapping[str, float]:
        """In self-play, the Elo of each learner and snapshot."""
        return dict(self._league.standings.ratings) if self._league else {}

    def add_policy(
        self,
        policy_id: str,
        policy: Player | None = None,
        *,
        mapping: AgentMapping | str | None = None,
        trainable: Collection[str] | None = None,
        **settings: Any,
    ) -> Player:
        """Add a policy, between calls of :meth:`Trainer.train` or from a callback, and return it.

        Workers and evaluation have it before it acts. Running episodes keep their policies.

        Args:
            policy_id: Its id.
            policy: One to copy, or a scripted one. By default it is built from the settings.
            mapping: A new mapping from agents to policies. By default, the current one stays.
            trainable: The ids that learn from now on. By default those that do, and this one if it
                is built anew.
            **settings: What the ``policies`` key takes: config keys of its own, ``behavior``,
                ``frozen`` or ``scripted``.

        Raises:
            rollick.envs.UsageError: If the id is taken, or the mapping or ``trainable`` names no
                policy. Nothing is changed.
        """
        self._check_suits_the_league(mapping)
        self._roster.add(policy_id, policy, {"init_from": None} | settings, mapping, trainable)
        return self._roster.policies[policy_id]

    def remove_policy(
        self,
        policy_id: str,
        *,
        mapping: AgentMapping | str | None = None,
        trainable: Collection[str] | None = None,
    ) -> None:
        """Remove a policy. It finishes its running episodes, which nobody learns from.

        The other arguments are those of :meth:`add_policy`.

        Raises:
            rollick.envs.UsageError: If there is no such policy, or the mapping still needs it.
                Nothing is changed.
        """
        self._check_suits_the_league(mapping)
        self._roster.remove(policy_id, mapping, trainable)

    def remap(
        self, mapping: AgentMapping | str | None = None, *, trainable: Collection[str] | None = None
    ) -> None:
        """Change who plays whom in new episodes, or who learns, as :meth:`add_policy` can."""
        self._check_suits_the_league(mapping)
        roster = self._roster
        roster.arrange(
            roster.mapping if mapping is None else read_mapping(mapping),
            roster.trainable if trainable is None else trainable,
        )

    def _check_suits_the_league(self, mapping: Any) -> None:
        if self._league and mapping is not None and not isinstance(mapping, Mapping):
            raise UsageError("Self-play chooses the opponents, so the mapping must be a table.")
