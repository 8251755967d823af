"""Networks that judge a whole team. Their tensors are ``(steps, slots, ...)``."""

from typing import Any

import torch
from gymnasium.spaces import Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.rl.execution._critics import StateCritic
from rollick.rl.models import Encoder, ModelConfig, Network, SetAttention, dense
from rollick.rl.policy import Policy


class WorldReader(nn.Module):
    """Embeds an env's global state, whatever its space."""

    def __init__(self, space: Space[Any], like: ModelConfig, width: int, normalize: bool) -> None:
        super().__init__()
        self.encoder = Encoder(space, normalize=normalize)
        # A user's own model and choice of convolutions are made for observations.
        own = ModelConfig(hidden=like.hidden or None, activation=like.activation, init=like.init)
        self.network = Network(self.encoder, own.resolved(space), width)

    def packed(self, states: NDArray[Any]) -> NDArray[Any]:
        """Return states in the type that it reads."""
        return states.astype(self.encoder.dtype, copy=False)

    def forward(self, states: Any) -> Tensor:
        """Return each state's embedding."""
        embedded: Tensor = self.network(self.encoder(states))[0]
        return embedded


class TeamCritic(StateCritic):
    """Estimates each member's value in the light of the global state or, without one, of its team.

    Its ``dense`` gives each member's embedding, which the methods take as ``members``. ``present``
    is 1 or 0 for each slot. Neither the order of the slots nor the empty ones change a result.

    Args:
        policy: Whose observations and actions, and whose kind of network.
        signals: The number of reward signals.
        state_space: The space of the global state, if it is to be read.
        normalize: Whether that state is standardised by running statistics.
        has_baseline: Whether it has :meth:`baselines`.

    Attributes:
        world: Reads the global state, if it does.
    """

    def __init__(
        self,
        policy: Policy,
        signals: int = 1,
        *,
        state_space: Space[Any] | None = None,
        normalize: bool = True,
        has_baseline: bool = False,
    ) -> None:
        config, head = policy.model_config, policy.head
        width, heads = config.attention_size, config.attention_heads
        super().__init__(policy, width)
        last = config.model_copy(update={"hidden": (width,)})
        self.world = None
        if state_space is None:
            self.attention = SetAttention(width, heads)
        else:
            self.world = WorldReader(state_space, config, width, normalize)
        self.value = dense(width + 1 if state_space is None else 2 * width, signals, last)
        if has_baseline:
            self._actions = head.clip, head.continuous, head.branches
            self.deed = dense(width + head.continuous + sum(head.branches), width, last)
            self.baseline_attention = SetAttention(width, heads)
            self.baseline = dense(width + 1, signals, last)
        self.to(policy.device).eval()

    def values(self, members: Tensor, present: Tensor, world_states: Any = None) -> Tensor:
        """Return each member's value for each signal. ``world_states`` has a row for each step."""
        if self.world is None:
            seen = self.attention.attend(members, None, present.unsqueeze(1))
            return _judged(self.value, seen, headcount(present))
        return _judged(self.value, members, self.world(world_states))

    def baselines(self, members: Tensor, present: Tensor, actions: Tensor) -> Tensor:
        """Return each member's value given the raw actions of all the others, but not its own."""
        steps, slots, width = members.shape
        clip, cut, branches = self._actions
        actions = clip(actions.reshape(steps * slots, -1).float())
        parts = [members.reshape(-1, width), *([actions[:, :cut]] if cut else [])]
        for column, size in enumerate(branches, cut):
            choices = torch.arange(size, device=actions.device).float()
            parts.append((actions[:, column : column + 1] == choices).float())
        deeds = self.deed(torch.cat(parts, 1)).view(steps, slots, width)
        places = torch.arange(slots, device=members.device)
        others = present.unsqueeze(1) * (places.unsqueeze(1) != places).float()
        seen = self.baseline_attention.attend(members, deeds, others)
        return _judged(self.baseline, seen, headcount(present))


def headcount(present: Tensor) -> Tensor:
    """Return what attention, being a mean, cannot tell: how many there are."""
    return present.sum(1, keepdim=True).clamp(min=1.0).log()


def _judged(layers: nn.Module, members: Tensor, shared: Tensor) -> Tensor:
    steps, slots, _ = members.shape
    joined = torch.cat([members, shared.unsqueeze(1).expand(-1, slots, -1)], 2)
    judged: Tensor = layers(joined.view(steps * slots, -1)).view(steps, slots, -1)
    return judged
