"""From what a user calls an env to one built and wrapped copy of it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.vector import VectorEnv

from rollick.envs._atari import is_atari, make_atari
from rollick.envs._errors import UsageError, did_you_mean
from rollick.envs._imports import (
    explain_missing_packages,
    import_extra,
    import_object,
    import_path,
    import_source,
)
from rollick.envs._interface import BatchEnv
from rollick.envs._pettingzoo.cast import is_pettingzoo

EnvSource: TypeAlias = str | Callable[..., Any]
"""An env's name, or a class or function that builds it."""

UNITY_PREFIX = "unity:"


class EnvBuilder:
    """Builds one env at a time. It can be pickled, to build them in another process.

    Attributes:
        function: What is called to build one.
    """

    def __init__(self, source: EnvSource, wrappers: Sequence[Callable[[Any], Any]]) -> None:
        self._name = source if isinstance(source, str) else import_path(source)
        self.function = _find(source) if isinstance(source, str) else source
        self._wrappers = wrappers
        self._built: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_built": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _built=WeakValueDictionary())

    def build(self, kwargs: Mapping[str, Any]) -> Any:
        """Return a new env, wrapped."""
        with explain_missing_packages():
            env = _call(self._name, self.function, **kwargs)
            self._check_is_new(env)
            for wrapper in self._wrappers:
                env = _call(f"A wrapper of {self._name}", wrapper, env)
        return env

    def _check_is_new(self, env: Any) -> None:
        if not isinstance(env, gymnasium.Env | VectorEnv | BatchEnv) and not is_pettingzoo(env):
            raise UsageError(
                f"{self._name} built a {type(env).__name__}, "
                "not a Gymnasium or PettingZoo env, a vector env or a BatchEnv."
            )
        core = getattr(env, "unwrapped", env)
        if id(core) in self._built:
            raise UsageError(f"{self._name} must build a new env each time, but gave one twice.")
        self._built[id(core)] = core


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
    except Exception as error:
        # PettingZoo's registry raises an error of its own for a game's missing package.
        if type(error).__name__ == "FailedToImport":
            raise UsageError(f"{name} cannot be built: {error.__cause__ or error}") from error
        raise


def _find(name: str) -> Callable[..., Any]:
    if name.startswith(UNITY_PREFIX):
        return _find_unity(name.removeprefix(UNITY_PREFIX).strip())
    source, _, last = name.rpartition(":")
    if source == "envpool" and "-" in last:
        return _find_envpool(last)
    if source in ("pettingzoo", "mpe2") and "/" in last:
        import_source(source)  # It registers its games.
        return _find_game(last)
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
    if env_id not in known and (
        env_id.startswith("ALE/") or "NoFrameskip" in env_id or find_spec("ale_py")
    ):
        import_extra("ale_py", "atari")  # It registers its games.
    versions = [spec for spec in known.values() if spec.id.rpartition("-v")[0] == env_id]
    spec = known.get(env_id) or max(versions, key=lambda one: one.version or 0, default=None)
    if spec is None:
        raise UsageError(f"Unknown env '{env_id}'.{did_you_mean(env_id, known)}")
    # The spec, not the id, which another process might not have registered.
    return partial(make_atari if is_atari(spec) else gymnasium.make, spec)


def _find_game(game: str) -> Callable[..., Any]:
    library = import_extra("pettingzoo", "pettingzoo")
    if not hasattr(library, "make"):
        raise UsageError(f"This PettingZoo has no registry. Name '{game}' as module:env.")
    # The parallel form lets a policy act for all of a game's agents at once.
    for kind, known in (("parallel", library.parallel_registry), ("aec", library.aec_registry)):
        for name in (game, "-v".join(game.rsplit("_v", 1))):
            if name in known:
                return partial(library.make, kind, known[name])
    raise UsageError(f"PettingZoo has no '{game}'.{did_you_mean(game, library.aec_registry)}")


def _find_unity(build: str) -> Callable[..., Any]:
    from rollick.envs.unity._launch import find_executable  # Other envs need not wait for this.

    return partial(_make_unity, None if build.lower() == "editor" else find_executable(build))


def _make_unity(build: Any, /, num_envs: int, pool_seed: int, **kwargs: Any) -> BatchEnv:
    from rollick.envs.unity import UnityBatchEnv

    kwargs.pop("render_mode", None)
    kwargs.setdefault("seed", pool_seed)
    return UnityBatchEnv(build, num_envs, **kwargs)


def _find_envpool(task: str) -> Callable[..., Any]:
    known = import_extra("envpool", "envpool").list_all_envs()
    if task not in known:
        raise UsageError(f"EnvPool has no '{task}'.{did_you_mean(task, known)}")
    return partial(_make_envpool, task)


def _make_envpool(task: str, num_envs: int, pool_seed: int, **kwargs: Any) -> Any:
    settings = {"num_envs": num_envs, "seed": pool_seed} | kwargs
    return import_extra("envpool", "envpool").make_gymnasium(task, **settings)
