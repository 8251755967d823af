"""A vector env whose sub-envs are shared out among processes, this one included."""

import copy
import mmap
import os
import pickle
import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._infos import merge_infos
from rollick.envs._shard import Results, Shard, serve
from rollick.runtime.process import Channel, shared_file, start_python

_SECONDS_TO_CLOSE = 5


class _Child:
    """A shard in another process."""

    def __init__(self, file: int, size: int) -> None:
        self.process, connection = start_python(
            serve, size, files=[file], environment={"OMP_NUM_THREADS": "1"}
        )
        # Requests are numbered, so that one cut off by Ctrl-C cannot pass for the next.
        self._channel, self._asked, self._answered = Channel(connection), 0, 0

    def ask(self, method: str, *arguments: Any) -> None:
        self._asked += 1
        packed = arguments if method == "step" else cloudpickle.dumps(arguments)
        self._channel.send((self._asked, method, packed))

    def answer(self, method: str, name: str) -> Any:
        """Return the answer to the last request."""
        try:
            while self._answered != self._asked:
                self._answered, succeeded, answer = self._channel.receive()
        except EOFError:
            status = self.process.wait(1)
            raise EnvError(f"A process that stepped {name} has died ({status=}).") from None
        if not succeeded:
            raise answer.cause if isinstance(answer.cause, EnvError | UsageError) else answer
        return answer if method == "step" else pickle.loads(answer)

    def close(self) -> None:
        if self._answered == self._asked:
            self.ask("close")
            self._channel.close()
            self.process.wait(_SECONDS_TO_CLOSE)
        self._channel.close()
        self.process.stop()


class ShardedVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives what Gymnasium's ``SyncVectorEnv`` gives. :func:`make_vec` builds these.

    Attributes:
        processes: How many processes step the sub-envs, this one included.
    """

    def __init__(
        self,
        first: Env[Any, Any],
        make: Callable[[], Any],
        count: int,
        processes: int,
        mode: AutoresetMode,
    ) -> None:
        self.num_envs, self.processes, self.autoreset_mode = count, processes, mode
        self.spec, self.render_mode = first.spec, first.render_mode
        self.metadata = {**first.metadata, "autoreset_mode": mode}
        space = self.single_observation_space = first.observation_space
        self.single_action_space = first.action_space
        self.observation_space = batch_space(space, count)
        self.action_space = batch_space(first.action_space, count)
        # Rounded up, so that this process, which starts on its share soonest, gets any extra env.
        bounds = [-(-count * index // processes) for index in range(processes + 1)]
        self._rows = [slice(*pair) for pair in pairwise(bounds)]

        size, self._children = Results(space, count, None).size, list[_Child]()
        file = shared_file(size)
        try:
            buffer = mmap.mmap(file, size)
            for rows in self._rows[1:]:
                self._children.append(_Child(file, size))
                self._children[-1].ask("build", make, count, rows, mode, _global_seed(rows))
            envs = [first, *(make() for _ in range(1, bounds[1]))]
            self._shard = Shard(envs, Results(space, count, buffer, self._rows[0]), mode)
            self._results = Results(space, count, buffer)
            for child in self._children:
                child.answer("build", self._shard.name)
        except BaseException:
            for child in self._children:
                child.process.stop()
            raise
        finally:
            os.close(file)

    @property
    def envs(self) -> Sequence[Env[Any, Any]]:
        """The sub-envs that are in this process. Use :meth:`call` to reach them all."""
        return self._shard.envs

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every sub-env, or those that ``options["reset_mask"]`` marks."""
        count = self.num_envs
        if isinstance(seed, int | np.integer):
            seed = range(int(seed), int(seed) + count)
        seeds = self._one_each("seed", [None] * count if seed is None else list(seed))
        rest = None if options is None else dict(options)
        chosen = self._one_each("reset_mask", (rest or {}).pop("reset_mask", [True] * count))
        infos = self._everywhere(
            "reset", [(seeds[rows], chosen[rows], rest) for rows in self._rows]
        )
        return self._observations(), merge_infos(infos, self._add_info, count)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step every sub-env."""
        if type(actions) is not np.ndarray:
            actions = list(iterate(self.action_space, actions))
        self._one_each("actions", actions)
        infos = self._everywhere("step", [(actions[rows],) for rows in self._rows])
        results = self._results
        return (
            self._observations(),
            results.rewards.copy(),
            results.terminated.copy(),
            results.truncated.copy(),
            merge_infos(infos, self._add_info, self.num_envs),
        )

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each sub-env's attribute, or what calling it returns."""
        parts = self._everywhere("call", [(name, args, kwargs)] * self.processes)
        return tuple(one for part in parts for one in part)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return each sub-env's attribute."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set each sub-env's attribute to ``values``, or to its item of a list or tuple."""
        listed = values if isinstance(values, list | tuple) else [values] * self.num_envs
        self._one_each("values", listed)
        self._everywhere("set_attr", [(name, listed[rows]) for rows in self._rows])

    def render(self) -> tuple[Any, ...]:
        """Return each sub-env's picture."""
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        """Close the sub-envs and end their processes."""
        for child in self._children:
            child.close()
        self._shard.close()

    def _everywhere(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        if not self._children:
            return [getattr(self._shard, method)(*arguments[0])]
        for child, theirs in zip(self._children, arguments[1:], strict=True):
            child.ask(method, *theirs)
        ours = getattr(self._shard, method)(*arguments[0])
        return [ours, *[child.answer(method, self._shard.name) for child in self._children]]

    def _observations(self) -> Any:
        obs = self._results.obs
        return obs.copy() if type(obs) is np.ndarray else copy.deepcopy(obs)

    def _one_each(self, what: str, values: Any) -> Any:
        if len(values) != self.num_envs:
            raise UsageError(f"{what} has {len(values)} items, but there are {self.num_envs} envs.")
        return values


def _global_seed(rows: slice) -> int:
    """Return a seed for a child's global generators that follows from ours, without moving them."""
    return zlib.crc32(pickle.dumps((np.random.get_state(), rows.start)))  # noqa: NPY002
