"""Fitted Q evaluation (Le et al., 2019), with Retrace's targets (Munos et al., 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Inference, Learner, Minibatch, discounted_sums
from rollick.rl.models import ModelConfig, dense

_MODEL = ModelConfig(hidden=(64, 64), activation="silu", init="uniform")
_ROWS_PER_ROUND = 25_000
_LEAST_ROUNDS, _MOST_ROUNDS = 100, 600
_STEPS_PER_ROUND, _MINIBATCH_SIZE, _LEARNING_RATE = 40, 256, 3e-3


def fit_values(
    steps: SampleBatch, lengths: NDArray[np.int64], gamma: float, rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return a model's value, under the target policy, of each step's action and observation.

    As for importance sampling, an episode's return stops at a time limit. So the model is told the
    step's number.

    Args:
        steps: What :meth:`TargetPolicy.read` returned for whole episodes, end to end.
        lengths: Their lengths.
        gamma: The discount.
        rng: Groups the episodes, and draws the minibatches.
    """
    inputs = np.column_stack([steps["features"], steps["t"], np.log1p(steps["t"])])
    inputs = ((inputs - inputs.mean(0)) / (inputs.std(0) + 1e-6)).astype(np.float32)
    discounts = np.full(len(steps), gamma)
    discounts[np.cumsum(lengths) - 1] = 0
    returns = discounted_sums(steps["rewards"], discounts)
    model = _Model(inputs.shape[1] + steps["actions"].shape[1], returns.mean(), returns.std() or 1)
    steps = steps.replace(features=inputs, discounts=discounts, returns=returns)

    # Logged rewards are followed for as long as the target might have acted as the log did.
    traces = np.zeros(len(steps))
    if "log_ratios" in steps:
        traces = discounts * np.roll(np.exp(np.minimum(steps["log_ratios"], 0)), -1)
    # Each round works on some of the episodes, so its cost does not grow with the data.
    count = min(-(-len(steps) // _ROWS_PER_ROUND), len(lengths))
    owners = (rng.permutation(len(lengths)) % count).repeat(lengths)
    order = np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])
    # A round may carry values back by only one step.
    reach = min(lengths.max(), 3 / max(1 - gamma, 1e-9))
    rounds = int(np.clip(1.5 * reach, _LEAST_ROUNDS, _MOST_ROUNDS))
    for done in range(rounds):
        part = steps.take(rows := order[done % count])
        targets = part["returns"]
        if done:
            q, v = model.values(part)
            errors = part["rewards"] + part["discounts"] * np.roll(v, -1) - q
            targets = q + discounted_sums(errors, traces[rows])
        model.fit(part, targets, _LEARNING_RATE * (1 - done / rounds), rng)
    return model.values(steps)


class _Model:
    def __init__(self, width: int, center: float, spread: float) -> None:
        self._layers, self._center, self._spread = dense(width, 1, _MODEL), center, spread
        self._learner = Learner(self._layers, self._loss)
        self._infer = Inference(self._values, "The model", rows=1024, device=torch.device("cpu"))

    def fit(
        self, steps: SampleBatch, targets: NDArray[Any], rate: float, rng: np.random.Generator
    ) -> None:
        rows = rng.integers(len(steps), size=_STEPS_PER_ROUND * _MINIBATCH_SIZE)
        wanted = ((targets[rows] - self._center) / self._spread).astype(np.float32)
        batch = steps.select("features", "actions").take(rows).replace(wanted=wanted)
        settings = {"learning_rate": rate}
        self._learner.learn(batch, settings, minibatch_size=_MINIBATCH_SIZE, epochs=1, rng=rng)

    def values(self, steps: SampleBatch) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        found = self._infer(**steps.select("features", "actions", "options", "chances").columns)
        q, v = (one.astype(np.float64) * self._spread + self._center for one in found)
        return q, v

    def _q(self, features: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self._layers(torch.cat([features, actions], 1))
        return values.squeeze(1)

    def _loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        error = self._q(batch["features"], batch["actions"]) - batch["wanted"]
        return {"loss": error * error}

    def _values(self, batch: Minibatch) -> list[Tensor]:
        features, options = batch["features"], batch["options"]
        each = [self._q(features, options[:, n]) for n in range(options.shape[1])]
        v = (torch.stack(each, 1) * batch["chances"]).sum(1)
        return [self._q(features, batch["actions"]), v]
