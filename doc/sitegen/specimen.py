"""Hints of each awkward form. Their pages are built and read whenever the site is."""

from dataclasses import dataclass

import torch
from gymnasium.spaces import Box, Space


def function(bare: Space, subscripted: Space[int], optional: Box | None) -> torch.Tensor:
    """Take each form."""


def postponed(bare: "Space", subscripted: "Space[int]", optional: "Box | None") -> "torch.Tensor":
    """Take each form as a string."""


@dataclass
class Class(torch.nn.Module):
    """Holds each form."""

    bare: Space
    subscripted: Space[int]
    optional: Box | None

    @property
    def tensor(self) -> torch.Tensor:
        """The last form."""
