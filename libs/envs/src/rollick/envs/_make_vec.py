"""Copies of a Gymnasium env as one standard vector env."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gymnasium import Env, spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rollick.envs._errors import UsageError
from rollick.envs._processes import choose_processes
from rollick.envs._sharded import ShardedVectorEnv
from rollick.envs._sources import EnvBuilder, EnvSource


def make_vec(
    env: EnvSource,
    num_envs: int = 1,
    *,
    processes: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    wrappers: Sequence[Callable[[Any], Any]] = (),
    **kwargs: Any,
) -> VectorEnv[Any, Any, Any]:
    """Return a vector env that gives what Gymnasium's ``SyncVectorEnv`` would, on several cores.

    Each process, this one included, steps several copies and writes into shared arrays. Each has
    its own copy of the factory, and its own global random generators. Atari games come
    preprocessed, unless they are given ``preprocess=False``.

    Args:
        env: A Gymnasium id, a class or function that builds an env, or the path of one.
        num_envs: The number of copies.
        processes: How many processes to use, this one included. By default a spare copy is timed,
            and the envs stay in this process if that is faster.
        autoreset_mode: Any of Gymnasium's three.
        wrappers: Functions from an env to a wrapped env, applied to each copy in order.
        **kwargs: Keyword arguments for the env.

    Raises:
        UsageError: If ``env`` names nothing, or does not build a plain Gymnasium env.

    Example:
        >>> envs = make_vec("CartPole-v1", 4)
        >>> envs.reset(seed=0)[0].shape
        (4, 4)
        >>> envs.close()
    """
    if num_envs < 1 or (processes is not None and not 1 <= processes <= num_envs):
        raise UsageError(f"{num_envs} envs cannot be shared among {processes or 1} processes.")
    mode, make = AutoresetMode(autoreset_mode), partial(EnvBuilder(env, wrappers).build, kwargs)
    first = make()
    if not isinstance(first, Env) or isinstance(first, VectorEnv):
        raise UsageError(f"make_vec needs a plain Gymnasium env, not a {type(first).__name__}.")
    if _is_made_of_arrays(first.observation_space):
        count = processes or choose_processes(make, num_envs)
        return ShardedVectorEnv(first, make, num_envs, count, mode)
    if processes not in (None, 1):
        raise UsageError(f"Processes share arrays, which cannot hold {first.observation_space}.")
    return SyncVectorEnv([lambda: first, *[make] * (num_envs - 1)], autoreset_mode=mode)


def _is_made_of_arrays(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return all(map(_is_made_of_arrays, parts))
    return isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    )
