"""Some of a vector env's sub-envs, stepped in one process, and the arrays that they write to."""

import copy
import mmap
import pickle
import random
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Env
from gymnasium.spaces import Space
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from rollick.envs._gymnasium import name_of
from rollick.envs._infos import Infos, pack_infos
from rollick.envs._validation import stack, stack_rewards
from rollick.runtime.exceptions import RayTaskError
from rollick.runtime.process import Channel

_ALIGNMENT = 64


class Results:
    """Rows of the arrays that a step fills, laid out in one buffer that processes can share.

    Args:
        space: One sub-env's observation space.
        count: How many sub-envs there are in all.
        buffer: Where the arrays lie. Without one, only :attr:`size` is of use.
        rows: The rows to give.
    """

    def __init__(
        self, space: Space[Any], count: int, buffer: Any, rows: slice = slice(None)
    ) -> None:
        self.size = 0

        def allocate(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
            array: NDArray[Any] = np.ndarray(
                shape, dtype, buffer, 0 if buffer is None else self.size
            )
            self.size += array.nbytes + -array.nbytes % _ALIGNMENT
            return array[rows]

        self.obs: Any = create_empty_array(space, count, allocate)
        self.rewards = allocate((count,), np.float64)
        self.terminated, self.truncated = allocate((count,), bool), allocate((count,), bool)


class Shard:
    """Steps its envs one after another, under Gymnasium's autoreset rules."""

    def __init__(
        self, envs: Sequence[Env[Any, Any]], results: Results, mode: AutoresetMode
    ) -> None:
        self.name, self.envs = name_of(envs[0]), envs
        self._results, self._mode, self._space = results, mode, envs[0].observation_space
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
        results.rewards[:] = stack_rewards(self, earned)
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
        rows = self._results.obs
        if type(rows) is np.ndarray:
            rows[:] = stack(self, "observation", self._obs, rows.shape[1:], rows.dtype)
        else:
            concatenate(self._space, self._obs, rows)


def serve(connection: socket.socket, file: int, size: int) -> None:
    """In a child: build a shard, then call its methods as the parent asks, until it hangs up."""
    channel, shard, done = Channel(connection), None, 0
    with suppress(EOFError):
        while True:
            number, method, arguments = channel.receive()
            if number == done:  # Sent twice, around a Ctrl-C.
                continue
            done = number
            try:
                if method != "step":
                    arguments = pickle.loads(arguments)
                if shard is None:
                    shard, answer = _build(mmap.mmap(file, size), *arguments), None
                else:
                    answer = getattr(shard, method)(*arguments)
                channel.send(
                    (number, True, answer if method == "step" else cloudpickle.dumps(answer))
                )
            except Exception as error:
                channel.send((number, False, RayTaskError.from_exception("A sub-env", error)))


def _build(
    buffer: Any, make: Callable[[], Any], count: int, rows: slice, mode: AutoresetMode, seed: int
) -> Shard:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    envs = [make() for _ in range(count)[rows]]
    return Shard(envs, Results(envs[0].observation_space, count, buffer, rows), mode)


def _first_step(env: Env[Any, Any]) -> tuple[Any, ...]:
    obs, info = env.reset()
    return obs, 0.0, False, False, info
