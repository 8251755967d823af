"""Actions whose parts are chosen one after another, each knowing those before it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rollick.rl.models._actions import ActionHead
from rollick.rl.models._distributions import ActionDistribution

_WIDTH = 64


class AutoregressiveHead(ActionHead):
    """Chooses each branch in turn, and then all continuous dimensions at once.

    Args:
        independent: The head whose outputs this one computes, given the choices so far.
        reach: As for that head.
    """

    size = _WIDTH
    visible: Tensor
    stage_of: Tensor

    def __init__(self, independent: ActionHead, reach: float) -> None:
        super().__init__(independent.layout.space, reach)
        self.independent = independent
        count = len(self.branches)
        self.stages = count + bool(self.continuous)
        self.recall = nn.Linear(self.continuous + sum(self.branches), _WIDTH)
        self.decide = nn.Linear(_WIDTH, independent.size)
        stage_of = torch.tensor([count] * self.continuous + list(range(count)))
        embedded = stage_of.repeat_interleave(
            torch.tensor([*[1] * self.continuous, *self.branches])
        )
        visible = embedded < torch.arange(self.stages)[:, None]
        self.register_buffer("stage_of", stage_of.float(), persistent=False)
        self.register_buffer("visible", visible.float(), persistent=False)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        """Return the distribution, given features of the observation."""

        def given(actions: Tensor, stage: int) -> ActionDistribution:
            earlier = self.recall(self.embed(actions) * self.visible[stage])
            found: ActionDistribution = self.independent(
                self.decide((outputs + earlier).tanh()), mask
            )
            return found

        return _Chain(given, self, outputs.new_zeros(len(outputs), self.width))

    def metrics(self) -> dict[str, float]:
        """Return the inner head's metrics."""
        return self.independent.metrics()


class _Chain(ActionDistribution):
    def __init__(
        self,
        given: Callable[[Tensor, int], ActionDistribution],
        head: AutoregressiveHead,
        blank: Tensor,
    ) -> None:
        self._given, self._blank = given, blank
        self._columns = [((head.stage_of - n).abs() < 0.5).float() for n in range(head.stages)]

    def sample(self) -> Tensor:
        return self._choose(lambda distribution: distribution.sample())

    def mode(self) -> Tensor:
        return self._choose(lambda distribution: distribution.mode())

    def log_probs(self, actions: Tensor) -> Tensor:
        return self._along(actions, lambda distribution: distribution.log_probs(actions))

    def entropies(self) -> Tensor:
        """Return each stage's entropy after one draw of the earlier ones: an unbiased estimate."""
        return self._along(self.sample().detach(), lambda distribution: distribution.entropies())

    def _choose(self, pick: Callable[[ActionDistribution], Tensor]) -> Tensor:
        actions = self._blank
        for stage, columns in enumerate(self._columns):
            actions = actions + columns * pick(self._given(actions, stage))
        return actions

    def _along(self, actions: Tensor, ask: Callable[[ActionDistribution], Tensor]) -> Tensor:
        found = self._blank
        for stage, columns in enumerate(self._columns):
            found = found + columns * ask(self._given(actions, stage))
        return found
