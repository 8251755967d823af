"""One side against another, from every seat."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollick.envs import BatchEnv, Behavior, UsageError, did_you_mean
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._evaluate import Rounds
from rollick.rl.evaluation._worker import RolloutWorker
from rollick.rl.policy import Agent, Player, PolicyMap, RandomPolicy
from rollick.rl.policy._inputs import check_fits
from rollick.rl.policy._mapping import policy_for

Outcome: TypeAlias = Literal["return", "final_reward"]
"""What an agent's score is, for telling who won."""


@dataclass(frozen=True)
class Tally:
    """How some games went for one side.

    Attributes:
        wins: Games won.
        draws: Games drawn.
        losses: Games lost.
        episodes: The episodes of its agents in them.
    """

    wins: int
    draws: int
    losses: int
    episodes: Episodes


def agents_of(behaviors: Mapping[str, Behavior]) -> list[Agent]:
    """Return an agent for each name in an env, or for a behaviour whose agents have none."""
    return [
        Agent(name, behavior)
        for behavior, spaces in behaviors.items()
        for name in spaces.agent_names or (behavior,)
    ]


def teams_of(
    behaviors: Mapping[str, Behavior], given: Sequence[Sequence[str]] | None = None
) -> dict[str, list[Agent]]:
    """Return an env's teams, each under its members' names.

    Args:
        behaviors: The env's.
        given: For each team, names of agents or behaviours. By default each behaviour is a team
            or, if there is only one, each of its agents is.

    Raises:
        rollick.envs.UsageError: If there are not two teams, or a name is unknown or in two.
    """
    agents = agents_of(behaviors)
    names = list(dict.fromkeys([*(agent.name for agent in agents), *behaviors]))
    if given is None and len(sides := unity_teams(behaviors)) > 1:
        given = sides
    elif given is None:
        given = [[name] for name in (behaviors if len(behaviors) > 1 else names[: len(agents)])]
    for name in (name for team in given for name in team if name not in names):
        raise UsageError(f"There is no agent or behaviour '{name}'.{did_you_mean(name, names)}")
    teams = {
        "+".join(team): [one for one in agents if one.name in team or one.behavior in team]
        for team in given
    }
    members = [agent for team in teams.values() for agent in team]
    if len(teams) < 2 or len(set(members)) < len(members):
        raise UsageError(
            f"A game needs two or more teams that share no agent, but its teams are {list(teams)}."
        )
    return teams


def unity_teams(behaviors: Iterable[str]) -> list[list[str]]:
    """Return behaviours grouped by the team in their names, if they have one."""
    teams: dict[str, list[str]] = {}
    for name in behaviors:
        teams.setdefault(name.partition("?team=")[2], []).append(name)
    return list(teams.values())


def scores_of(episodes: Episodes, outcome: Outcome) -> NDArray[np.float64]:
    """Return the number that tells how each episode went. One that was cut short has none."""
    return episodes.returns if outcome == "return" else episodes.final_rewards


def play_match(
    ours: Player | Mapping[str, Player],
    theirs: Player | Mapping[str, Player] | None,
    env: BatchEnv,
    games: int = 100,
    *,
    teams: Sequence[Sequence[str]] | None = None,
    outcome: Outcome = "return",
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int = 10_000,
) -> dict[str, Tally]:
    """Play each team in turn against all the others, and return how it went in each seat.

    The side whose agents have the higher mean score wins a game. Where agents have no names, games
    cannot be told apart, and each of our episodes is a win if its score is above zero.

    Args:
        ours: Our policies, as for a :class:`RolloutWorker`. Trainable ones take every seat that
            they fit, whatever the mapping says. A team that none fits is left out.
        theirs: The opponent's, likewise. ``None`` is a random player.
        env: The env.
        games: How many to play in all. They are shared evenly among the seats, rounding up.
        teams: For each team, names of agents or behaviours. By default each behaviour is a team
            or, if there is only one, each of its agents is.
        outcome: What an agent's score is.
        seed: The seed for the env.
        explore: Whether actions are as in training, or are the most likely ones.
        max_steps: As for :func:`evaluate`.
    """
    sides, tallies = teams_of(env.behaviors, teams), {}
    home, away = (
        PolicyMap.of(ours),
        _random_players(env) if theirs is None else PolicyMap.of(theirs),
    )
    seats = {
        name: team for name, team in sides.items() if any(_learner(home, env, a) for a in team)
    }
    for seat, team in (seats or sides).items():
        players, table = {}, {}
        for agent in agents_of(env.behaviors):
            label, side = ("our", home) if agent in team else ("the opponent's", away)
            policy_id = _learner(side, env, agent) or side.policy_for(agent)
            table[agent.name] = f"{label} {policy_id}"
            players[table[agent.name]] = side[policy_id]
        policies = PolicyMap(players, table, capacity=len(players))
        own = policies.trainable = {table[agent.name] for agent in team}
        rounds = Rounds(RolloutWorker(env, policies, explore=explore), max_steps=max_steps)
        played, signs = [], []
        for episodes, worlds in rounds.play(-(-games // len(seats or sides)), seed):
            mine, others = (
                Episodes.interleave(
                    [one for name, one in episodes.items() if (name in own) == is_own]
                )
                for is_own in (True, False)
            )
            means = [_mean_scores(one, rounds, worlds, outcome) for one in (mine, others)]
            signs += np.sign(means[0] - means[1]).tolist()
            played.append(mine)
        wins, draws, losses = map(signs.count, (1, 0, -1))
        tallies[seat] = Tally(wins, draws, losses, Episodes.concat(played))
    return tallies


def _learner(policies: PolicyMap, env: BatchEnv, agent: Agent) -> str | None:
    """Return the trainable policy for an agent: the one that it is mapped to, or any that fits."""
    trainable = [one for one in policies if policies.trainable is None or one in policies.trainable]
    mapped = policy_for(agent, policies.mapping, policies)
    for policy_id in sorted(trainable, key=lambda one: one != mapped):
        with suppress(UsageError):
            check_fits(policies[policy_id], env.behaviors[agent.behavior])
            return policy_id
    return None


def _random_players(env: BatchEnv) -> PolicyMap:
    spaces = env.behaviors.items()
    return PolicyMap(
        {k: RandomPolicy(one.observation_space, one.action_space) for k, one in spaces}
    )


def _mean_scores(
    episodes: Episodes, rounds: Rounds, worlds: NDArray[np.int64], outcome: Outcome
) -> NDArray[np.float64]:
    """Return the mean score in each world, or 0 where there is none."""
    places = np.searchsorted(worlds, rounds.worlds_of(episodes.agents))
    sums = np.bincount(places, np.nan_to_num(scores_of(episodes, outcome)), len(worlds))
    return sums / np.maximum(np.bincount(places, minlength=len(worlds)), 1)
