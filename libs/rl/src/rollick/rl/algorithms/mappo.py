"""PPO with a central critic (Yu et al., 2022)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium.spaces import Space
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from rollick.envs import Behavior
from rollick.rl._settings import Code, Real
from rollick.rl.algorithms.ppo import PPO, PPOConfig
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import bucket_size
from rollick.rl.execution import Inference, Minibatch, TeamCritic, TeamSteps, WaitingRoom
from rollick.rl.policy import Policy

_ROWS_AT_ONCE = 512
# Up to this size a team is not padded to a bucket.
_SMALL_TEAM = 8


class MAPPOConfig(PPOConfig):
    """The keys of a MAPPO run."""

    algo: Code = Field(default="mappo", description="The algorithm.")
    gamma: Real = Field(default=0.95, ge=0, le=1, description="The discount per step.")


class MAPPO(PPO):
    """PPO whose critic also sees the global state or, without one, attends over the agent's team.

    A minibatch is windows of slots by steps, so each row passes through the networks once and
    attention works across a window.

    Args:
        config: The run's settings, as a :class:`MAPPOConfig`.
        policy: The policy to improve.
        state_space: The space of the global state, if the critic is to read it.

    Attributes:
        slots: The size to which teams are padded. It grows with the largest so far.
    """

    config_class = MAPPOConfig
    trains_teams = True
    _has_baseline: ClassVar[bool] = False
    critic: TeamCritic
    slots: Tensor

    def __init__(
        self, config: MAPPOConfig, policy: Policy, state_space: Space[Any] | None = None
    ) -> None:
        options: dict[str, Any] = {"state_space": state_space, "normalize": config.normalize_obs}
        make_critic = partial(TeamCritic, has_baseline=self._has_baseline, **options)
        super().__init__(config, policy, make_critic)
        self.register_buffer("slots", torch.tensor(1))
        self._waiting, self._slots = WaitingRoom(), 0

    @classmethod
    def build(cls, config: Any, policy: Policy, behavior: Behavior) -> Self:
        """Return the algorithm, with a critic for the behaviour's global state if it has one."""
        return cls(config, policy, behavior.state_space)

    def learn(
        self, batch: SampleBatch, settings: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Learn as PPO does, from the team steps that are whole."""
        if (world := self.critic.world) is None:
            batch = self._waiting.whole_steps(batch)
            if not len(batch):
                return {}
        else:
            # The state tells all, so rows need not stay with their teams.
            states = batch.select("world_states", "next_world_states").columns.items()
            packed = {name: world.packed(column) for name, column in states}
            batch = batch.replace(groups=batch["agents"], **packed)
        self._make_room(int(TeamSteps(batch).sizes.max()))
        metrics = super().learn(self.credited(batch), settings, rng)
        if world is not None:
            world.encoder.update(batch["world_states"])
        return metrics

    def credited(self, batch: SampleBatch) -> SampleBatch:
        """Return the batch with the rewards that an agent learns from: its own and its group's."""
        return self.rewards.of_env(batch)

    def appraise(
        self, batch: SampleBatch, states: NDArray[Any] | None, *, past_ends: bool
    ) -> dict[str, NDArray[Any]]:
        """Return each row's values now and next, each in the light of its team then."""
        members, next_members = self.estimate_values(batch, states, past_ends=past_ends)
        found = self._judge_rows(batch, members, np.ones(len(batch), np.bool_), "world_states")
        # Elsewhere the next value is the next row's, which also sees any agent that has spawned.
        next_values, steps = np.roll(found["values"], -1, axis=0), TeamSteps(batch)
        unseen = batch.trajectory_ends() & (past_ends | ~batch["terminated"])
        if unseen.any():
            rows = (steps.sum(unseen) > 0)[steps.of]
            last = batch.select("groups", "ticks", "actions", "next_world_states").take(rows)
            stay = ~batch["terminated"][rows]
            finals = self._judge_rows(last, next_members[rows], stay, "next_world_states")
            next_values[unseen] = finals["values"][unseen[rows]]
        return found | {"next_values": next_values}

    def arrange(self, examples: SampleBatch, batch: SampleBatch) -> SampleBatch:
        """Return the examples in windows of slots by steps, with padding where there is nobody."""
        rows = TeamSteps(batch).table(self._slots, self._window).ravel()
        if self.critic.world is not None:
            examples = examples.replace(world_states=batch["world_states"])
        examples, present = examples.take(rows), (rows >= 0).astype(np.float32)
        if "restarts" in examples:
            changes_hands = rows != np.roll(rows, 1) + 1
            examples = examples.replace(restarts=np.maximum(examples["restarts"], changes_hands))
        return examples.replace(present=present, shares=present / present.mean())

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return PPO's terms, with no weight on padding."""
        terms = super().loss(batch, settings)
        return {name: term * batch["shares"] for name, term in terms.items()}

    def critic_terms(
        self, outputs: Tensor, batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the value loss, given each row's embedding."""
        members, present = self._by_step(outputs), self._by_step(batch["present"])
        values = self.critic.values(members, present, batch.get("world_states"))
        return super().critic_terms(self._by_row(values), batch, settings)

    def _by_step(self, rows: Tensor) -> Tensor:
        windows = rows.reshape(-1, self._slots, self._window, *rows.shape[1:])
        return windows.transpose(1, 2).reshape(-1, self._slots, *rows.shape[1:])

    def _by_row(self, steps: Tensor) -> Tensor:
        windows = steps.reshape(-1, self._window, *steps.shape[1:])
        return windows.transpose(1, 2).reshape(-1, steps.shape[2])

    def _make_room(self, size: int) -> None:
        slots = max(int(self.slots), size if size <= _SMALL_TEAM else bucket_size(size))
        self.slots.fill_(slots)
        if slots != self._slots:
            self._slots, rows = slots, max(_ROWS_AT_ONCE // slots, 1)
            self.learner.set_window(slots * self._window)
            options: dict[str, Any] = {"device": self.policy.device, "capture": self.config.capture}
            self._judge = Inference(self._judge_steps, "The critic", rows=rows, **options)

    def _judge_rows(
        self, batch: SampleBatch, members: NDArray[Any], present: NDArray[np.bool_], world: str
    ) -> dict[str, NDArray[Any]]:
        steps = TeamSteps(batch)
        table = steps.table(self._slots)[..., 0]
        results = self._judge(
            members=members[table],
            present=(present[table] & (table >= 0)).astype(np.float32),
            actions=batch["actions"][table] if self._has_baseline else None,
            world_states=None if self.critic.world is None else batch[world][steps.firsts],
        )
        named = zip(("values", "baselines"), results, strict=False)
        return {name: result[steps.of, steps.ranks] for name, result in named}

    def _judge_steps(self, steps: Minibatch) -> Sequence[Tensor]:
        critic, team = self.critic, (steps["members"], steps["present"])
        values = critic.values(*team, steps.get("world_states"))
        return (
            [values, critic.baselines(*team, steps["actions"])] if self._has_baseline else [values]
        )
