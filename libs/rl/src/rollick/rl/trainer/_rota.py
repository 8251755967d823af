"""Self-play in which the teams take turns to learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.envs import UsageError
from rollick.rl.evaluation import Rollout, agents_of
from rollick.rl.evaluation._match import scores_of, unity_teams
from rollick.rl.policy import Agent
from rollick.rl.policy._mapping import policy_for
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._league import League
from rollick.rl.trainer._members import config_of
from rollick.rl.trainer._roster import Roster

_LATEST = "@latest"


def league_of(roster: Roster, saved: Any) -> League | None:
    """Return the self-play that a run's config asks for, if any, where it was saved."""
    run = roster.config
    own = [config_of(run, *one) for one in (run.policies | run.behaviors).items()]
    asked = [one.self_play for one in (run, *own) if one.self_play is not None]
    if not asked:
        return None
    if all(one.team_change for one in asked):
        return Rota(asked[0], roster, saved)
    if any(one != run.self_play for one in asked):
        raise UsageError("Policies can differ over self_play only if all of them set team_change.")
    return League(asked[0], roster, saved)


class Rota(League):
    """One team learns, while frozen copies play the others. Each learner keeps its own clocks.

    A policy without ``self_play`` always learns, whichever team it is on.
    """

    def arrange(self, steps: int, rng: np.random.Generator) -> None:
        """Change the team, take snapshots and draw opponents as due, and set the mapping."""
        roster, standings = self._roster, self.standings
        teams, playing = self._seat()
        self._prune()
        learners = [
            one
            for one in playing
            if one in roster.trainable and roster.members[one].config.self_play
        ]
        usual: Any = roster.mapping
        players = {one.name: policy_for(one, usual, playing) for one in agents_of(roster.behaviors)}
        # A team with nobody left to train would keep its turn for ever.
        busy = [one for one in learners if not roster.members[one].has_stopped] or learners
        sides = sorted({teams[name] for name in teams if players[name] in busy}) or [0]
        due = [self._is_due(one, "team", self._config_of(one).team_change) for one in learners]
        standings.turn += any(due)
        for learner in learners:
            config = self._config_of(learner)
            standings.ratings.setdefault(learner, config.initial_elo)
            is_saving = self._is_due(learner, "snapshot", config.snapshot_every)
            if is_saving or learner not in standings.sources.values():
                self._snapshot(learner, roster.members[learner].steps)
            is_swapping = self._is_due(learner, "swap", config.swap_every) or any(due)
            if is_swapping or standings.opponents.get(learner) not in roster.members:
                is_latest = rng.random() < config.latest_share
                drawn = self._latest(learner) if is_latest else self._draw(learner, rng)
                standings.opponents[learner] = drawn
        side = sides[standings.turn % len(sides)]
        roster.policies.mapping = usual | {
            name: standings.opponents[policy_id]
            for name, policy_id in players.items()
            if policy_id in learners and teams.get(name, side) != side
        }

    def count(self, decisions: Mapping[str, int]) -> None:
        """Advance each learner's clocks, by its own steps and by those of its copies."""
        for player, steps in decisions.items():
            learner = self.standings.sources.get(player, player.removesuffix(_LATEST))
            if (clocks := self.standings.clocks.get(learner)) is not None:
                for event in ("team", "snapshot") if player == learner else ("swap",):
                    clocks[event] += steps

    def score(self, rollout: Rollout) -> Metrics:
        """Move the ratings by the sign of each opponent's score, and return the learners'."""
        latest = {learner + _LATEST: learner for learner in self.standings.opponents}
        for name, source in (latest | self.standings.sources).items():
            if name in rollout.episodes:
                for lead in scores_of(rollout.episodes[name], self._config_of(source).outcome):
                    self._rate(latest.get(name, name), source, float(lead))
        return super().score(rollout)

    def _is_due(self, learner: str, event: str, every: int | None) -> bool:
        clocks = self.standings.clocks.setdefault(learner, {})
        count, clocks[event] = divmod(clocks.get(event, 0), every or 1)
        return count > 0

    def _latest(self, learner: str) -> str:
        """Return an up-to-date copy of a learner, whose steps nobody learns from."""
        roster, name = self._roster, learner + _LATEST
        member, policy = roster.members[learner], roster.policies[learner]
        if name in roster.members:
            roster.policies[name].set_weights(policy.get_weights())
        else:
            roster.add(name, policy, member.settings | {"behavior": member.behavior})
        return name

    def _teams(self) -> list[list[Agent]]:
        behaviors = self._roster.behaviors
        is_unity = all("?team=" in name for name in behaviors)
        if self._config.teams is None and is_unity and len(unity_teams(behaviors)) == 1:
            return [agents_of(behaviors)]  # Its rivals may yet appear.
        return super()._teams()
