"""From the values of a team's members to the team's."""

from typing import Any

from gymnasium.spaces import Space
from torch import Tensor, nn
from torch.nn.functional import elu

from rollick.rl.execution._team_critics import WorldReader, headcount
from rollick.rl.models import Trunk, dense
from rollick.rl.policy import Policy


class Mixer(nn.Module):
    """Mixes members' values with weights that are never negative (Rashid et al., 2018).

    So each member's best action is also the team's. The weights come from the global state or,
    without one, from the mean of the members' embeddings. A member's own also come from what it
    observes, and not from its slot, so teams may be of any size and order.

    Args:
        policy: Whose observations, and whose kind of network.
        width: The width of the mixing layer.
        state_space: The space of the global state, if there is one.
        normalize: Whether that state is standardised by running statistics.

    Attributes:
        world: Reads the global state, if there is one.
    """

    def __init__(
        self,
        policy: Policy,
        width: int = 32,
        *,
        state_space: Space[Any] | None = None,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        config = policy.model_config.model_copy(update={"memory": None, "hidden": (width,)})
        self.trunk = Trunk(policy.encoder, config)
        self.embed = dense(self.trunk.width, width, config)
        self.world = None
        if state_space is not None:
            self.world = WorldReader(state_space, config, width, normalize)
        self.count, self.weigh = nn.Linear(1, width), nn.Linear(width, width)
        self.rest, self._sizes = dense(width, 2 * width + 1, config), [width, width, 1]
        self.to(policy.device).eval()

    def forward(
        self, values: Tensor, present: Tensor, inputs: list[Tensor], world_states: Any = None
    ) -> Tensor:
        """Return each step's value.

        Args:
            values: Each member's, ``(steps, slots)``.
            present: 1 or 0 for each.
            inputs: Their encoded observations, with a row for each slot of each step.
            world_states: Each step's global state, if it reads one.
        """
        members = self.embed(self.trunk(inputs)[0]).view(*values.shape, -1)
        context = self.count(headcount(present))
        if self.world is None:
            shares = present / present.sum(1, keepdim=True).clamp(min=1.0)
            context = context + (members * shares.unsqueeze(2)).sum(1)
        else:
            context = context + self.world(world_states)
        weights = self.weigh((members + context.unsqueeze(1)).relu()).abs()
        bias, last_weights, last_bias = self.rest(context).split(self._sizes, 1)
        mixed = elu(((values * present).unsqueeze(2) * weights).sum(1) + bias)
        total: Tensor = (mixed * last_weights.abs()).sum(1) + last_bias.squeeze(1)
        return total
