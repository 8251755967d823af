"""From what a user calls an env to a running :class:`BatchEnv`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from rollick.envs._atari import AtariFrames
from rollick.envs._errors import UsageError
from rollick.envs._gymnasium import GymnasiumAdapter
from rollick.envs._interface import BatchEnv
from rollick.envs._parameters import Parameter
from rollick.envs._pettingzoo.adapter import PettingZooAdapter
from rollick.envs._pettingzoo.cast import is_pettingzoo
from rollick.envs._pettingzoo.sharded import ShardedGames
from rollick.envs._processes import choose_processes
from rollick.envs._sharded import ShardedVectorEnv
from rollick.envs._sources import UNITY_PREFIX, EnvBuilder, EnvSource
from rollick.envs._vector import VectorAdapter
from rollick.envs._wrappers import Lean, describe, layers, translator_of
from rollick.envs.spaces._kinds import MAX_ENTITIES

_ATARI_WRAPPERS = {
    "AtariPreprocessing",
    "AtariWrapper",
    "FrameStackObservation",
    "MaxAndSkipObservation",
}
_NORMALIZERS = {"NormalizeObservation": "normalize_obs", "NormalizeReward": "normalize_reward"}


class EnvFactory:
    """Builds as many copies of an env as asked, whatever kind of env it is.

    Args:
        source: A Gymnasium id (also as ``module:Id``), ``envpool:Id``, ``unity:PATH``,
            ``unity:editor``, a class or function, or the path of one (``module:name``,
            ``file.py:name``). The class or function returns a Gymnasium or PettingZoo env, a
            vector env or a :class:`BatchEnv`, and is given ``num_envs`` if it has such a parameter.
        kwargs: Keyword arguments for the env.
        wrappers: Functions from an env to a wrapped env, applied in order.
        max_entities: The longest list that a Sequence space may hold.
        parameters: For :meth:`BatchEnv.set_parameters`, before any episode is played.

    Attributes:
        is_external: Whether each copy is a program of its own, slow to start and perhaps the only
            one that there can be, so that no copy should be built that is not needed.

    Raises:
        UsageError: If ``source`` names nothing.
    """

    def __init__(
        self,
        source: EnvSource,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Callable[[Any], Any]] = (),
        *,
        max_entities: int = MAX_ENTITIES,
        parameters: Mapping[str, Parameter] | None = None,
    ) -> None:
        self._max_entities, self._parameters = max_entities, dict(parameters or {})
        self.is_external = isinstance(source, str) and source.startswith(UNITY_PREFIX)
        self._builder, self._kwargs = EnvBuilder(source, wrappers), dict(kwargs or {})

    def __call__(
        self,
        num_envs: int,
        *,
        seed: int = 0,
        render: bool = False,
        processes: int | None = 1,
        after: int = 0,
    ) -> BatchEnv:
        """Build ``num_envs`` copies, or however many a vector env of fixed size has.

        Args:
            num_envs: The number of copies.
            seed: For envs that can be seeded only as they are built.
            render: Whether :meth:`BatchEnv.render` will be called.
            processes: How many processes step copies of a Gymnasium or PettingZoo env, this one
                included. ``None`` takes however many are fastest. The results are the same.
            after: How many copies have been built elsewhere, whose ports and logs an external
                env must keep clear of.
        """
        parameters = inspect.signature(self._builder.function).parameters
        offered = {"num_envs": num_envs, "pool_seed": seed}
        kwargs: dict[str, Any] = {key: one for key, one in offered.items() if key in parameters}
        kwargs |= self._kwargs
        if self.is_external and after:
            kwargs["worker_id"] = kwargs.get("worker_id", 0) + after
            kwargs |= {"seed": kwargs["seed"] + after} if "seed" in kwargs else {}
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if render and (takes_any or "render_mode" in parameters):
            kwargs["render_mode"] = "rgb_array"

        if self.is_external and self._parameters:
            kwargs["parameters"] = {**(kwargs.get("parameters") or {}), **self._parameters}
        env = self._build(partial(self._builder.build, kwargs), num_envs, processes)
        if self._parameters and not self.is_external:
            with ExitStack() as failing:
                failing.enter_context(env).set_parameters(self._parameters)
                failing.pop_all()
        return env

    def _build(self, make: Callable[[], Any], num_envs: int, processes: int | None) -> BatchEnv:
        first = make()
        _check_keeps_no_statistics(first)
        _check_is_preprocessed_once(first)
        if isinstance(first, BatchEnv):
            return first
        if isinstance(first, VectorEnv):
            return VectorAdapter(first, self._max_entities)
        count = min(processes or choose_processes(make, num_envs, self._max_entities), num_envs)
        if count > 1 and is_pettingzoo(first):
            return ShardedGames(first, make, num_envs, count, self._max_entities)
        if count > 1:
            return self._in_processes(first, make, num_envs, count)
        envs = [first, *(make() for _ in range(num_envs - 1))]
        adapter = PettingZooAdapter if is_pettingzoo(first) else GymnasiumAdapter
        return adapter(envs, self._max_entities)

    def _in_processes(self, first: Any, make: Callable[[], Any], size: int, count: int) -> BatchEnv:
        translator = translator_of(first, self._max_entities)
        lean, mode = partial(Lean, translator=translator), AutoresetMode.SAME_STEP
        vector = ShardedVectorEnv(lean(first), lambda: lean(make()), size, count, mode, packs=True)
        adapter = VectorAdapter(vector)
        describe(adapter, first, translator)
        return adapter


def _check_is_preprocessed_once(env: Any) -> None:
    names = [type(layer).__name__ for layer in layers(env)]
    if AtariFrames.__name__ in names and (again := _ATARI_WRAPPERS.intersection(names)):
        raise UsageError(
            f"Atari games are preprocessed already. Remove the wrapper {min(again)}, "
            "or give the env the argument preprocess=false."
        )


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
