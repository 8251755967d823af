"""A run's mapping from agents to policies: which policies it needs, and for whom."""

from collections.abc import Collection, Mapping

import torch

from rollick.envs import Behavior, UsageError, did_you_mean
from rollick.rl._seeding import keeping_globals
from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.evaluation import agents_of
from rollick.rl.policy import AgentMapping
from rollick.rl.policy._mapping import family_of, policy_for

# A function can only be tried. Games from all over the range find most that it may answer.
_TRIAL_GAMES = [n * 16_777_259 % 2**30 for n in range(64)]


def usual_ids(behaviors: Collection[str]) -> list[str]:
    """Return the ids of one policy for each behaviour."""
    families = list(dict.fromkeys(map(family_of, behaviors)))
    return families if len(families) > 1 else [DEFAULT_POLICY]


def roles(
    mapping: AgentMapping, behaviors: Mapping[str, Behavior], ids: Collection[str]
) -> dict[str, list[str]]:
    """Return each id that a mapping gives, with the behaviours that it gives it for.

    Raises:
        rollick.envs.UsageError: If a table names an agent that the env does not have.
    """
    agents = agents_of(behaviors)
    found: dict[str, list[str]] = {}
    with keeping_globals(torch.device("cpu")):
        for agent in agents:
            games = _TRIAL_GAMES[: max(1024 // len(agents), 2)] if callable(mapping) else [0]
            for one in [policy_for(agent._replace(game=game), mapping, ids) for game in games]:
                if not isinstance(one, str):
                    raise UsageError(f"The agent {agent.name} is mapped to {one!r}, not to an id.")
                if agent.behavior not in found.setdefault(one, []):
                    found[one].append(agent.behavior)
    if not callable(mapping):
        names = {"*", *(name for one in agents for name in (*one[:2], family_of(one.behavior)))}
        # Behaviours without named agents, as Unity's are, may also appear later.
        for key in mapping.keys() - names if all(b.agent_names for b in behaviors.values()) else ():
            raise UsageError(f"mapping: there is no agent '{key}'.{did_you_mean(str(key), names)}")
        found |= {one: [] for one in mapping.values() if one not in found}
    return found
