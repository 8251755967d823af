"""Gradient steps on minibatches, each replayed as a single captured call."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import Captured, bucket_size
from rollick.rl.execution._adam import Adam
from rollick.rl.execution._columns import Minibatch, Stage

Loss: TypeAlias = Callable[[Minibatch, Mapping[str, Tensor]], Mapping[str, Tensor]]
"""Takes a minibatch's columns and the current settings, and returns named terms, one number a row.

The mean of the term called ``loss`` is minimised, and the means of all are reported. Only a term
called ``priority`` is not averaged: :meth:`Learner.step` returns it.
"""

# On a CPU, a large minibatch's gradient is summed over shards of about this many rows. A shard's
# activations fit in a core's cache, and cores share out shards far better than single operators.
_SHARD_ROWS = 1024
# A smaller one is halved if its rows times the weights come to this.
_WORK_TO_HALVE = 16_000_000


class DivergedError(RuntimeError):
    """A loss or a gradient became NaN or infinite."""


class Learner(nn.Module):
    """Minimises a loss with Adam.

    Either give :meth:`learn` a batch to pass over, or load its :attr:`stage`, call :meth:`step` on
    rows of your choice, and then :meth:`report`.

    Args:
        module: What the loss trains. It is in train mode only during a step.
        loss: The loss.
        window: How many consecutive rows must stay together, for a network with memory.
        max_grad_norm: The largest norm of a gradient, or ``None`` for no limit.
        epsilon: Adam's epsilon.
        rate: The name of the setting that is its learning rate.
        stage: Where its batches lie, if it shares them with another learner.
        capture: Whether the step is captured. If not, it runs in eager PyTorch.

    Attributes:
        optimizer: The optimiser, whose state is the learner's.
        stage: Holds the batch that steps read.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        *,
        window: int = 1,
        max_grad_norm: float | None = None,
        epsilon: float = 1e-5,
        rate: str = "learning_rate",
        stage: Stage | None = None,
        capture: bool = True,
    ) -> None:
        super().__init__()
        self.optimizer = Adam(module.parameters(), max_grad_norm=max_grad_norm, epsilon=epsilon)
        self._set_training, self._loss = module.eval().train, loss
        self._parameters_now, self._window, self._rate = module.parameters, window, rate
        self._trained = self._trainable()
        device = self.optimizer.steps.device
        self._is_on_cpu, self.stage = device.type == "cpu", stage or Stage(device)
        # Convolutions run in PyTorch, which has threads of its own, and batch norm wants all rows.
        is_whole = any(isinstance(one, nn.Conv2d | nn.BatchNorm1d) for one in module.modules())
        weights = len(self.optimizer.weights)
        self._rows_to_halve = math.inf if is_whole else max(_WORK_TO_HALVE / weights, 128)
        self._terms: list[str] = []
        self._versions = [-1]  # Lists, since setting a module's attribute is slow.
        self._results: list[NDArray[Any]] = []
        self._descend, self._differentiate, self._apply_gradient = (
            Captured(function, "Learning", device=device, enabled=capture)
            for function in (self._descend_at_once, self._gradient, self._update)
        )

    def learn(
        self,
        batch: SampleBatch,
        settings: Mapping[str, float],
        *,
        minibatch_size: int,
        epochs: int,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        """Pass over ``batch`` in shuffled minibatches of nearly equal size, and :meth:`report`.

        Args:
            batch: The columns that the loss reads.
            settings: Numbers that may change between calls. They include the learning rate.
            minibatch_size: The most rows in a gradient step.
            epochs: How many passes to make.
            rng: What shuffles the rows.
        """
        self.stage.load(batch, settings)
        self._results.clear()
        length = self._window
        windows, most = -(-len(batch) // length), max(minibatch_size // length, 1)
        count, size = -(-windows // most), min(most, bucket_size(windows))
        size += -size % self._shards(size * length)
        # Minibatches are padded to one size with rows of no weight, so that one capture serves.
        real = (windows > np.arange(size * count).reshape(size, count).T).repeat(length, axis=1)
        for _ in range(epochs):
            starts = np.resize(rng.permutation(windows), (size, count)).T * length
            rows = (starts[..., None] + np.arange(length)).reshape(count, -1)
            counts = real & (rows < len(batch))
            weights = np.divide(counts, counts.sum(axis=1, keepdims=True), dtype=np.float32)
            for minibatch in zip(np.minimum(rows, len(batch) - 1), weights, strict=True):
                self.step(*minibatch)
        return self.report()

    def step(self, rows: NDArray[np.int64], weights: NDArray[np.float32]) -> NDArray[Any] | None:
        """Take one step on some rows of the stage, and return their ``priority`` if there is one.

        Args:
            rows: Which rows.
            weights: Each row's share of the mean loss.
        """
        if not self._results or self._versions[0] != self.stage.version:
            self._prepare()
        shards = self._shards(len(rows))
        if shards == 1 or len(rows) % (shards * self._window):
            means, *priorities = self._descend(rows, weights)
        else:
            calls = list(zip(rows.reshape(shards, -1), weights.reshape(shards, -1), strict=True))
            gradients, sums, *parts = zip(*self._differentiate.map(calls), strict=True)
            totals = reduce(operator.iadd, gradients), reduce(operator.iadd, sums)
            (means,), priorities = self._apply_gradient(*totals), [*map(np.concatenate, parts)]
        self._results.append(means)
        return priorities[0] if priorities else None

    def set_window(self, rows: int) -> None:
        """Change how many consecutive rows stay together. The next step is captured anew."""
        self._window, self._versions[0] = rows, -1

    def shares_out(self, rows: int) -> bool:
        """Tell whether the loss would see a minibatch of so many rows in several shards."""
        return self._shards(rows) > 1

    def report(self) -> dict[str, float]:
        """Return the mean of each of the loss's terms, and of ``grad_norm``, since the last report.

        Raises:
            DivergedError: If one of those is not finite. The weights are then unusable.
        """
        if not self._results:
            return {}
        means = dict(zip(self._terms, np.mean(self._results, axis=0).tolist(), strict=True))
        self._results.clear()
        if self.optimizer.adopt_parameters():
            raise UsageError(
                "The model assigns to a weight's .data as it runs. Change it in place."
            )
        if broken := [name for name, mean in means.items() if not np.isfinite(mean)]:
            raise DivergedError(
                f"Learning diverged: {', '.join(broken)} became NaN or infinite. "
                "Lower learning_rate, or look for huge observations or rewards."
            )
        return means

    def _prepare(self) -> None:
        if self._trainable() != self._trained:
            raise UsageError(
                "The model's layers were replaced, frozen or thawed after its trainer was built. "
                "Do that in the model's constructor."
            )
        self.optimizer.adopt_parameters()
        if self._versions[0] != self.stage.version:
            self._versions[0] = self.stage.version
            for captured in (self._descend, self._differentiate, self._apply_gradient):
                captured.forget()

    def _trainable(self) -> list[int]:
        return [id(parameter) for parameter in self._parameters_now() if parameter.requires_grad]

    def _shards(self, rows: int) -> int:
        wanted = max(rows // _SHARD_ROWS, 1 + (rows >= self._rows_to_halve))
        return max(min(wanted, rows // self._window), 1) if self._is_on_cpu else 1

    def _descend_at_once(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        gradient, sums, *priorities = self._gradient(rows, weights)
        return *self._update(gradient, sums), *priorities

    @torch.enable_grad()
    def _gradient(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        self._set_training(True)
        try:
            terms = dict(self._loss(self.stage.take(rows), self.stage.settings))
        finally:
            self._set_training(False)
        priorities = [terms.pop("priority").detach()] if "priority" in terms else []
        self._terms = [*terms, "grad_norm"]
        gradient = self.optimizer.gradient((terms["loss"] * weights).sum())
        with torch.no_grad():
            # The last row sums the weights, which need not come to 1.
            table = torch.cat([*terms.values(), torch.ones_like(weights)]).view(len(terms) + 1, -1)
        return gradient, (table * weights).sum(1), *priorities

    def _update(self, gradient: Tensor, sums: Tensor) -> tuple[Tensor]:
        norm = self.optimizer.step(gradient, self.stage.settings[self._rate])
        return (torch.cat([sums[:-1] / sums[-1], norm.view(1)]),)
