"""Slow copies of networks, for bootstrapping."""

from typing import Any

from torch import nn

from rollick.rl.execution._adam import flatten_parameters
from rollick.rl.execution._learner import Learner


class Target(nn.Module):
    """A copy of a network that follows it slowly. It shares nothing, and stays in eval mode.

    Args:
        twin: A newly built network of the same architecture, which becomes the copy.
        online: The network to follow.
        learner: What trains ``online``. Its module must be ``online``, or start with it.

    Attributes:
        network: The copy.
    """

    def __init__(self, twin: nn.Module, online: nn.Module, learner: Learner) -> None:
        super().__init__()
        self.network: Any = twin.to(learner.optimizer.weights.device).eval()
        twin.load_state_dict(online.state_dict())
        ours = flatten_parameters([one for one in twin.parameters() if one.requires_grad])
        twin.requires_grad_(False)
        self._vectors = ours, learner.optimizer.weights[: len(ours)]
        saved = twin.state_dict()
        buffers = zip(twin.named_buffers(), online.buffers(), strict=True)
        self._statistics = [(copy, real) for (name, copy), real in buffers if name in saved]
        pairs = zip(twin.parameters(), online.parameters(), strict=True)
        self._statistics += [(a.detach(), b.detach()) for a, b in pairs if not b.requires_grad]

    def follow(self, rate: float = 1.0) -> None:
        """Move the weights this share of the way, and copy statistics such as batch norm's."""
        ours, theirs = self._vectors
        if ours.is_cuda:
            ours.lerp_(theirs, rate)
        elif rate == 1:
            ours.numpy()[:] = theirs.numpy()
        else:
            # In NumPy, as PyTorch would leave a thread spinning on a core that the step needs.
            array = ours.numpy()
            gap = theirs.numpy() - array
            gap *= rate
            array += gap
        for copy, real in self._statistics:
            copy.copy_(real)
