"""Gradient steps on minibatches, each replayed as a single captured call."""

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import Captured, bucket_size
from rollick.rl.execution._adam import Adam

Loss: TypeAlias = Callable[[Mapping[str, Tensor], Mapping[str, Tensor]], Mapping[str, Tensor]]
"""Takes a minibatch's columns and the current settings, and returns named terms, one number a row.

The mean of the term called ``loss`` is minimised, and the means of all are reported.
"""

# On a CPU, a large minibatch's gradient is summed over shards of about this many rows. A shard's
# activations fit in a core's cache, and cores share out shards far better than single operators.
_SHARD_ROWS = 1024


class DivergedError(RuntimeError):
    """A loss or a gradient became NaN or infinite."""


class Learner(nn.Module):
    """Minimises a loss over batches, in shuffled minibatches.

    Args:
        module: What the loss trains. It is in train mode only during a step.
        loss: The loss.
        minibatch_size: The most rows in a gradient step.
        max_grad_norm: The largest norm of a gradient, or ``None`` for no limit.
        capture: Whether the step is captured. If not, it runs in eager PyTorch.

    Attributes:
        optimizer: The optimiser, whose state is the learner's.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        *,
        minibatch_size: int,
        max_grad_norm: float | None = None,
        capture: bool = True,
    ) -> None:
        super().__init__()
        self.optimizer = Adam(module.parameters(), max_grad_norm=max_grad_norm)
        self._set_training, self._loss, self._minibatch_size = module.train, loss, minibatch_size
        self._parameters_now = module.parameters
        self._trained = self._trainable()
        self._device = self.optimizer.steps.device
        # The step reads these where they lie, so a call passes only row numbers.
        self._columns: dict[str, Tensor] = {}
        self._settings: dict[str, Tensor] = {}
        self._terms: list[str] = []
        self._descend, self._differentiate, self._step = (
            Captured(function, "Learning", device=self._device, enabled=capture)
            for function in (self._descend_at_once, self._gradient, self._update)
        )

    def learn(
        self,
        batch: SampleBatch,
        settings: Mapping[str, float],
        *,
        epochs: int,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        """Pass over ``batch`` in minibatches of nearly equal size.

        Args:
            batch: The columns that the loss reads.
            settings: Numbers that may change between calls. They include ``learning_rate``.
            epochs: How many passes to make.
            rng: What shuffles the rows.

        Returns:
            The mean of each of the loss's terms, and of ``grad_norm``.

        Raises:
            DivergedError: If one of those is not finite. The weights are then unusable.
        """
        if self._trainable() != self._trained:
            raise UsageError(
                "The model's layers were replaced, frozen or thawed after its trainer was built. "
                "Do that in the model's constructor."
            )
        self.optimizer.adopt_parameters()
        self._hold(batch, settings)
        count = -(-len(batch) // self._minibatch_size)
        size = min(self._minibatch_size, bucket_size(len(batch)))
        descend: Callable[..., list[NDArray[Any]]] = self._descend
        if self._device.type == "cpu" and size // _SHARD_ROWS > 1:
            shards = size // _SHARD_ROWS
            descend, size = partial(self._descend_in_shards, shards), size + -size % shards
        # Minibatches are padded to one size with rows of no weight, so that one capture serves.
        real = len(batch) > np.arange(size * count).reshape(size, count).T
        weights = (real / real.sum(axis=1, keepdims=True)).astype(np.float32, order="C")
        results = []
        for _ in range(epochs):
            rows = np.resize(rng.permutation(len(batch)), (size, count)).T
            results += [descend(*minibatch)[0] for minibatch in zip(rows, weights, strict=True)]
        if self.optimizer.adopt_parameters():
            raise UsageError(
                "The model assigns to a weight's .data as it runs. Change it in place."
            )
        means = dict(zip(self._terms, np.mean(results, axis=0).tolist(), strict=True))
        if broken := [name for name, mean in means.items() if not np.isfinite(mean)]:
            raise DivergedError(
                f"Learning diverged: {', '.join(broken)} became NaN or infinite. "
                "Lower learning_rate, or look for huge observations or rewards."
            )
        return means

    def _trainable(self) -> list[int]:
        return [id(parameter) for parameter in self._parameters_now() if parameter.requires_grad]

    def _hold(self, batch: SampleBatch, settings: Mapping[str, float]) -> None:
        if self._columns.keys() != set(batch) or self._settings.keys() != settings.keys():
            self._columns = {name: torch.empty(0, device=self._device) for name in batch}
            self._settings = {name: torch.zeros((), device=self._device) for name in settings}
            self._forget()
        for name, column in batch.columns.items():
            if len(self._columns[name]) < len(column):
                self._columns[name] = self._allocate(column)
                self._forget()
            room = self._columns[name][: len(column)]
            if room.is_cuda:
                room.copy_(torch.from_numpy(column))
            else:
                # PyTorch's copy would leave a thread spinning on a core that the shards need.
                room.numpy()[...] = column
        for name, value in settings.items():
            self._settings[name].fill_(value)

    def _forget(self) -> None:
        for captured in (self._descend, self._differentiate, self._step):
            captured.forget()

    def _allocate(self, column: NDArray[Any]) -> Tensor:
        """Return room for this column, and for the somewhat longer ones that may follow."""
        shape = len(column) * 5 // 4, *column.shape[1:]
        return torch.empty(shape, dtype=torch.from_numpy(column).dtype, device=self._device)

    def _descend_in_shards(
        self, count: int, rows: NDArray[Any], weights: NDArray[Any]
    ) -> list[NDArray[Any]]:
        shards = list(zip(rows.reshape(count, -1), weights.reshape(count, -1), strict=True))
        gradients, means = zip(*self._differentiate.map(shards), strict=True)
        return self._step(reduce(operator.iadd, gradients), reduce(operator.iadd, means))

    def _descend_at_once(self, rows: Tensor, weights: Tensor) -> tuple[Tensor]:
        return self._update(*self._gradient(rows, weights))

    @torch.enable_grad()
    def _gradient(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        minibatch = {name: column.index_select(0, rows) for name, column in self._columns.items()}
        self._set_training(True)
        try:
            terms = self._loss(minibatch, self._settings)
        finally:
            self._set_training(False)
        self._terms = [*terms, "grad_norm"]
        gradient = self.optimizer.gradient((terms["loss"] * weights).sum())
        with torch.no_grad():
            return gradient, (torch.cat(list(terms.values())).view(len(terms), -1) * weights).sum(1)

    def _update(self, gradient: Tensor, means: Tensor) -> tuple[Tensor]:
        norm = self.optimizer.step(gradient, self._settings["learning_rate"])
        return (torch.cat([means, norm.view(1)]),)
