"""From what a user calls an env to a running :class:`BatchEnv`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.vector import VectorEnv

from rollick.envs._errors import UsageError, did_you_mean
from rollick.envs._gymnasium import GymnasiumAdapter, layers
from rollick.envs._imports import (
    explain_missing_packages,
    import_extra,
    import_object,
    import_path,
    import_source,
)
from rollick.envs._interface import BatchEnv
from rollick.envs._vector import VectorAdapter

EnvSource: TypeAlias = str | Callable[..., Any]
"""An env's name, or a class or function that builds it."""

_NORMALIZERS = {"NormalizeObservation": "normalize_obs", "NormalizeReward": "normalize_reward"}


class EnvFactory:
    """Builds as many copies of an env as asked, whatever kind of env it is.

    Args:
        source: A Gymnasium id (also as ``module:Id``), ``envpool:Id``, a class or function, or
            the path of one (``module:name``, ``file.py:name``). The class or function returns a
            Gymnasium env, a vector env or a :class:`BatchEnv`, and is given ``num_envs`` if it
            has such a parameter.
        kwargs: Keyword arguments for the env.
        wrappers: Functions from an env to a wrapped env, applied in order.

    Raises:
        UsageError: If ``source`` names nothing.
    """

    def __init__(
        self,
        source: EnvSource,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Callable[[Any], Any]] = (),
    ) -> None:
        self._name = source if isinstance(source, str) else import_path(source)
        self._build = _find(source) if isinstance(source, str) else source
        self._kwargs = dict(kwargs or {})
        self._wrappers = wrappers
        self._built: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def __call__(self, num_envs: int, *, seed: int = 0, render: bool = False) -> BatchEnv:
        """Build ``num_envs`` copies, or however many a vector env of fixed size has.

        Args:
            num_envs: The number of copies.
            seed: For envs that can be seeded only as they are built.
            render: Whether :meth:`BatchEnv.render` will be called.
        """
        parameters = inspect.signature(self._build).parameters
        offered = {"num_envs": num_envs, "pool_seed": seed}
        kwargs = {key: value for key, value in offered.items() if key in parameters} | self._kwargs
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if render and (takes_any or "render_mode" in parameters):
            kwargs["render_mode"] = "rgb_array"

        first = self._make(kwargs)
        if isinstance(first, BatchEnv):
            return first
        if isinstance(first, VectorEnv):
            return VectorAdapter(first)
        return GymnasiumAdapter([first, *(self._make(kwargs) for _ in range(num_envs - 1))])

    def _make(self, kwargs: Mapping[str, Any]) -> Any:
        with explain_missing_packages():
            env = _call(self._name, self._build, **kwargs)
            self._check_is_new(env)
            for wrapper in self._wrappers:
                env = _call(f"A wrapper of {self._name}", wrapper, env)
        _check_keeps_no_statistics(env)
        return env

    def _check_is_new(self, env: Any) -> None:
        if not isinstance(env, gymnasium.Env | VectorEnv | BatchEnv):
            raise UsageError(
                f"{self._name} built a {type(env).__name__}, "
                "not a Gymnasium env, a vector env or a BatchEnv."
            )
        core = getattr(env, "unwrapped", env)
        if id(core) in self._built:
            raise UsageError(f"{self._name} must build a new env each time, but gave one twice.")
        self._built[id(core)] = core


def _check_keeps_no_statistics(env: Any) -> None:
    """Statistics in a wrapper differ between copies, and reach neither evaluation nor an export."""
    for layer in (
        *layers(env),
        *(inner for one in getattr(env, "envs", ()) for inner in layers(one)),
    ):
        setting = _NORMALIZERS.get(type(layer).__name__)
        if setting and getattr(layer, "update_running_mean", False):
            raise UsageError(
                f"Remove the wrapper {type(layer).__name__}: its statistics would not be saved "
                f"with the policy. The setting {setting}, which is on by default, does its job."
            )


def _call(name: str, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return build(*args, **kwargs)
    except TypeError as error:
        # The signature cannot be checked beforehand: gymnasium.make passes arguments on.
        if "keyword argument" in str(error) or "required positional" in str(error):
            raise UsageError(f"{name} cannot be built with these arguments: {error}") from error
        raise
    except ImportError as error:
        raise UsageError(f"{name} cannot be built: {error}") from error


def _find(name: str) -> Callable[..., Any]:
    source, _, last = name.rpartition(":")
    if source == "envpool" and "-" in last:
        return _find_envpool(last)
    if source and not hasattr(import_source(source), last.partition(".")[0]):
        if "-" in last or last in gymnasium.registry:
            return _find_registered(last)
    elif not source:
        if name.endswith(".py"):
            raise UsageError(f"Name the env's class or function too, as in {name}:MyEnv.")
        return _find_registered(name)
    build = import_object(name)
    if not callable(build):
        raise UsageError(f"{name} is a {type(build).__name__}; name a class or function instead.")
    return build  # type: ignore[no-any-return]


def _find_registered(env_id: str) -> Callable[..., Any]:
    known = gymnasium.registry
    if env_id not in known and not any(one.rpartition("-v")[0] == env_id for one in known):
        raise UsageError(f"Unknown env '{env_id}'.{did_you_mean(env_id, known)}")
    return partial(gymnasium.make, env_id)


def _find_envpool(task: str) -> Callable[..., Any]:
    known = import_extra("envpool", "envpool").list_all_envs()
    if task not in known:
        raise UsageError(f"EnvPool has no '{task}'.{did_you_mean(task, known)}")
    return partial(_make_envpool, task)


def _make_envpool(task: str, num_envs: int, pool_seed: int, **kwargs: Any) -> Any:
    settings = {"num_envs": num_envs, "seed": pool_seed} | kwargs
    return import_extra("envpool", "envpool").make_gymnasium(task, **settings)
