"""Between raw actions, which networks deal in, and members of an action space."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.envs.spaces import Entities, Layout, branches, split
from rollick.rl.models._distributions import ActionDistribution, Categorical, side_by_side

# Some envs write "unbounded" as the largest float.
_LARGEST_REAL_BOUND = 1e30


class ActionHead(nn.Module, ABC):
    """Reads a network's outputs as a distribution, and a draw from it as an env's action.

    For a distribution of your own, subclass this, set :attr:`size`, write :meth:`forward`, and name
    the class in ``model.distribution``. It is built as ``cls(action_space)``, and may have weights.

    Args:
        space: The action space.
        reach: The raw value that stands for a bounded dimension's upper bound.

    Attributes:
        size: How many outputs it needs from the network.
        layout: How members of the space are packed.
        continuous: The number of continuous dimensions.
        branches: The number of choices in each discrete branch.
        width: The number of columns in a raw action.
        is_bounded: Whether every continuous dimension has two bounds.
    """

    size: int
    _least: Tensor
    _greatest: Tensor
    _slots: Tensor
    _is_choice: Tensor
    _owners: Tensor
    _choices: Tensor

    def __init__(self, space: Space[Any], reach: float = 1.0) -> None:
        super().__init__()
        self.layout, self.branches = Layout(space), branches(space)
        leaves = [leaf for _, leaf in self.layout.leaves]
        if any(isinstance(leaf, Entities) for leaf in leaves):
            raise UsageError(f"Actions need a fixed size, but this env's are {space}.")
        self.continuous = sum(math.prod(leaf.shape) for leaf in leaves if isinstance(leaf, Box))
        self.width = self.continuous + len(self.branches)
        self._leaves: Any = nn.ModuleList()
        next_column = {True: 0, False: self.continuous}
        for leaf in leaves:
            is_box = isinstance(leaf, Box)
            part = _Leaf(leaf, next_column[is_box], reach)
            self._leaves.append(part)
            next_column[is_box] = part.columns.stop
        self.is_bounded = all(leaf.is_bounded for leaf in self._leaves)

        reaches = torch.full((2, self.width), _LARGEST_REAL_BOUND) * torch.tensor([[-1], [1]])
        for box in self._boxes():
            bounds = np.stack([box.low.numpy(), box.high.numpy()])
            reaches[:, box.columns] = torch.from_numpy(box.undo(bounds))
        _keep(self, _least=reaches[0], _greatest=reaches[1])

        # Branches are padded to the longest, so that one operator serves them all.
        sizes = torch.tensor(self.branches, dtype=torch.int64)
        is_choice = torch.arange(max(self.branches, default=0)) < sizes[:, None]
        owners, choices = is_choice.nonzero(as_tuple=True)
        slots = is_choice.flatten().cumsum(0) - 1
        _keep(self, _slots=slots, _is_choice=is_choice, _owners=owners, _choices=choices.float())
        self._is_padded = len(set(self.branches)) > 1

    @property
    def table_shape(self) -> tuple[int, int]:
        """The number of branches, and of choices in the longest."""
        return len(self.branches), max(self.branches, default=0)

    @property
    def scales(self) -> NDArray[np.float32]:
        """How many of the env's units a raw unit is, in each continuous dimension."""
        radii = [box.radius.numpy(force=True) for box in self._boxes()]
        joined = np.concatenate([np.zeros(0, np.float32), *radii])
        return np.where(joined, joined, 1)

    @abstractmethod
    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        """Return the distribution that ``outputs``, of shape ``(rows, size)``, describe."""

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        """Return a mask in the shape of :attr:`table_shape`, false in a branch's padding too."""
        if mask is None:
            return self._is_choice if self._is_padded else None
        if not self._is_padded:
            return mask.view(-1, *self.table_shape)
        return mask.index_select(1, self._slots).view(-1, *self.table_shape) & self._is_choice

    def categorical(self, logits: Tensor, mask: Tensor | None) -> Categorical:
        """Return the branches' distribution, given a logit for each cell of :attr:`table_shape`."""
        return Categorical(logits.reshape(-1, *self.table_shape), self.allowed(mask))

    def to_env(self, actions: Tensor) -> list[Tensor]:
        """Turn raw actions into members of the space: a tensor for each of its leaves."""
        return [leaf(actions) for leaf in self._leaves]

    def from_env(self, actions: NDArray[Any]) -> NDArray[np.float32]:
        """Turn packed members of the space into raw actions."""
        raw = np.empty((len(actions), self.width), np.float32)
        for leaf, values in zip(self._leaves, split(actions), strict=True):
            raw[:, leaf.columns] = leaf.undo(values.reshape(len(actions), -1))
        return raw

    def clip(self, actions: Tensor) -> Tensor:
        """Return raw actions within the bounds, as the env gets them."""
        return actions.clamp(self._least, self._greatest) if self.continuous else actions

    def embed(self, actions: Tensor) -> Tensor:
        """Return raw actions as a network's input, with each choice one-hot."""
        blocks = [actions[:, : self.continuous]] if self.continuous else []
        if self.branches:
            chosen = actions[:, self.continuous :].index_select(1, self._owners)
            blocks.append((chosen == self._choices).float())
        return side_by_side(blocks)

    def metrics(self) -> dict[str, float]:
        """Return numbers about the head that are worth logging."""
        return {}

    def _boxes(self) -> list[Any]:
        return [leaf for leaf in self._leaves if hasattr(leaf, "radius")]


class _Leaf(nn.Module):
    """The columns of a raw action that one Box or discrete space takes."""

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor
    start: Tensor

    def __init__(self, space: Any, first_column: int, reach: float) -> None:
        super().__init__()
        self._shape, self._is_box = space.shape, isinstance(space, Box)
        self._whole_numbers, self.is_bounded = space.dtype.kind != "f", True
        self.columns = slice(first_column, first_column + math.prod(space.shape))
        if not self._is_box:
            start = np.ravel(getattr(space, "start", 0)).astype(np.int64)
            self._is_shifted = bool(start.any())
            _keep(self, start=torch.tensor(start))
            return
        low, high = (
            np.clip(bound.astype(np.float64).ravel(), -_LARGEST_REAL_BOUND, _LARGEST_REAL_BOUND)
            for bound in (space.low, space.high)
        )
        bounded = np.maximum(-low, high) < _LARGEST_REAL_BOUND
        self.is_bounded = bool(bounded.all())
        constants = {
            "low": _round_towards(low, high),
            "high": _round_towards(high, low),
            "center": np.where(bounded, (low + high) / 2, np.clip(0, low, high)),
            "radius": np.where(bounded, (high - low) / (2 * reach), 1),
        }
        _keep(self, **{k: torch.tensor(one, dtype=torch.float32) for k, one in constants.items()})

    def forward(self, actions: Tensor) -> Tensor:
        values = actions[:, self.columns]
        if self._is_box:
            values = (values * self.radius + self.center).clamp(self.low, self.high)
            values = (values + 0.5).floor().long() if self._whole_numbers else values
        else:
            values = values.long() + self.start if self._is_shifted else values.long()
        return values.reshape(len(actions), *self._shape)

    def undo(self, values: NDArray[Any]) -> Any:
        if not self._is_box:
            return values - self.start.numpy(force=True)
        center, radius = self.center.numpy(force=True), self.radius.numpy(force=True)
        return (values - center) / np.where(radius, radius, 1)


def _keep(module: nn.Module, **constants: Tensor) -> None:
    """Register tensors that follow from the space, and so need not be saved."""
    for name, tensor in constants.items():
        module.register_buffer(name, tensor.contiguous(), persistent=False)


def _round_towards(bound: NDArray[np.float64], inside: NDArray[np.float64]) -> NDArray[Any]:
    """Round a bound to float32 without stepping outside the space."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * np.sign(inside - bound) < 0
    return np.where(outside, np.nextafter(rounded, inside.astype(np.float32)), rounded)
