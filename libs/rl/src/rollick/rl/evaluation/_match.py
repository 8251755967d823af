"""One side against another, from every seat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rollick.envs import BatchEnv, Behavior, UsageError, did_you_mean
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._evaluate import Rounds
from rollick.rl.evaluation._worker import RolloutWorker
from rollick.rl.policy import Agent, Player, PolicyMap, RandomPolicy

Outcome: TypeAlias = Literal["return", "final_reward"]
"""The number whose sign tells a win from a loss."""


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
    if given is None:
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


def scores_of(episodes: Episodes, outcome: Outcome) -> NDArray[np.float64]:
    """Return the number that tells how each episode went. One that was cut short has none."""
    return episodes.returns if outcome == "return" else episodes.final_rewards


def play_match(
    ours: Callable[[Agent], Player],
    theirs: Callable[[Agent], Player] | None,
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

    A game is won if our agents' scores add up to more than zero, and lost if to less.

    Args:
        ours: Gives our policy for an agent.
        theirs: Gives the opponent's. ``None`` is a random player.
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
    randoms = {
        name: RandomPolicy(one.observation_space, one.action_space)
        for name, one in env.behaviors.items()
    }
    for seat, team in sides.items():
        players, table = {}, {}
        for agent in agents_of(env.behaviors):
            side = ours if agent in team else theirs
            player = randoms[agent.behavior] if side is None else side(agent)
            table[agent.name] = f"{'ours' if agent in team else 'theirs'} {id(player)}"
            players[table[agent.name]] = player
        policies = PolicyMap(players, table, capacity=len(players))
        policies.trainable = {table[agent.name] for agent in team}
        rounds = Rounds(RolloutWorker(env, policies, explore=explore), max_steps=max_steps)
        played, signs = [], []
        for episodes, worlds in rounds.play(-(-games // len(sides)), seed):
            places = np.searchsorted(worlds, rounds.worlds_of(episodes.agents))
            scores = np.nan_to_num(scores_of(episodes, outcome))
            signs += np.sign(np.bincount(places, scores, len(worlds))).tolist()
            played.append(episodes)
        tallies[seat] = Tally(*map(signs.count, (1, 0, -1)), Episodes.concat(played))  # type: ignore[call-arg, arg-type]
    return tallies
