"""A vector env whose sub-envs are shared out among processes, this one included."""

import mmap
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rollick.envs._children import Child, share_out
from rollick.envs._errors import UsageError
from rollick.envs._infos import merge_infos
from rollick.envs._shard import Results, Shard, build_shard
from rollick.envs._wrappers import name_of
from rollick.envs.spaces import Layout
from rollick.runtime.process import shared_file


class ShardedVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives what Gymnasium's ``SyncVectorEnv`` gives. :func:`make_vec` builds these.

    Attributes:
        processes: How many processes step the sub-envs, this one included.
        packs: Whether it serves an adapter, with observations packed and masks in the infos.
    """

    def __init__(
        self,
        first: Env[Any, Any],
        make: Callable[[], Any],
        count: int,
        processes: int,
        mode: AutoresetMode,
        *,
        packs: bool = False,
    ) -> None:
        self.num_envs, self.processes, self.autoreset_mode = count, processes, mode
        self.spec, self.render_mode = first.spec, first.render_mode
        self.metadata = {**first.metadata, "autoreset_mode": mode}
        space = self.single_observation_space = first.observation_space
        self.single_action_space = first.action_space
        self.observation_space = batch_space(space, count)
        self.action_space = batch_space(first.action_space, count)
        self._rows, self._layout, self.packs = share_out(count, processes), Layout(space), packs

        size, self._children = Results(self._layout, count, None).size, list[Child]()
        file = shared_file(size)
        try:
            buffer, ours = mmap.mmap(file, size), self._rows[0]
            for rows in self._rows[1:]:
                build = partial(build_shard, make, count, rows, mode, size)
                self._children.append(Child(name_of(first), build, rows, [file]))
            envs = [first, *(make() for _ in range(1, ours.stop))]
            self._shard = Shard(envs, Results(self._layout, count, buffer, ours), mode)
            self._results = Results(self._layout, count, buffer)
            for child in self._children:
                child.answer()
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
        return [ours, *[child.answer() for child in self._children]]

    def _observations(self) -> Any:
        obs = self._results.obs.copy()
        return obs if self.packs else self._layout.unpack_batch(obs)

    def _one_each(self, what: str, values: Any) -> Any:
        if len(values) != self.num_envs:
            raise UsageError(f"{what} has {len(values)} items, but there are {self.num_envs} envs.")
        return values
