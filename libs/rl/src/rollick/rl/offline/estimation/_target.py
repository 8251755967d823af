"""What the policy being judged makes of logged episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs import UsageError
from rollick.envs.spaces import split
from rollick.rl.batch import SampleBatch
from rollick.rl.models import ActionDistribution, Recall
from rollick.rl.offline._mixing import join_common
from rollick.rl.offline._raw import as_drawn, for_learning
from rollick.rl.policy import Policy

_MOST_CHOICES_TO_LIST = 16
_DRAWS = 4
_WIDEST_INPUT_TO_KEEP = 256


class TargetPolicy:
    """A policy, acting greedily or as it does when it explores.

    Attributes:
        has_ratios: False if it puts all its weight on one continuous action, which no log holds.
    """

    def __init__(self, policy: Policy, explore: bool) -> None:
        kind = policy.exploration.config.type or "sampling"
        if explore and kind not in ("sampling", "epsilon_greedy"):
            raise UsageError(f"A policy that explores by {kind} can be judged only as greedy.")
        self._policy, self._is_drawn = policy, explore and kind == "sampling"
        self._epsilon = min(policy.exploration.scale.item(), 1) if explore else 0
        self.has_ratios = self._is_drawn or not policy.head.continuous

    def read(self, episodes: Sequence[SampleBatch], for_model: bool) -> SampleBatch:
        """Return each step's ``log_ratios``, if it has them, and what a model of values reads."""
        groups = episodes if self._policy.memory_size else [join_common(episodes)]
        return join_common([self._read(group, for_model) for group in groups])

    @torch.no_grad()
    def _read(self, logged: SampleBatch, for_model: bool) -> SampleBatch:
        policy, head = self._policy, self._policy.head
        batch = for_learning(logged, policy)
        inputs = policy.encoder([self._load(leaf) for leaf in split(batch["obs"])])
        length = len(batch) if policy.memory_size else 1
        features, _ = policy.network.trunk(inputs, Recall(None, length))
        masks = self._load(logged["masks"]) if "masks" in logged else None
        distribution = head(policy.network.dense(features), masks)

        columns: dict[str, Any] = {"rewards": logged["rewards"], "t": logged["t"]}
        drawn, logged_log_probs = as_drawn(logged, policy)
        if logged_log_probs is not None and self.has_ratios:
            ours = self._log_prob(distribution, self._load(drawn)).numpy(force=True)
            columns["log_ratios"] = np.where(ours < -1e20, -np.inf, ours) - logged_log_probs
        if for_model:
            if any(True for _ in policy.network.trunk.parameters()):
                # Learned features may have dropped what matters only to the value.
                flat = [leaf.flatten(1) for leaf in inputs]
                small = [leaf for leaf in flat if leaf.shape[1] <= _WIDEST_INPUT_TO_KEEP]
                features = torch.cat([features, *small], 1)
            options, chances = self._options(distribution, len(batch))
            tensors = {
                "features": features,
                "actions": head.embed(self._load(batch["actions"])),
                "options": torch.stack([head.embed(head.clip(one)) for one in options], 1),
                "chances": chances,
            }
            columns |= {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        return SampleBatch(**columns)

    def _log_prob(self, distribution: Any, actions: Tensor) -> Tensor:
        if self._is_drawn:
            log_prob: Tensor = distribution.log_prob(actions)
            return log_prob
        chances: Tensor = (actions == distribution.mode()).float()
        if self._epsilon:
            anyhow = distribution.discrete.uniform().log_probs(actions).exp()
            chances = (1 - self._epsilon) * chances + self._epsilon * anyhow
        return chances.log().sum(1)

    def _options(self, distribution: ActionDistribution, rows: int) -> tuple[list[Tensor], Tensor]:
        """Return actions to average values over, and the weight of each in each row."""
        head, best = self._policy.head, distribution.mode()
        if not self._is_drawn and not self._epsilon:
            return [best], best.new_ones(rows, 1)
        if not head.continuous and np.prod(head.branches, dtype=float) <= _MOST_CHOICES_TO_LIST:
            every = [best.new_tensor(one).expand(rows, -1) for one in np.ndindex(head.branches)]
            return every, torch.stack([self._log_prob(distribution, a).exp() for a in every], 1)
        scale, explore = best.new_full((1, 1), self._epsilon), self._policy.exploration
        draws = [explore(distribution, scale, None).actions for _ in range(_DRAWS)]
        return draws, best.new_full((rows, _DRAWS), 1 / _DRAWS)

    def _load(self, column: NDArray[Any]) -> Tensor:
        return torch.from_numpy(column.copy()).to(self._policy.device)
