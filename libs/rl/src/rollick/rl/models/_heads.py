"""The built-in heads: one for each way in which algorithms describe a choice of action."""

import math
from typing import Any, Literal

import torch
from gymnasium.spaces import Space
from pydantic import Field
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.rl._settings import Integer, Real, Settings, load_class
from rollick.rl.models._actions import ActionHead
from rollick.rl.models._autoregressive import AutoregressiveHead
from rollick.rl.models._config import MAX_STD, ModelConfig
from rollick.rl.models._distributions import (
    Categorical,
    Deterministic,
    Gaussian,
    Joint,
    SquashedGaussian,
)


class HeadConfig(Settings):
    """What an algorithm needs the network's outputs to mean."""

    kind: Literal["stochastic", "squashed", "deterministic", "q_values"] = Field(
        default="stochastic",
        description="A Gaussian with one learned deviation, a squashed Gaussian, a single action, "
        "or the value of each action. The first two have a categorical for each branch.",
    )
    dueling: bool = Field(default=False, description="Whether a state's value is learned apart.")
    atoms: Integer = Field(default=1, gt=0, description="Points in the distribution of a value.")
    value_range: tuple[Real, Real] = Field(default=(-10, 10), description="Where those points lie.")

    def build(self, space: Space[Any], model: ModelConfig) -> ActionHead:
        """Return a new head for an action space.

        Raises:
            rollick.envs.UsageError: If this kind of head cannot act in that space.
        """
        if self.kind != "stochastic":
            if model.distribution is not None or model.action_reach != 1:
                raise UsageError(
                    "model.distribution and model.action_reach need an algorithm that learns from "
                    "log-probabilities, such as ppo."
                )
            if self.kind == "q_values":
                return QValueHead(space, self)
            return _SquashedHead(space) if self.kind == "squashed" else _DeterministicHead(space)
        if model.distribution is None:
            return _StochasticHead(space, model)
        if model.distribution == "autoregressive":
            return AutoregressiveHead(_StochasticHead(space, model), model.action_reach)
        head: ActionHead = load_class(model.distribution, ActionHead, "model.distribution")(space)
        return head


class QValueHead(ActionHead):
    """Reads outputs as the value of each choice in each branch, which also serves as its logit.

    Args:
        space: An action space with no continuous dimension.
        config: Whether values are dueling, and distributional.

    Attributes:
        support: The values that the atoms stand for.
    """

    support: Tensor

    def __init__(self, space: Space[Any], config: HeadConfig) -> None:
        super().__init__(space)
        if self.continuous:
            raise UsageError(
                f"Q-learning tries every action, so it cannot act in {space}. Use sac or ppo."
            )
        self._atoms, self._dueling = config.atoms, config.dueling
        self.size = (math.prod(self.table_shape) + config.dueling) * config.atoms
        support = torch.linspace(*config.value_range, config.atoms)
        self.register_buffer("support", support, persistent=False)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Joint:
        """Return the softmax of the values, whose mode is the greedy action."""
        return Joint(None, self.categorical(self.values(outputs), mask))

    def table(self, outputs: Tensor) -> Tensor:
        """Return ``(rows, branches, choices, atoms)``: a value, or logits over the support."""
        shape = -1, *self.table_shape, self._atoms
        if not self._dueling:
            return outputs.view(shape)
        state, advantages = torch.split(outputs, [self._atoms, self.size - self._atoms], 1)
        table = advantages.reshape(shape)
        return table + (state.reshape(-1, 1, 1, self._atoms) - table.mean(2, keepdim=True))

    def values(self, outputs: Tensor) -> Tensor:
        """Return the expected value of every choice, ``(rows, branches, choices)``."""
        table = self.table(outputs)
        return table.squeeze(3) if self._atoms == 1 else (table.softmax(3) * self.support).sum(3)


class _Hybrid(ActionHead):
    """Takes ``per_dimension`` outputs for each continuous dimension, and then the logits."""

    def __init__(self, space: Space[Any], per_dimension: int, reach: float = 1.0) -> None:
        super().__init__(space, reach)
        self._cut = per_dimension * self.continuous
        self.size = self._cut + math.prod(self.table_shape)

    def _discrete(self, outputs: Tensor, mask: Tensor | None) -> Categorical | None:
        return self.categorical(outputs[:, self._cut :], mask) if self.branches else None

    def _check_bounded(self) -> None:
        if not self.is_bounded:
            raise UsageError(
                f"This algorithm squashes actions between their bounds, but {self.layout.space} "
                "has none. Give the space bounds, or use ppo."
            )


class _StochasticHead(_Hybrid):
    def __init__(self, space: Space[Any], model: ModelConfig) -> None:
        super().__init__(space, 1, model.action_reach)
        if self.continuous:
            share = torch.full((self.continuous,), model.initial_std / MAX_STD)
            self.spread = nn.Parameter(share.logit())

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Joint:
        gaussian = Gaussian(outputs[:, : self._cut], self._std()) if self.continuous else None
        return Joint(gaussian, self._discrete(outputs, mask))

    def metrics(self) -> dict[str, float]:
        return {"action_std": self._std().detach().mean().item()} if self.continuous else {}

    def _std(self) -> Tensor:
        # A sigmoid, because a clamp would also stop the deviation from narrowing again.
        return MAX_STD * self.spread.sigmoid()


class _SquashedHead(_Hybrid):
    def __init__(self, space: Space[Any]) -> None:
        super().__init__(space, 2)
        self._check_bounded()

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Joint:
        squashed = None
        if self.continuous:
            mean, log_std = outputs[:, : self._cut].chunk(2, 1)
            squashed = SquashedGaussian(mean, log_std.clamp(-20.0, 2.0))
        return Joint(squashed, self._discrete(outputs, mask))


class _DeterministicHead(_Hybrid):
    def __init__(self, space: Space[Any]) -> None:
        super().__init__(space, 1)
        if self.branches:
            raise UsageError(
                f"This algorithm climbs the critic's slope in the action, and {space} has discrete "
                "choices, which have none. Use sac, ppo or dqn."
            )
        self._check_bounded()

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Joint:
        return Joint(Deterministic(outputs.tanh()), None)
