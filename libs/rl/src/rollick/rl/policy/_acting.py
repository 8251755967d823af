"""The function from tensors to tensors that acting, and every export, runs."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs.spaces import split
from rollick.rl.batch import SampleBatch
from rollick.rl.exploration import Exploration, Explored
from rollick.rl.exploration._exploration import uniformly
from rollick.rl.models import ActionDistribution, ActionHead, Encoder, Network, Recall

Manner: TypeAlias = Literal["greedy", "explore", "random"]


class Decided(NamedTuple):
    """What :meth:`Policy.decide` found, as tensors.

    Attributes:
        leaves: The actions for the env, a tensor for each leaf of the action space.
        actions: The raw actions.
        log_probs: The log-probability of each of their parts.
        state: The next state, if there is one.
        distribution: What they were chosen from.
    """

    leaves: list[Tensor]
    actions: Tensor
    log_probs: Tensor
    state: Tensor | None
    distribution: ActionDistribution


class Parts(nn.Module):
    """The parts of a policy, and the one way in which they are joined."""

    encoder: Encoder
    network: Network
    head: ActionHead
    exploration: Exploration

    @torch.no_grad()
    def decide(
        self,
        obs: Sequence[Tensor],
        manner: Manner,
        *,
        mask: Tensor | None = None,
        state: Tensor | None = None,
        ranks: Tensor | None = None,
    ) -> Decided:
        """Choose actions. A state is the memory and then, unless greedy, the exploration's."""
        trunk, exploration = self.eval().network.trunk, self.exploration
        cut = trunk.memory_size
        recall = Recall(state[:, :cut]) if cut and state is not None else None
        features, memory = trunk(self.encoder(obs), recall)
        own = state[:, cut:] if state is not None and state.shape[1] > cut else None
        if manner == "explore":
            distribution = self.head(exploration.outputs(self.network.dense, features), mask)
            chosen = exploration(distribution, exploration.scales(ranks), own)
        else:
            distribution = self.head(self.network.dense(features), mask)
            if manner == "random":
                chosen = uniformly(distribution)._replace(state=own)
            else:
                best = distribution.mode()
                chosen = Explored(best, distribution.log_probs(best))
        states = [part for part in (memory, chosen.state) if part is not None]
        after = torch.cat(states, 1) if states else None
        leaves = self.head.to_env(chosen.actions)
        return Decided(leaves, chosen.actions, chosen.log_probs, after, distribution)

    @torch.no_grad()
    def perturbation(self, batch: SampleBatch) -> float:
        """Return how far the exploration's outputs move a batch's most likely actions.

        That is the root mean square over a raw action's columns, a changed choice counting as 1.
        """

        def load(column: NDArray[Any]) -> Tensor:
            return torch.from_numpy(column.copy()).to(self.exploration.scale.device)

        mask, states = (load(batch[key]) if key in batch else None for key in ("masks", "states"))
        inputs = self.encoder([load(leaf) for leaf in split(batch["obs"])])
        features, layers = self.network.trunk(inputs, Recall(states))[0], self.network.dense
        plain = self.head(layers(features), mask).mode()
        moved = self.head(self.exploration.outputs(layers, features), mask).mode()
        return float((moved - plain).square().clamp(max=1).mean().sqrt())
