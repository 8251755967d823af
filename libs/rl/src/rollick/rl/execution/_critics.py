"""Networks that judge a policy's states or actions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollick.rl.models import Trunk, dense
from rollick.rl.policy import Policy

# Without a hidden layer, a value could only be linear in the action.
_LEAST_HIDDEN = (256,)


class StateCritic(nn.Module):
    """Estimates the value of an observation, once for each reward signal.

    Args:
        policy: Whose observations, and whose kind of network.
        signals: The number of reward signals.

    Attributes:
        trunk: A trunk of its own, or ``None`` if ``model.shared`` has it read the policy's.
        dense: From the trunk's features to ``(rows, signals)``.
    """

    def __init__(self, policy: Policy, signals: int = 1) -> None:
        super().__init__()
        config = policy.model_config
        self.trunk = None if config.shared else Trunk(policy.encoder, config)
        self.dense = dense(policy.network.trunk.width, signals, config)
        self.to(policy.device).eval()


class ActionCritic(nn.Module):
    """Independent estimates of an action's value, over one trunk.

    Continuous dimensions are an input. Each discrete choice has an output of its own, so that the
    mean over a policy's choices can be exact.

    Args:
        policy: Whose observations and actions, and whose kind of network.
        count: The number of estimates.
        signals: The number of reward signals.

    Attributes:
        trunk: Reads observations, and has its own memory if the policy has one.
    """

    def __init__(self, policy: Policy, count: int = 2, signals: int = 1) -> None:
        super().__init__()
        config, head = policy.model_config, policy.head
        config = config.model_copy(update={"hidden": config.hidden or _LEAST_HIDDEN})
        self._continuous = head.continuous
        self._shape = *(head.table_shape if head.branches else (1, 1)), signals
        self.trunk = Trunk(policy.encoder, config)
        inputs, outputs = self.trunk.width + head.continuous, math.prod(self._shape)
        self.estimators = nn.ModuleList(dense(inputs, outputs, config) for _ in range(count))
        self.to(policy.device).eval()

    def forward(self, features: Tensor, actions: Tensor | None) -> Sequence[Tensor]:
        """Return each estimate as ``(rows, branches, choices, signals)``.

        Args:
            features: From :attr:`trunk`.
            actions: Raw actions, of which only the continuous dimensions are read. With no
                discrete ones, there is one branch of one choice.
        """
        if self._continuous and actions is not None:
            features = torch.cat([features, actions[:, : self._continuous]], 1)
        return [estimate(features).view(-1, *self._shape) for estimate in self.estimators]
