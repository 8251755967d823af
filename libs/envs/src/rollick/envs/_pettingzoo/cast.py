"""Which behaviour each agent of a PettingZoo env belongs to."""

import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._interface import Behavior
from rollick.envs._translator import Translator
from rollick.envs.spaces import Layout
from rollick.envs.spaces._kinds import bounded


def is_pettingzoo(env: Any) -> bool:
    """Tell whether an object is a PettingZoo env, of either kind."""
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.AECEnv | library.ParallelEnv)


@dataclass
class _Kind:
    stem: str
    spaces: tuple[Space[Any], Space[Any]]
    agents: list[Any] = field(default_factory=list)


class Cast:
    """Sorts an env's agents into behaviours, by their spaces and the stems of their names.

    Attributes:
        name: What messages call the env.
        behaviors: Each behaviour, by name.
        translators: The translator of each.
        seats: For each possible agent, its behaviour and its place among that behaviour's agents.
            ``None`` if the env does not list them, and its first agents stand for all.
    """

    def __init__(self, env: Any, max_entities: int) -> None:
        metadata = getattr(env, "metadata", None) or {}
        self.name = str(metadata.get("name") or type(env.unwrapped).__name__)
        listed = getattr(env, "possible_agents", None)
        if listed is None:
            env.reset(seed=0)
        self._kinds = _sort(env, env.agents if listed is None else listed)
        if not self._kinds:
            raise UsageError(f"{self.name} has no agents. List them in its possible_agents.")
        state_space = _state_space(env, max_entities)
        self.behaviors: dict[str, Behavior] = {}
        self.translators: dict[str, Translator] = {}
        seats: dict[Any, tuple[str, int]] = {}
        for name, kind in self._kinds.items():
            one = self.translators[name] = Translator(self.name, *kind.spaces, max_entities)
            names = () if listed is None else tuple(map(str, kind.agents))
            self.behaviors[name] = Behavior(
                one.observed.space, one.actions.space, names, state_space
            )
            seats |= {agent: (name, seat) for seat, agent in enumerate(kind.agents)}
        self.seats = None if listed is None else seats

    def behavior_of(self, env: Any, agent: Any) -> str:
        """Return the behaviour of an agent that has no seat."""
        if self.seats is not None:
            raise EnvError(f"{self.name} has an agent {agent!r} that is not in possible_agents.")
        stem, spaces = _stem(agent), _spaces(env, agent)
        fitting = [name for name, kind in self._kinds.items() if kind.spaces == spaces]
        if not fitting:
            raise EnvError(
                f"{self.name}'s new agent {agent!r} has spaces that none of its first agents had. "
                "List every agent in its possible_agents."
            )
        return next((name for name in fitting if self._kinds[name].stem == stem), fitting[0])


def _sort(env: Any, agents: Any) -> dict[str, _Kind]:
    by_stem: dict[str, list[_Kind]] = {}
    for agent in agents:
        stem, spaces = _stem(agent), _spaces(env, agent)
        kinds = by_stem.setdefault(stem, [])
        kind = next((kind for kind in kinds if kind.spaces == spaces), None)
        if kind is None:
            kinds.append(kind := _Kind(stem, spaces))
        kind.agents.append(agent)
    named, uses = {}, Counter[str]()
    for stem, kinds in by_stem.items():
        for kind in kinds:
            name = stem if len(kinds) == 1 else str(kind.agents[0])
            uses[name] += 1
            named[name if uses[name] == 1 else f"{name}-{uses[name]}"] = kind
    return named


def _stem(agent: Any) -> str:
    return re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent"


def _spaces(env: Any, agent: Any) -> tuple[Space[Any], Space[Any]]:
    return env.observation_space(agent), env.action_space(agent)


def _state_space(env: Any, max_entities: int) -> Space[Any] | None:
    """Return the space of ``env.state()``, which many envs implement without declaring one."""
    space = getattr(env, "state_space", None)
    try:
        if isinstance(space, Space):
            return Layout(bounded(space, max_entities)).space
        if type(env.unwrapped).state.__module__ == "pettingzoo.utils.env":
            return None
        env.reset(seed=0)
        return Box(-np.inf, np.inf, np.asarray(env.state(), np.float32).shape)
    except Exception:  # Few learners need the state, so one that cannot be read stops none.
        return None
