"""Batches of action distributions, in operators that capture and export can follow."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class ActionDistribution(ABC):
    """One distribution over raw actions for each row of a batch.

    A raw action is a row of floats: the continuous dimensions, then the index chosen in each
    discrete branch. Probabilities and entropies come in *parts* that add up to the whole, usually
    one for each of those columns.
    """

    @abstractmethod
    def sample(self) -> Tensor:
        """Draw an action for each row."""

    @abstractmethod
    def mode(self) -> Tensor:
        """Return each row's most likely action."""

    @abstractmethod
    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each part of each row's action, ``(rows, parts)``."""

    @abstractmethod
    def entropies(self) -> Tensor:
        """Return the entropy of each part, ``(rows, parts)``."""

    def draw(self) -> tuple[Tensor, Tensor]:
        """Return a :meth:`sample` and its :meth:`log_probs`."""
        actions = self.sample()
        return actions, self.log_probs(actions)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each row's whole action."""
        return total(self.log_probs(actions))

    def entropy(self) -> Tensor:
        """Return each row's whole entropy."""
        return total(self.entropies())


class Categorical(ActionDistribution):
    """Independent choices, one in each branch, numbered from zero.

    Args:
        logits: Unnormalised log-probabilities, ``(rows, branches, choices)``.
        mask: True where a choice is allowed. It is broadcast to that shape.

    Attributes:
        logits: The logits, hugely negative where masked.
        mask: The mask, if there is one.
        log_table: The log-probability of every choice.
    """

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        # Not -inf, whose product with a probability of zero would be NaN.
        self.logits = logits if mask is None else torch.where(mask, logits, -1e30)
        self.mask = mask
        self.log_table = self.logits.log_softmax(2)

    def sample(self) -> Tensor:
        """Draw by adding Gumbel noise and taking the largest."""
        # Clamped so that the noise is finite, and can never lift a masked action to the top.
        uniform = torch.rand_like(self.logits).clamp(1e-10, 1 - 1e-7)
        return (self.logits - (-uniform.log()).log()).argmax(2).float()

    def mode(self) -> Tensor:
        """Return the choices with the largest logits."""
        return self.logits.argmax(2).float()

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-probability of the choice in each branch."""
        return chosen(self.log_table, actions)

    def entropies(self) -> Tensor:
        """Return each branch's entropy, over the allowed choices."""
        return -(self.log_table.exp() * self.log_table).sum(2)

    def uniform(self) -> "Categorical":
        """Return the distribution under which all allowed choices are equally likely."""
        return Categorical(torch.zeros_like(self.logits), self.mask)


class Gaussian(ActionDistribution):
    """Independent normal distributions, one for each dimension of the action.

    Args:
        mean: The means, ``(rows, n)``.
        std: The standard deviations, broadcast to that shape.
    """

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        self._mean, self._std = mean, std
        self._log_scale = std.log() + _HALF_LOG_TAU

    def sample(self) -> Tensor:
        """Draw an unbounded action for each row. Gradients flow through the draw."""
        return self._mean + self._std * torch.randn_like(self._mean)

    def mode(self) -> Tensor:
        """Return the means."""
        return self._mean

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-density in each dimension."""
        z = (actions - self._mean) * self._std.reciprocal()
        return -0.5 * (z * z) - self._log_scale

    def entropies(self) -> Tensor:
        """Return the differential entropy in each dimension."""
        return (self._log_scale + 0.5).expand(self._mean.shape)


class SquashedGaussian(ActionDistribution):
    """The tanh of a Gaussian, which lies between -1 and 1.

    Args:
        mean: The means before squashing, ``(rows, n)``.
        log_std: The logarithms of their standard deviations.
    """

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def sample(self) -> Tensor:
        """Draw an action for each row. Gradients flow through the draw."""
        return self.draw()[0]

    def mode(self) -> Tensor:
        """Return the squashed means."""
        return self._mean.tanh()

    def draw(self) -> tuple[Tensor, Tensor]:
        """Take the density from the draw before squashing, so it stays exact where tanh is flat."""
        z = torch.randn_like(self._mean)
        wide = self._mean + self._log_std.exp() * z
        return wide.tanh(), self._log_density(z, wide)

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-density in each dimension. An action at a bound counts as just inside."""
        inside = actions.clamp(-1 + 1e-6, 1 - 1e-6)
        wide = 0.5 * ((1 + inside) / (1 - inside)).log()
        return self._log_density((wide - self._mean) * (-self._log_std).exp(), wide)

    def entropies(self) -> Tensor:
        """Return an estimate from one draw, as there is no closed form."""
        return -self.draw()[1]

    def repeated(self, count: int) -> "SquashedGaussian":
        """Return the distribution whose draws are ``count`` of this one's, along a first axis."""
        return SquashedGaussian(self._mean.repeat(count, 1, 1), self._log_std)

    def _log_density(self, z: Tensor, wide: Tensor) -> Tensor:
        size = wide.abs()
        log_cosh = size + (1 + (-2 * size).exp()).log() - math.log(2)
        return 2 * log_cosh - self._log_std - (0.5 * (z * z) + _HALF_LOG_TAU)


class Deterministic(ActionDistribution):
    """One certain action for each row.

    Args:
        actions: The actions, ``(rows, n)``.
        log_probs: What to report as their log-probabilities. By default, zeros.
    """

    def __init__(self, actions: Tensor, log_probs: Tensor | None = None) -> None:
        self._actions = actions
        self._log_probs = torch.zeros_like(actions) if log_probs is None else log_probs

    def sample(self) -> Tensor:
        """Return the actions."""
        return self._actions

    def mode(self) -> Tensor:
        """Return the actions."""
        return self._actions

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-probabilities that were given."""
        return self._log_probs

    def entropies(self) -> Tensor:
        """Return zeros."""
        return torch.zeros_like(self._actions)


class Joint(ActionDistribution):
    """Continuous dimensions and discrete branches side by side. Every built-in head gives one.

    Args:
        continuous: The distribution of the continuous dimensions, if there are any.
        discrete: That of the branches, if there are any.
    """

    def __init__(self, continuous: ActionDistribution | None, discrete: Categorical | None) -> None:
        self.continuous, self.discrete = continuous, discrete
        self._parts = [part for part in (continuous, discrete) if part is not None]

    def sample(self) -> Tensor:
        """Draw each part."""
        return self._join(lambda part: part.sample())

    def mode(self) -> Tensor:
        """Return each part's most likely action."""
        return self._join(lambda part: part.mode())

    def draw(self) -> tuple[Tensor, Tensor]:
        """Draw each part, with its log-probabilities."""
        drawn = {part: part.draw() for part in self._parts}
        return self._join(lambda part: drawn[part][0]), self._join(lambda part: drawn[part][1])

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each column."""
        if self.continuous is None or self.discrete is None:
            return self._parts[0].log_probs(actions)
        cut = actions.shape[1] - self.discrete.logits.shape[1]
        columns = {self.continuous: actions[:, :cut], self.discrete: actions[:, cut:]}
        return self._join(lambda part: part.log_probs(columns[part]))

    def entropies(self) -> Tensor:
        """Return the entropy of each column."""
        return self._join(lambda part: part.entropies())

    def _join(self, ask: Callable[[ActionDistribution], Tensor]) -> Tensor:
        return side_by_side([ask(part) for part in self._parts])


def chosen(table: Tensor, choices: Tensor) -> Tensor:
    """Return the entries of a ``(rows, branches, choices, ...)`` table that each row chose."""
    rows, branches, _, *rest = table.shape
    index = choices.long().view(rows, branches, 1, *[1] * len(rest))
    return table.gather(2, index.expand(rows, branches, 1, *rest)).squeeze(2)


def total(parts: Tensor) -> Tensor:
    """Sum over the second axis."""
    return parts.squeeze(1) if parts.shape[1] == 1 else parts.sum(1)


def side_by_side(blocks: list[Tensor]) -> Tensor:
    """Join along the second axis, without copying a lone block."""
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)
