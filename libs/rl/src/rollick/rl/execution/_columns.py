"""A batch's columns as the tensors that captured functions read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs.spaces import split
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import Captured

Minibatch: TypeAlias = Mapping[str, Any]
"""Some rows of a batch, by column: a tensor, or for nested observations a list of the leaves."""


class Stage:
    """Holds a batch and its settings on a device, where captured steps read them in place.

    Args:
        device: Where to hold them.

    Attributes:
        settings: Numbers that may change from batch to batch.
        version: Rises whenever the tensors are replaced, which makes captures stale.
    """

    def __init__(self, device: torch.device) -> None:
        self.settings: dict[str, Tensor] = {}
        self.version = 0
        self._device = device
        self._columns: dict[str, list[Tensor]] = {}

    def load(self, batch: SampleBatch, settings: Mapping[str, float], room: int = 0) -> None:
        """Copy a batch in. ``room`` is the most rows that later ones will have, if known."""
        if self._columns.keys() != set(batch) or self.settings.keys() != settings.keys():
            self._columns = {name: [] for name in batch}
            self.settings = {name: torch.zeros((), device=self._device) for name in settings}
        for name, column in batch.columns.items():
            leaves = split(column)
            if not self._columns[name] or len(self._columns[name][0]) < len(column):
                rows = max(room, len(column)) if room else len(column) * 5 // 4
                self._columns[name] = [self._allocate(leaf, rows) for leaf in leaves]
                self.version += 1
            for tensor, leaf in zip(self._columns[name], leaves, strict=True):
                if tensor.is_cuda:
                    tensor[: len(leaf)].copy_(torch.from_numpy(np.ascontiguousarray(leaf)))
                else:
                    # PyTorch's copy would leave a thread spinning on a core that the step needs.
                    tensor.numpy()[: len(leaf)] = leaf
        for name, value in settings.items():
            self.settings[name].fill_(value)

    def take(self, rows: Tensor) -> Minibatch:
        """Return some of the rows."""
        return {
            name: _regrouped([leaf.index_select(0, rows) for leaf in leaves])
            for name, leaves in self._columns.items()
        }

    def _allocate(self, leaf: NDArray[Any], rows: int) -> Tensor:
        dtype = torch.from_numpy(np.empty(0, leaf.dtype)).dtype
        return torch.empty((rows, *leaf.shape[1:]), dtype=dtype, device=self._device)


class Inference:
    """Runs a function over whole batches, without gradients, in captured chunks of one size.

    Args:
        function: Takes a :data:`Minibatch`, and returns tensors with a row for each of its rows.
        name: What a log line calls it.
        rows: The rows in a chunk.
        device: Where its tensors are.
        capture: Whether it is captured. If not, it runs in eager PyTorch.
    """

    def __init__(
        self,
        function: Callable[[Minibatch], Sequence[Tensor]],
        name: str,
        *,
        rows: int,
        device: torch.device,
        capture: bool = True,
    ) -> None:
        self._function, self._rows = function, rows
        self._captured = Captured(self._run, name, device=device, enabled=capture)
        self._leaf_counts: dict[str, int] = {}

    def __call__(self, **columns: NDArray[Any] | None) -> list[NDArray[Any]]:
        """Return the function's results for these columns. One that is ``None`` is left out."""
        leaves = {name: split(column) for name, column in columns.items() if column is not None}
        counts = {name: len(parts) for name, parts in leaves.items()}
        if list(counts.items()) != list(self._leaf_counts.items()):
            self._leaf_counts = counts
            self._captured.forget()
        arrays = [leaf for parts in leaves.values() for leaf in parts]
        count, size = len(arrays[0]), self._rows
        chunks = [[one[start : start + size] for one in arrays] for start in range(0, count, size)]
        if count % size:
            chunks[-1] = [one[np.arange(size) % len(one)] for one in chunks[-1]]
        results = zip(*self._captured.map(chunks), strict=True)
        return [np.concatenate(parts)[:count] for parts in results]

    @torch.no_grad()
    def _run(self, *tensors: Tensor) -> Sequence[Tensor]:
        rest = iter(tensors)
        counts = self._leaf_counts.items()
        return self._function(
            {key: _regrouped([next(rest) for _ in range(n)]) for key, n in counts}
        )


def _regrouped(leaves: list[Tensor]) -> Any:
    return leaves[0] if len(leaves) == 1 else leaves
