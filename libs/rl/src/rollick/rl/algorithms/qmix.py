"""Value decomposition: VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.envs import Behavior
from rollick.rl._settings import Code, Integer, Real
from rollick.rl.algorithms.dqn import DQN, DQNConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Minibatch, Mixer, TeamFrames
from rollick.rl.models import Encoder, Network
from rollick.rl.policy import Policy

_USUAL_TEAM_SIZE = 8


class VDNConfig(DQNConfig):
    """The keys of a VDN run."""

    algo: Code = Field(default="vdn", description="The algorithm.")
    buffer_size: Integer = Field(
        default=100_000, gt=0, description="How many of a team's observations the buffer holds."
    )
    train_every: Real = Field(default=8, gt=0, description="Steps for each gradient step.")
    minibatch_size: Integer = Field(
        default=64, gt=0, le=1_000_000, description="The team steps in a gradient step."
    )
    n_step: Integer = Field(
        default=1, gt=0, le=1000, description="Steps of real rewards in each target."
    )
    max_team_size: Integer | None = Field(
        default=None,
        gt=0,
        le=65_536,
        description="The most agents in a group. By default all of the behaviour's, or 8 if the "
        "env does not name them.",
    )

    @model_validator(mode="after")
    def _check_can_mix(self) -> Self:
        if self.atoms > 1:
            raise ValueError(f"{self.algo} mixes values and not distributions, so atoms must be 1")
        if self.input is not None:
            raise ValueError(f"{self.algo} cannot learn from input, which has no teams")
        return self


class QMIXConfig(VDNConfig):
    """The keys of a QMIX run."""

    algo: Code = Field(default="qmix", description="The algorithm.")
    mixer_size: Integer = Field(
        default=32, gt=0, le=65_536, description="The width of the mixing layer."
    )


class VDN(DQN):
    """DQN on a team's value, which is the sum of its members'. Each acts on its own.

    A row of a minibatch is a team step. The team earns all its members' rewards, and their group's.

    Args:
        config: The run's settings, as a :class:`VDNConfig`.
        policy: The policy to improve.
        behavior: Tells how many agents there are, and the space of any global state.
    """

    config_class: ClassVar[type[DQNConfig]] = VDNConfig
    trains_teams = True
    _reads_world: ClassVar[bool] = False

    def __init__(self, config: VDNConfig, policy: Policy, behavior: Behavior) -> None:
        self._slots = config.max_team_size or len(behavior.agent_names) or _USUAL_TEAM_SIZE
        self._state_space, world = behavior.state_space if self._reads_world else None, None
        if self._state_space is not None:
            encoder = Encoder(self._state_space)
            world = encoder.dtype, encoder.layout.shape
        self._frames = TeamFrames(policy, self._slots, world)
        super().__init__(config, policy, self._frames.dtype)

    @classmethod
    def build(cls, config: Any, policy: Policy, behavior: Behavior) -> Self:
        """Return the algorithm for a behaviour's teams."""
        return cls(config, policy, behavior)

    def with_helpers(self, network: Network) -> nn.Module:
        """Return the members' network, as the first of a list."""
        return nn.ModuleList([network])

    def mix(self, networks: Any, values: Tensor, batch: Minibatch, prefix: str) -> Tensor:
        """Return each team's value, from its members' and the columns that have a prefix."""
        return torch.sum(values * batch[f"{prefix}present"], 1)

    def remember(self, batch: SampleBatch) -> int:
        """Store the team steps that are complete."""
        if len(teams := self._frames(batch)):
            self.replay.add(self.rewards.of_env(teams))
        return self.replay.span.stop * self._slots

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the squared error of each team step's value."""
        target = self.target.network
        taken, best = map(self._by_step, self.action_values(self._members(batch), target[0]))
        with torch.no_grad():
            future = batch["discounts"][:, 0] * self.mix(target, best, batch, "next_")
        values = self.mix(self._networks(), taken, batch, "")
        errors = values - (batch["rewards"].sum(1) + future)
        # Where no mix fits exactly, a Huber loss would be flat over many, and wander among them.
        terms = {"loss": 0.5 * errors * errors, "q_mean": values}
        return terms | {"priority": errors.abs()} if self.config.prioritized else terms

    def _networks(self) -> list[nn.Module]:
        return [self.policy.network]

    def _members(self, batch: Minibatch) -> Minibatch:
        """Return a row for each member, with each slot's steps together as memory needs them."""

        def by_slot(column: Any) -> Any:
            if isinstance(column, list):
                return [*map(by_slot, column)]
            windows = column.reshape(-1, self._window, *column.shape[1:])
            return windows.transpose(1, 2).reshape(-1, *column.shape[2:])

        names = ["obs", "actions", "next_masks"]
        names += ["next_obs"] if self._window == 1 else ["states", "restarts", "steps"]
        return {name: by_slot(batch[name]) for name in names if name in batch}

    def _by_step(self, tables: Tensor) -> Tensor:
        """Return each member's mean over its branches, ``(steps, slots)``."""
        values = tables.mean(1).reshape(-1, self._slots, self._window)
        return values.transpose(1, 2).reshape(-1, self._slots)

    def _replayed(self, ids: NDArray[np.int64]) -> SampleBatch:
        batch = super()._replayed(ids)
        now, shape = batch["obs"], (len(batch), self._slots, -1)
        columns = dict(batch.select("rewards", "discounts", "ids", "counts").columns)
        for name, column in batch.select("actions", "next_masks").columns.items():
            columns[name] = column.reshape(shape)
        if self._window == 1:
            then = batch["next_obs"]
        else:
            then = now[np.arange(len(batch)) + batch["steps"]]
            columns["states"] = batch["states"].reshape(shape) * ~now["new"][..., None]
            columns["restarts"] = now["new"].astype(np.float32)
            columns["steps"] = batch["steps"][:, None].repeat(self._slots, axis=1)
        for prefix, frames in (("", now), ("next_", then)):
            columns[f"{prefix}obs"] = frames["obs"]
            columns[f"{prefix}present"] = frames["present"].astype(np.float32)
            if self._state_space is not None:
                columns[f"{prefix}world"] = frames["world"]
        return SampleBatch(**columns)

    def _earned(self, teams: SampleBatch) -> NDArray[Any]:
        """Return the env's reward, and the sum of each learned one over the members that stay."""
        now, then = teams["obs"], teams["next_obs"]
        stay = now["present"] & then["present"] & ~then["new"]
        members = SampleBatch(
            obs=now["obs"][stay],
            next_obs=then["obs"][stay],
            actions=teams["actions"].reshape(*stay.shape, -1)[stay],
            rewards=np.zeros(stay.sum(), np.float32),
            terminated=teams["terminated"][stay.nonzero()[0]],
        )
        earned = np.zeros((*stay.shape, len(self.rewards)), np.float32)
        earned[stay] = self.rewards(members)
        earned[:, 0, 0] = teams["rewards"]
        total: NDArray[Any] = earned.sum(axis=1)
        return total


class QMIX(VDN):
    """VDN with a learned :class:`~rollick.rl.execution.Mixer` in place of the sum.

    Args:
        config: The run's settings, as a :class:`QMIXConfig`.
        policy: The policy to improve.
        behavior: Tells how many agents there are, and the space of any global state.

    Attributes:
        mixer: Mixes the members' values, in the light of the global state if there is one.
    """

    config_class = QMIXConfig
    config: QMIXConfig
    _reads_world = True

    def with_helpers(self, network: Network) -> nn.Module:
        """Return the members' network and a new mixer."""
        config, space = self.config, self._state_space
        mixer = Mixer(
            self.policy, config.mixer_size, state_space=space, normalize=config.normalize_obs
        )
        if network is self.policy.network:
            self.mixer = mixer
        return nn.ModuleList([network, mixer])

    def mix(self, networks: Any, values: Tensor, batch: Minibatch, prefix: str) -> Tensor:
        """Return each team's value, from its members' and the columns that have a prefix."""
        obs = batch[f"{prefix}obs"]
        leaves = [leaf.flatten(0, 1) for leaf in (obs if isinstance(obs, list) else [obs])]
        present, world = batch[f"{prefix}present"], batch.get(f"{prefix}world")
        mixed: Tensor = networks[1](values, present, self.policy.encoder(leaves), world)
        return mixed

    def remember(self, batch: SampleBatch) -> int:
        """Store the team steps that are complete, and update the global state's statistics."""
        if (world := self.mixer.world) is not None:
            for reader in (world, self.target.network[1].world):
                reader.encoder.update(world.packed(batch["world_states"]))
        return super().remember(batch)

    def _networks(self) -> list[nn.Module]:
        return [self.policy.network, self.mixer]
