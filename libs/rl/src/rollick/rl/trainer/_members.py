"""What a run knows of each of its policies, and the config that follows from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.envs import Behavior, UsageError
from rollick.rl._arguments import from_json
from rollick.rl.algorithms import Config, find_algorithm
from rollick.rl.policy import Player, Policy, ScriptedPolicy
from rollick.rl.trainer._backlog import Backlog
from rollick.rl.trainer._load_config import load_config, merge_settings
from rollick.rl.unity import UnityModelPolicy

# Keys of a policy's settings that say where it comes from, and not how it learns.
_ORIGIN = ("behavior", "frozen", "frozen_id", "kwargs", "scripted")

# The keys of every config that are about a policy. The rest are about the whole run.
_OWN = ("algo", "exploration", "gamma", "init_from", "model", "normalize_obs", "rewards")
# A policy may set these too, but one with another algorithm still inherits them.
_EITHER = ("learning_stops", "self_play")


class UnlistedBehaviorError(UsageError):
    """The env has a behaviour that the ``behaviors`` key leaves out."""


@dataclass
class Member:
    """One policy of a run.

    Attributes:
        behavior: A behaviour whose spaces it has.
        settings: Its own config keys.
        config: The run's config under those keys.
        is_own: Whether its config built it. If not, it is a copy, or is loaded or scripted.
        is_declared: Whether it comes from the ``policies`` key.
        round_size: The decisions that its algorithm wants between updates, once it has had one.
        state: The file that its algorithm's state has gone to, if it has.
        steps: How many transitions it has made as a learner.
        backlog: Rollouts that it has yet to learn from.
    """

    behavior: str
    settings: dict[str, Any]
    config: Config
    is_own: bool
    is_declared: bool = False
    round_size: int = 0
    state: Path | None = None
    steps: int = 0
    backlog: Backlog = field(init=False)

    def __post_init__(self) -> None:
        self.backlog = Backlog(self.config)

    @property
    def has_stopped(self) -> bool:
        """Whether it is past its ``learning_stops``."""
        return self.config.learning_stops is not None and self.steps >= self.config.learning_stops


def config_of(run: Config, policy_id: str, settings: Mapping[str, Any]) -> Config:
    """Return a policy's config: the run's, or with another algorithm that one's defaults."""
    own = {key: one for key, one in merge_settings(settings).items() if key not in _ORIGIN}
    if not own:
        return run
    for key in own.keys() & Config.model_fields.keys() - {*_OWN, *_EITHER}:
        raise UsageError(f"{key} is for the whole run, so policies.{policy_id} cannot set it.")
    keys, clip = type(run).model_fields, {"rewards.clip": run.rewards.clip}
    if find_algorithm(own.get("algo", run.algo)) is not find_algorithm(run.algo):
        keys = {key: one for key, one in Config.model_fields.items() if key not in _OWN}
    try:
        return load_config({key: getattr(run, key) for key in keys}, clip, own)
    except UsageError as error:
        raise UsageError(f"policies.{policy_id}: {error}") from None


def ready_made(settings: Mapping[str, Any], behavior: Behavior) -> Player | None:
    """Return the scripted or frozen policy that some settings name, if they name one."""
    if "scripted" in settings:
        spaces = behavior.observation_space, behavior.action_space
        return ScriptedPolicy.build(
            settings["scripted"], spaces, **from_json(settings.get("kwargs", {}))
        )
    if "frozen" in settings:
        if UnityModelPolicy.reads(settings["frozen"]):
            return UnityModelPolicy.load(settings["frozen"], behavior)
        return Policy.load(settings["frozen"], policy_id=settings.get("frozen_id"))
    return None


def rebuilt(
    described: Mapping[str, Any], config: Config, settings: Mapping[str, Any], *, is_own: bool
) -> Player:
    """Return a blank policy as it was described, with any code that has been given again."""
    if "scripted" in described:
        return ScriptedPolicy.from_description(
            described, settings.get("scripted"), settings.get("kwargs")
        )
    keys = [key for key in ("custom", "kwargs", "distribution") if described["model"][key]]
    # For a policy from elsewhere, the config may name other code, so a saved path comes first.
    again = {
        key: getattr(config.model, key)
        for key in keys
        if getattr(config.model, key) and (is_own or _is_unsaved(described["model"][key]))
    }
    explores = str(described["exploration"]["type"])
    is_given = ":" in explores and (is_own or _is_unsaved(explores))
    return Policy.from_description(described, again, config.exploration.type if is_given else None)


def _is_unsaved(saved: Any) -> bool:
    return any(mark in str(saved) for mark in ("<", "$unsaved", "__main__:"))
