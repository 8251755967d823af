"""An ML-Agents config file and its flags, read and checked."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from pydantic import Field, model_validator

from rollick.envs import UsageError, did_you_mean
from rollick.rl._settings import Integer, Real
from rollick.rl.algorithms import ParameterConfig
from rollick.rl.mlagents._behaviors import Behavior, Count, Positive, Section, parse_behavior
from rollick.rl.trainer import merge_settings
from rollick.rl.trainer._yaml import read_yaml

_log = logging.getLogger(__name__)

_Text: TypeAlias = Annotated[str, Field(coerce_numbers_to_str=True)]
_Limit: TypeAlias = Annotated[Integer, Field(ge=-1)]


class _Env(Section):
    env_path: str | None = None
    env_args: list[_Text] | None = None
    base_port: Annotated[Integer, Field(ge=0, le=65_535)] | None = None
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: _Limit = -1
    max_lifetime_restarts: _Limit = 10
    restarts_rate_limit_n: _Limit = 1
    restarts_rate_limit_period_s: _Limit = 60


class _Engine(Section):
    width: Count = 84
    height: Count = 84
    quality_level: Integer = 5
    time_scale: Real = 20
    target_frame_rate: Integer = -1
    capture_frame_rate: Integer = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class _Checkpoints(Section):
    run_id: _Text = "ppo"
    results_dir: _Text = "results"
    initialize_from: _Text | None = None
    resume: bool = False
    force: bool = False
    inference: bool = False
    load_model: bool = False
    train_model: bool = False


class _Torch(Section):
    device: str | None = None


class _File(Section):
    default_settings: dict[str, Any] | None = None
    behaviors: dict[_Text, dict[str, Any] | None] | None = None
    env_settings: _Env = Field(default_factory=_Env)
    engine_settings: _Engine = Field(default_factory=_Engine)
    environment_parameters: dict[_Text, ParameterConfig] | None = None
    checkpoint_settings: _Checkpoints = Field(default_factory=_Checkpoints)
    torch_settings: _Torch = Field(default_factory=_Torch)
    debug: bool = False

    @model_validator(mode="after")
    def _check_has_a_build(self) -> Self:
        if self.env_settings.num_envs > 1 and self.env_settings.env_path is None:
            raise ValueError("num_envs above 1 needs a build, named by --env or env_path")
        return self


@dataclass(frozen=True)
class RunOptions:
    """A checked ML-Agents config. :func:`read_options` makes one.

    Attributes:
        origin: The file's name, for messages.
        run: Its sections but for the behaviours, under their own names.
        behaviors: Each behaviour's settings. Those for any that is not listed are under ``*``.
    """

    origin: str
    run: Any
    behaviors: Mapping[str, Any]

    def of(self, behavior: str) -> Any:
        """Return the settings of a behaviour, listed or not."""
        return self.behaviors.get(behavior) or self.behaviors["*"]

    def to_plain(self) -> dict[str, Any]:
        """Return an ML-Agents config that has every default filled in."""
        listed = {name: _plain(one) for name, one in self.behaviors.items()}
        plain: dict[str, Any] = self.run.to_plain()
        return plain | {"default_settings": listed.pop("*", None), "behaviors": listed}


def is_mlagents_config(path: str | PathLike[str]) -> bool:
    """Tell whether a path is of a YAML file for ``mlagents-learn``, and not one of Rollick's."""
    if not str(path).lower().endswith((".yaml", ".yml")):
        return False
    keys = [str(key) for key in read_yaml(Path(path).expanduser())]
    is_near = any(get_close_matches(key, _File.model_fields, cutoff=0.8) for key in keys)
    return is_near and not {"env", "algo"} & set(keys)


def read_options(
    path: str | PathLike[str] | None = None, flags: Mapping[str, Any] | None = None
) -> RunOptions:
    """Read an ML-Agents config.

    Args:
        path: The YAML file. Without one, every behaviour has the defaults.
        flags: What overrides it: the keys of its run-wide sections alone, such as ``run_id``,
            ``deterministic``, or any key's whole path with dots.

    Raises:
        rollick.envs.UsageError: Naming the file and each key that is wrong.

    Example:
        >>> read_options(flags={"run_id": "a"}).run.checkpoint_settings.run_id
        'a'
    """
    flags = dict(flags or {})
    is_deterministic, origin = flags.pop("deterministic", False), str(path or "The command line")
    values = {} if path is None else read_yaml(Path(path).expanduser())
    values = merge_settings(values, {_place_of(key): one for key, one in flags.items()})
    with _naming(origin):
        run = _settled(_File.parse(values), flags)
    listed = dict(run.behaviors or {})
    if run.default_settings is not None or path is None:
        listed = {"*": run.default_settings} | listed
    if not listed:
        raise UsageError(f"{origin} has neither behaviors nor default_settings.")
    behaviors: dict[str, Behavior] = {}
    for name, given in listed.items():
        with _naming(f"{origin}, " + ("default_settings" if name == "*" else f"behaviors.{name}")):
            own = _under_defaults(dict(given or {}), behaviors.get("*"))
            forced = {"network_settings.deterministic": True} if is_deterministic else {}
            behaviors[name] = parse_behavior(merge_settings(own, forced))
    with _naming(origin):
        _check_criteria(run, behaviors)
    return RunOptions(origin, run, behaviors)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError("\n".join(f"{place}: {one}" for one in str(error).splitlines())) from None


def _place_of(flag: str) -> str:
    for name, field in _File.model_fields.items():
        if flag in getattr(field.annotation, "model_fields", ()):
            return f"{name}.{flag}"
    return flag


def _settled(run: _File, flags: Mapping[str, Any]) -> _File:
    """Choose between resuming and starting from another run, where both are asked for."""
    saving = run.checkpoint_settings
    resume, source = saving.resume or saving.load_model, saving.initialize_from
    if resume and source is not None:
        resume = "initialize_from" not in flags or bool({"resume", "load_model"} & flags.keys())
        source = None if resume else source
        loser = "initialize_from" if resume else "resume"
        _log.warning("Both resume and initialize_from are set, so %s is ignored.", loser)
    update = {"resume": resume, "load_model": False, "initialize_from": source}
    return run.model_copy(update={"checkpoint_settings": saving.model_copy(update=update)})


def _under_defaults(given: dict[str, Any], defaults: Behavior | None) -> dict[str, Any]:
    if given.pop("framework", None) is not None:
        _log.warning("The key framework has no effect.")
    if defaults is None:
        return given
    # As in ML-Agents, what default_settings left unsaid is filled in before it is overridden.
    base = _plain(defaults)
    if given.get("trainer_type", defaults.trainer_type) != defaults.trainer_type:
        tuned = defaults.hyperparameters.model_dump(exclude_unset=True)
        own = type(parse_behavior({"trainer_type": given["trainer_type"]}).hyperparameters)
        base["hyperparameters"] = {
            key: one for key, one in tuned.items() if key in own.model_fields
        }
    return merge_settings(base, given)


def _plain(behavior: Behavior) -> dict[str, Any]:
    return behavior.model_dump(mode="json", exclude_none=True)


def _check_criteria(run: _File, behaviors: Mapping[str, Behavior]) -> None:
    for key, parameter in (run.environment_parameters or {}).items():
        for number, lesson in enumerate(parameter.curriculum[:-1]):
            place = f"environment_parameters.{key}.curriculum.{number}.completion_criteria.behavior"
            name = lesson.completion_criteria.behavior if lesson.completion_criteria else None
            if name is None:
                raise UsageError(f"{place} must be set.")
            if not behaviors.keys() & {name, "*"}:
                raise UsageError(
                    f"{place} is '{name}', which is not among the behaviors."
                    f"{did_you_mean(name, behaviors)}"
                )
