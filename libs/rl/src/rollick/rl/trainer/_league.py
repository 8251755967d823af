"""Self-play: snapshots of the learners, who meets whom, and Elo ratings."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from rollick.envs import UsageError
from rollick.rl.algorithms import SelfPlayConfig
from rollick.rl.evaluation import Rollout, agents_of
from rollick.rl.evaluation._match import teams_of
from rollick.rl.policy import Agent
from rollick.rl.policy._mapping import policy_for
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._roster import Roster

# A snapshot's win rate is a running mean over about this many results.
_RESULTS_REMEMBERED = 50
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class _Matchmaker:
    """A mapping under which, in some games, one team meets snapshots of the others."""

    usual: Mapping[str, str]
    teams: Mapping[str, int]
    team_count: int
    opponents: Mapping[str, str]
    latest_share: float
    policy_ids: tuple[str, ...]
    keeps_score = True

    def __call__(self, agent: Agent) -> str:
        policy_id = policy_for(agent, self.usual, self.policy_ids)
        learning_team = agent.game % self.team_count
        is_latest = agent.game < self.latest_share * 2**30
        if is_latest or self.teams.get(agent.name, learning_team) == learning_team:
            return policy_id
        return self.opponents.get(policy_id, policy_id)


@dataclass
class Standings:
    """All that a league must carry over a resume.

    Attributes:
        ratings: The Elo of each learner and snapshot.
        sources: The learner that each snapshot is of, oldest first.
        win_rates: How each snapshot has lately done against the learners, a draw counting half.
        opponents: For each learner, the snapshot that now stands in for it in new games.
        saved_at: The step count at the last snapshot.
        swapped_at: That at the last draw of opponents.
        turn: Where teams take turns, how many turns are over.
        clocks: There, each learner's steps since it was last due for each kind of event.
    """

    ratings: dict[str, float] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    win_rates: dict[str, float] = field(default_factory=dict)
    opponents: dict[str, str] = field(default_factory=dict)
    saved_at: int = 0
    swapped_at: int = 0
    turn: int = 0
    clocks: dict[str, dict[str, int]] = field(default_factory=dict)


class League:
    """Adds and removes snapshots as any user could, and wraps the user's mapping.

    New games meet one snapshot of each learner at a time, so a step runs few policies however many
    there are.
    """

    def __init__(self, config: SelfPlayConfig, roster: Roster, saved: Any = None) -> None:
        self._config, self._roster = config, roster
        self.standings = Standings(**saved or {})
        self._rivals: dict[str, list[str]] = {}
        self._seat()

    def describe(self) -> dict[str, Any]:
        """Return the standings as JSON values."""
        return asdict(self.standings)

    def arrange(self, steps: int, rng: np.random.Generator) -> None:
        """Take the snapshots that are due, draw opponents, and set the next rollout's mapping."""
        config, roster, standings = self._config, self._roster, self.standings
        teams, playing = self._seat()
        self._prune()
        is_saving = steps // config.snapshot_every > standings.saved_at // config.snapshot_every
        is_swapping = steps // config.swap_every > standings.swapped_at // config.swap_every
        standings.saved_at = standings.swapped_at = steps
        opponents = {}
        for learner in [one for one in playing if one in roster.trainable]:
            standings.ratings.setdefault(learner, config.initial_elo)
            if is_saving or learner not in standings.sources.values():
                self._snapshot(learner, steps)
            current = standings.opponents.get(learner)
            is_kept = current in standings.sources and not is_swapping
            opponents[learner] = str(current) if is_kept else self._draw(learner, rng)
        standings.opponents = opponents
        usual: Any = roster.mapping
        count, ids = max(teams.values()) + 1, (*playing, *opponents.values())
        roster.policies.mapping = _Matchmaker(
            usual, teams, count, opponents, config.latest_share, ids
        )

    def count(self, decisions: Mapping[str, int]) -> None:
        """Take note of each policy's steps in a rollout. This league goes by the run's alone."""

    def score(self, rollout: Rollout) -> Metrics:
        """Move the ratings by the snapshots' results, and return the learners'."""
        ratings, sources = self.standings.ratings, self.standings.sources
        column = ("return", "final_reward").index(self._config.outcome)
        for game in rollout.games:
            rivals = [scores[column] for name, scores in game.items() if name not in sources]
            for snapshot in [name for name in game if name in sources]:
                lead = game[snapshot][column] - (fmean(rivals) if rivals else 0)
                self._rate(snapshot, sources[snapshot], lead)
        metrics: Metrics = {}
        for learner in self.standings.opponents:
            metrics |= self._roster.named(learner, {"elo": ratings[learner]})
        return metrics

    def _rate(self, player: str, source: str, lead: float) -> None:
        """Move ratings by one result of ``player``, which is ``source`` or a snapshot of it."""
        if math.isnan(lead):
            return
        ratings, win_rates = self.standings.ratings, self.standings.win_rates
        result = 0.5 + ((lead > 0) - (lead < 0)) / 2
        if player in win_rates:
            win_rates[player] += (result - win_rates[player]) / _RESULTS_REMEMBERED
        for rival in [one for one in self._rivals[source] if one in ratings]:
            expected = 1 / (1 + 10 ** ((ratings[rival] - ratings[player]) / 400))
            change = self._config_of(source).elo_step * (result - expected)
            ratings[player] += change
            ratings[rival] -= change

    def _prune(self) -> None:
        """Forget what the user has removed, and retire the snapshots of a removed learner."""
        members, standings = self._roster.members, self.standings
        for snapshot, source in list(standings.sources.items()):
            if snapshot not in members or source not in members:
                self._retire(snapshot)
        standings.ratings = {k: one for k, one in standings.ratings.items() if k in members}
        standings.opponents = {k: one for k, one in standings.opponents.items() if k in members}

    def _config_of(self, learner: str) -> SelfPlayConfig:
        return self._roster.members[learner].config.self_play or self._config

    def _teams(self) -> list[list[Agent]]:
        return list(teams_of(self._roster.behaviors, self._config.teams).values())

    def _seat(self) -> tuple[dict[str, int], list[str]]:
        """Return each agent's team and the policies that play, and note who is whose rival."""
        roster = self._roster
        if callable(roster.mapping):
            raise UsageError("Self-play chooses the opponents, so the mapping must be a table.")
        teams = self._teams()
        players = {
            agent: policy_for(agent, roster.mapping, roster.members)
            for agent in agents_of(roster.behaviors)
        }
        self._rivals = {one: [] for one in roster.members}
        for team in teams:
            others = {players[agent] for other in teams if other is not team for agent in other}
            for policy_id in {players[agent] for agent in team}:
                self._rivals[policy_id] = sorted({*self._rivals[policy_id], *others})
        groups = [{(one.behavior, players[one]) for one in team} for team in teams]
        for behavior, policy_id in (one for a, b in combinations(groups, 2) for one in a & b):
            if policy_id in roster.trainable and roster.algorithm(policy_id).trains_teams:
                raise UsageError(
                    f"'{policy_id}' is trained as a team, but its agents of the behaviour "
                    f"'{behavior}' are on rival teams, and would count as one. Use ppo, or map "
                    "each team to a policy of its own."
                )
        numbers = {agent.name: n for n, team in enumerate(teams) for agent in team}
        return numbers, list(dict.fromkeys(players.values()))

    def _snapshot(self, learner: str, steps: int) -> None:
        roster, standings = self._roster, self.standings
        name, member = f"{learner}@{steps}", roster.members[learner]
        while name in roster.members:
            name += "'"
        roster.add(name, roster.policies[learner], member.settings | {"behavior": member.behavior})
        standings.sources[name], standings.win_rates[name] = learner, 0.5
        standings.ratings[name] = standings.ratings[learner]
        for old in self._snapshots_of(learner)[: -self._config_of(learner).window]:
            self._retire(old)

    def _draw(self, learner: str, rng: np.random.Generator) -> str:
        snapshots = self._snapshots_of(learner)
        weights = np.ones(len(snapshots))
        if self._config_of(learner).opponents == "win_rate":
            weights = (
                np.square([self.standings.win_rates[one] for one in snapshots]) + _LEAST_WEIGHT
            )
        return snapshots[rng.choice(len(snapshots), p=weights / weights.sum())]

    def _snapshots_of(self, learner: str) -> list[str]:
        return [name for name, source in self.standings.sources.items() if source == learner]

    def _retire(self, snapshot: str) -> None:
        for table in (self.standings.sources, self.standings.win_rates, self.standings.ratings):
            del table[snapshot]
        roster = self._roster
        usual: Any = roster.mapping
        # The user may have given it a part of its own.
        if snapshot in roster.members and snapshot not in (*roster.trainable, *usual.values()):
            roster.remove(snapshot)
