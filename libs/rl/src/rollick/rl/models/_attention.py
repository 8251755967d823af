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
        mixed = self.attend(members, None, present.unsqueeze(1)) * present.unsqueeze(2)
        return mixed.sum(1) / present.sum(1, keepdim=True).clamp(min=1.0)

    def attend(self, members: Tensor, others: Tensor | None, visible: Tensor) -> Tensor:
        """Return each member, mixed with what it sees.

        Args:
            members: Who looks, ``(rows, n, width)``.
            others: What they look at, of the same shape. By default, each other.
            visible: 1 where a member may see another, ``(rows, n, n)`` or ``(rows, 1, n)``.
        """
        rows, count, width = members.shape
        members, visible = _standardized(members), visible.unsqueeze(1)
        parts = self.project(members).chunk(3, 2)
        if others is not None:
            parts = parts[0], *self.project(_standardized(others)).chunk(3, 2)[1:]
        queries, keys, values = (
            part.reshape(rows, count, self._heads, -1).transpose(1, 2) for part in parts
        )
        scores = queries @ keys.transpose(2, 3) * (1 / math.sqrt(width // self._heads))
        # A member with nobody in sight would otherwise see everybody alike.
        weights = (scores + (visible - 1) * 1e9).softmax(3) * visible
        attended = (weights @ values).transpose(1, 2).reshape(rows, count, width)
        return _standardized(members + self.mix(attended))


def _standardized(x: Tensor) -> Tensor:
    centered = x - x.mean(-1, keepdim=True)
    return centered / torch.sqrt((centered * centered).mean(-1, keepdim=True) + 1e-5)
