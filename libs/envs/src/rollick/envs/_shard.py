"""Some of a vector env's sub-envs, stepped in one process, and the arrays that they write to."""

import copy
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from rollick.envs._infos import Infos, pack_infos
from rollick.envs._translator import blame, stack_rewards
from rollick.envs._wrappers import name_of
from rollick.envs.spaces import Layout
from rollick.envs.spaces._columns import MisfitError

_ALIGNMENT = 64


class Results:
    """Rows of the arrays that a step fills, laid out in one buffer that processes can share.

    Args:
        layout: That of one sub-env's observations.
        count: How many sub-envs there are in all.
        buffer: Where the arrays lie. Without one, only :attr:`size` is of use.
        rows: The rows to give.
    """

    def __init__(self, layout: Layout, count: int, buffer: Any, rows: slice = slice(None)) -> None:
        self.layout, self.size = layout, 0

        def allocate(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
            array: NDArray[Any] = np.ndarray(
                shape, dtype, buffer, 0 if buffer is None else self.size
            )
            self.size += array.nbytes + -array.nbytes % _ALIGNMENT
            return array[rows]

        self.obs = allocate((count, *layout.shape), layout.dtype)
        self.rewards = allocate((count,), np.float64)
        self.terminated, self.truncated = allocate((count,), bool), allocate((count,), bool)


class Shard:
    """Steps its envs one after another, under Gymnasium's autoreset rules."""

    def __init__(
        self, envs: Sequence[Env[Any, Any]], results: Results, mode: AutoresetMode
    ) -> None:
        self.name, self.envs = name_of(envs[0]), envs
        self._results, self._mode = results, mode
        self._obs: list[Any] = [None] * len(envs)
        self._ended = [False] * len(envs)

    def reset(self, seeds: Sequence[int | None], chosen: Sequence[bool], options: Any) -> Infos:
        """Reset the chosen envs."""
        infos: list[dict[str, Any]] = [{} for _ in self.envs]
        for index in np.flatnonzero(chosen).tolist():
            self._obs[index], infos[index] = self.envs[index].reset(
                seed=seeds[index], options=options
            )
            self._ended[index] = False
        self._write_obs()
        return infos

    def step(self, actions: Sequence[Any]) -> Infos:
        """Step every env, or reset those whose turn it is."""
        if True not in self._ended:
            steps = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        elif self._mode is AutoresetMode.DISABLED:
            raise RuntimeError(f"An episode of {self.name} has ended, and was not reset.")
        else:
            steps = [
                _first_step(env) if ended else env.step(action)
                for env, action, ended in zip(self.envs, actions, self._ended, strict=True)
            ]
        observed, earned, terminated, truncated, infos = zip(*steps, strict=True)
        results, self._obs = self._results, list(observed)
        results.rewards[:] = stack_rewards(self.name, earned)
        results.terminated[:], results.truncated[:] = terminated, truncated
        self._ended = (results.terminated | results.truncated).tolist()
        if self._mode is AutoresetMode.SAME_STEP and True in self._ended:
            infos = tuple(self._restart(index, info) for index, info in enumerate(infos))
        self._write_obs()
        return pack_infos(infos)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return each env's attribute, or what calling it returns."""
        found = (env.get_wrapper_attr(name) for env in self.envs)
        return [one(*args, **kwargs) if callable(one) else one for one in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        """Set each env's attribute."""
        for env, value in zip(self.envs, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        """Close every env."""
        for env in self.envs:
            env.close()

    def _restart(self, index: int, info: dict[str, Any]) -> dict[str, Any]:
        if not self._ended[index]:
            return info
        # Copied, since an env may reuse its array and its dict for the next episode.
        final = copy.deepcopy({"final_obs": self._obs[index], "final_info": info})
        self._obs[index], first_info = self.envs[index].reset()
        self._ended[index] = False
        return final | first_info

    def _write_obs(self) -> None:
        try:
            self._results.obs[:] = self._results.layout.pack(self._obs)
        except MisfitError as error:
            raise blame(self.name, "observation", error) from None


def build_shard(
    make: Callable[[], Any], count: int, rows: slice, mode: AutoresetMode, size: int, file: int
) -> Shard:
    """In a child: build the sub-envs in ``rows``, which write to the shared ``file``."""
    envs = [make() for _ in range(count)[rows]]
    layout = Layout(envs[0].observation_space)
    return Shard(envs, Results(layout, count, mmap.mmap(file, size), rows), mode)


def _first_step(env: Env[Any, Any]) -> tuple[Any, ...]:
    obs, info = env.reset()
    return obs, 0.0, False, False, info
