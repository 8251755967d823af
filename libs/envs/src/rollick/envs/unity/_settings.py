"""Players' settings and environment parameters, from plain data such as a config holds."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from rollick.envs._errors import UsageError
from rollick.envs._parameters import Parameter, Sampler, check_keys
from rollick.envs.unity._channels import (
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
)
from rollick.envs.unity._errors import UnitySideChannelException

_TRAINING_ENGINE = EngineConfig(84, 84, 5, 20.0, -1, 60)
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
    check_keys(settings, EngineConfig._fields, "engine setting")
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
    kind, settings, own = Sampler.of(key, value)
    try:
        if kind == "constant":
            channel.set_float_parameter(key, **settings)
        else:
            seeded = ((seed if own == -1 else own) + offset) % 2**31
            getattr(channel, f"set_{kind}_sampler_parameters")(key, **settings, seed=seeded)
    except (UnitySideChannelException, TypeError, ValueError) as error:
        raise UsageError(f"The parameter '{key}' is wrong: {error}") from None
