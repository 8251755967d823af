"""Which policy plays which agent."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from rollick.envs import UsageError, import_path
from rollick.rl._arguments import from_json, to_json
from rollick.rl._settings import load_code
from rollick.rl.checkpoint import DEFAULT_POLICY


class Agent(NamedTuple):
    """An agent that is about to make the first decision of an episode.

    Attributes:
        name: What the env calls it or, if its agents have no names, its behaviour.
        behavior: The name of its behaviour.
        game: A random number, which all agents in one game share. Draw on it to pair them up.
    """

    name: str
    behavior: str
    game: int = 0


AgentMapping: TypeAlias = Mapping[str, str] | Callable[[Agent], str]
"""Gives an agent its policy's id, once for each episode.

A table's keys are agents' names, behaviours, or ``*`` for the rest. An agent that it leaves out
gets the policy that is named after its behaviour, or else ``default``.
"""


def family_of(behavior: str) -> str:
    """Return a behaviour's name without the team that Unity adds to it."""
    return behavior.partition("?team=")[0]


def policy_for(agent: Agent, mapping: AgentMapping, ids: Collection[str]) -> str:
    """Return the id that a mapping gives an agent, which may not be among ``ids``."""
    if callable(mapping):
        return mapping(agent)
    family = family_of(agent.behavior)
    for key in (agent.name, agent.behavior, family, "*"):
        if key in mapping:
            return mapping[key]
    return next((one for one in (agent.behavior, family, DEFAULT_POLICY) if one in ids), family)


def read_mapping(given: Any) -> AgentMapping:
    """Return the mapping that a user gave, or that :func:`save_mapping` saved."""
    if isinstance(given, Mapping):
        if not all(isinstance(one, str) for pair in given.items() for one in pair):
            raise UsageError("mapping should have names for its keys and ids for its values.")
        return dict(given)
    code, kwargs = given if isinstance(given, list) and len(given) == 2 else (given, {})
    if not (isinstance(code, str) or callable(code)) or not isinstance(kwargs, dict):
        raise UsageError(f"mapping is {given!r:.60}, but should be a table or a function.")
    if isinstance(code, str) and ("<" in code.rpartition(":")[2] or "$unsaved" in str(kwargs)):
        raise UsageError(
            f"mapping: a checkpoint cannot hold {code} or its arguments. Pass it again."
        )
    function: Callable[..., str] = load_code(code, "mapping")
    return partial(function, **from_json(kwargs)) if kwargs else function


def save_mapping(mapping: AgentMapping) -> Any:
    """Return a table as it is, and a function as its path, with the arguments of a partial."""
    if isinstance(mapping, partial) and not mapping.args:
        return [import_path(mapping.func), to_json(mapping.keywords)]
    return import_path(mapping) if callable(mapping) else dict(mapping)
