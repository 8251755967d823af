"""Players' settings and environment parameters, from plain data such as a config holds."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

from rollick.envs._errors import UsageError, did_you_mean
from rollick.envs.unity._channels import (
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
)
from rollick.envs.unity._errors import UnitySideChannelException

Parameter: TypeAlias = float | Mapping[str, Any]
"""A number, or a ``sampler_type`` with its ``sampler_parameters`` as in an ML-Agents config."""

_TRAINING_ENGINE = EngineConfig(84, 84, 5, 20.0, -1, 60)
_SAMPLERS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": [(0.0, 1.0)]},
}
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(
        ["seed", "num_areas", "worker_id", "max_restarts"], (Integral, "a whole number")
    ),
    **dict.fromkeys(
        ["no_graphics", "no_graphics_monitor", "lockstep"], (Integral, "true or false")
    ),
    "base_port": (Integral | None, "a whole number"),
    "timeout_wait": (Real, "a number of seconds"),
    "restart_rate": (Sequence, "a pair of restarts and seconds"),
    "side_channels": (Callable | None, "a function that returns new channels for each player"),
}


def check_kinds(settings: Mapping[str, Any]) -> None:
    """Raise if an argument of :class:`UnityBatchEnv` is of the wrong kind."""
    for key, (kind, wanted) in _KINDS.items():
        if not isinstance(settings[key], kind):
            raise UsageError(f"{key} must be {wanted}, not {settings[key]!r}.")


def engine_channel(settings: Mapping[str, Any]) -> EngineConfigurationChannel:
    """Return a channel that has queued these settings, over the defaults of ``mlagents-learn``."""
    _check_keys(settings, EngineConfig._fields, "engine setting")
    channel = EngineConfigurationChannel()
    try:
        channel.set_configuration(_TRAINING_ENGINE._replace(**settings))
    except UnitySideChannelException as error:
        raise UsageError(f"An engine setting is wrong. {error}") from None
    return channel


def send_parameter(
    channel: EnvironmentParametersChannel, key: str, value: Parameter, seed: int, offset: int
) -> None:
    """Queue a parameter. A sampler takes its own seed or else ``seed``, plus ``offset``."""
    if not isinstance(key, str):
        raise UsageError(f"A parameter's name must be text. Put {key!r} in quotes.")
    if isinstance(value, Real):
        value = {"sampler_type": "constant", "sampler_parameters": {"value": value}}
    if not isinstance(value, Mapping):
        raise UsageError(f"The parameter '{key}' must be a number or a sampler, not {value!r}.")
    _check_keys(value, ("sampler_type", "sampler_parameters"), f"key of the parameter '{key}'")
    kind, given = str(value.get("sampler_type")), value.get("sampler_parameters") or {}
    _check_keys([kind], _SAMPLERS, f"sampler_type for '{key}'")
    _check_keys(given, [*_SAMPLERS[kind], "seed"], f"setting of the {kind} sampler for '{key}'")
    settings = {**_SAMPLERS[kind], **given}
    try:
        own = settings.pop("seed", -1)
        if kind == "constant":
            channel.set_float_parameter(key, **settings)
            return
        pairs = [settings.values()] if kind == "uniform" else settings.get("intervals", [(0, 0)])
        if not pairs or any(low > high for low, high in pairs):
            raise ValueError("each interval must run from low to high")
        seeded = ((seed if own == -1 else own) + offset) % 2**31
        getattr(channel, f"set_{kind}_sampler_parameters")(key, **settings, seed=seeded)
    except (UnitySideChannelException, TypeError, ValueError) as error:
        raise UsageError(f"The parameter '{key}' is wrong: {error}") from None


def _check_keys(keys: Any, known: Any, what: str) -> None:
    for key in keys:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" Choose from {', '.join(known)}."
            raise UsageError(f"'{key}' is not a known {what}.{hint}")
