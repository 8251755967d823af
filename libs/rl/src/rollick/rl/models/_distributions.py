"""Batches of action distributions, in operators that capture and export can follow."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class ActionDistribution(ABC):
    """One distribution over actions for each row of a batch."""

    @abstractmethod
    def sample(self) -> Tensor:
        """Draw an action for each row."""

    @abstractmethod
    def mode(self) -> Tensor:
        """Return each row's most likely action."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each row's action."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return each row's entropy."""


class Categorical(ActionDistribution):
    """A choice among ``n`` actions, numbered from zero.

    Args:
        logits: Unnormalised log-probabilities, ``(rows, n)``.
        mask: True where an action is allowed.
    """

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        # Not -inf, whose product with a probability of zero would be NaN.
        self._logits = logits if mask is None else torch.where(mask, logits, -1e30)
        self._log_probs = self._logits.log_softmax(1)

    def sample(self) -> Tensor:
        """Draw by adding Gumbel noise and taking the largest."""
        # Clamped so that the noise is finite, and can never lift a masked action to the top.
        uniform = torch.rand_like(self._logits).clamp(1e-10, 1 - 1e-7)
        return (self._logits - (-uniform.log()).log()).argmax(1)

    def mode(self) -> Tensor:
        """Return the action with the largest logit."""
        return self._logits.argmax(1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each row's action."""
        return self._log_probs.gather(1, actions.unsqueeze(1)).squeeze(1)

    def entropy(self) -> Tensor:
        """Return each row's entropy, over the allowed actions."""
        return -(self._log_probs.exp() * self._log_probs).sum(1)


class Gaussian(ActionDistribution):
    """Independent normal distributions, one for each dimension of the action.

    Args:
        mean: The means, ``(rows, n)``.
        std: The standard deviations, ``(n,)`` or ``(rows, n)``.
    """

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        self._mean, self._std = mean, std
        self._log_scale = std.log().sum(-1) + mean.shape[1] * _HALF_LOG_TAU

    def sample(self) -> Tensor:
        """Draw an unbounded action for each row."""
        return self._mean + self._std * torch.randn_like(self._mean)

    def mode(self) -> Tensor:
        """Return the means."""
        return self._mean

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density of each row's action."""
        z = (actions - self._mean) * self._std.reciprocal()
        return -0.5 * (z * z).sum(1) - self._log_scale

    def entropy(self) -> Tensor:
        """Return each row's differential entropy."""
        return (self._log_scale + 0.5 * self._mean.shape[1]).expand(len(self._mean))
