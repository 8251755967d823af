"""Attention over sets of varying size."""

import math

import torch
from torch import Tensor, nn


class SetAttention(nn.Module):
    """Lets the members of a set attend to each other, and returns their mean.

    Neither the order of the members nor the padding among them changes the result.

    Args:
        width: The size of a member's embedding, and of the result.
        heads: The number of attention heads, which divides ``width``.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """Summarise ``(rows, n, width)`` members. ``present`` is 1 or 0 for each, ``(rows, n)``."""
        rows, count, width = members.shape
        members = _standardized(members)
        queries, keys, values = (
            part.reshape(rows, count, self._heads, -1).transpose(1, 2)
            for part in self.project(members).chunk(3, 2)
        )
        scores = queries @ keys.transpose(2, 3) * (1 / math.sqrt(width // self._heads))
        weights = (scores + (present.view(rows, 1, 1, count) - 1) * 1e9).softmax(3)
        attended = (weights @ values).transpose(1, 2).reshape(rows, count, width)
        mixed = _standardized(members + self.mix(attended)) * present.unsqueeze(2)
        return mixed.sum(1) / present.sum(1, keepdim=True).clamp(min=1.0)


def _standardized(x: Tensor) -> Tensor:
    centered = x - x.mean(-1, keepdim=True)
    return centered / torch.sqrt((centered * centered).mean(-1, keepdim=True) + 1e-5)
