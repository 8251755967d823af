"""What the policy-gradient algorithms share: their keys, their plan and most of their loss."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Integer, Real
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import (
    Cloning,
    CloningConfig,
    Learner,
    Minibatch,
    RewardScaler,
    StateCritic,
    ValueEstimator,
    standardize,
)
from rollick.rl.exploration import Schedule
from rollick.rl.models import ActionDistribution, Recall
from rollick.rl.policy import Policy


class ActorCriticConfig(Config):
    """The keys that PPO, APPO and IMPALA share."""

    rollout_steps: Integer = Field(
        default=256,
        gt=0,
        le=1_000_000,
        description="Decisions in each env between updates. The default is raised to 32 for each "
        "of an env's agents.",
    )
    minibatch_size: Integer = Field(
        default=256, gt=0, description="The most rows in a gradient step."
    )
    epochs: Integer = Field(default=10, gt=0, description="Passes over each rollout.")
    learning_rate: Schedule = Field(default=Schedule(start=7e-4), description="Adam's step size.")
    gamma: Real = Field(default=0.995, ge=0, le=1, description="The discount per step.")
    gae_lambda: Real = Field(
        default=0.95,
        ge=0,
        le=1,
        description="How far advantages trust rewards (1) over values (0).",
    )
    entropy_weight: Schedule = Field(
        default=Schedule(start=0),
        description="The weight of the entropy bonus.",
    )
    entropy_per_branch: bool = Field(
        default=False,
        description="Whether all continuous dimensions count as one branch, with their mean "
        "entropy. If not, every entropy is summed.",
    )
    ratio_per_dimension: bool = Field(
        default=False,
        description="Whether each dimension and branch has a probability ratio of its own, and "
        "the policy loss is their mean. If not, the whole action has one.",
    )
    value_weight: Real = Field(
        default=0.5, ge=0, description="The weight of the squared value error."
    )
    max_grad_norm: Real | None = Field(
        default=0.5, gt=0, description="The largest norm of a gradient, or `null` for no limit."
    )
    normalize_reward: bool = Field(
        default=True,
        description="Whether each signal's rewards are scaled by the running size of its returns.",
    )
    normalize_advantages: bool = Field(
        default=True, description="Whether each rollout's advantages get mean 0 and deviation 1."
    )
    bc: CloningConfig | None = Field(
        default=None, description="Demonstrations to imitate as well, through an extra loss."
    )

    @model_validator(mode="before")
    @classmethod
    def _check_has_no_input(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "input" in given:
            raise ValueError(
                f"{given.get('algo', 'This algorithm')} cannot learn from input. Choose bc, "
                "marwil, iql or cql, or give the data as bc.input or rewards.gail.input"
            )
        return given

    @model_validator(mode="after")
    def _check_is_on_policy(self) -> Self:
        if self.exploration.type not in (None, "sampling") or self.exploration.random_steps:
            raise ValueError(
                f"{self.algo} learns from its own draws, so its exploration must be sampling. "
                "Raise entropy_weight, or add rewards.curiosity or rewards.rnd"
            )
        return self


class ActorCritic(Algorithm):
    """Estimates advantages for each rollout, and then descends a policy loss and a value loss.

    Args:
        config: The run's settings.
        policy: The policy to improve.
        make_critic: Builds the critic, given the policy and the number of reward signals.

    Attributes:
        critic: Estimates a value for each reward signal.
    """

    config: ActorCriticConfig

    def __init__(
        self,
        config: ActorCriticConfig,
        policy: Policy,
        make_critic: Callable[[Policy, int], StateCritic] = StateCritic,
    ) -> None:
        super().__init__(config, policy)
        self.steps_per_iteration = config.num_envs * config.rollout_steps
        self.critic = make_critic(policy, len(self.rewards))
        self.reward_scalers = nn.ModuleList(map(RewardScaler, self.rewards.gammas))
        rows = min(max(min(config.minibatch_size, self.steps_per_iteration), 256), 1024)
        self.estimate_values = ValueEstimator(
            policy, self.critic, rows=rows, capture=config.capture
        )
        self._window = config.model.sequence_length if policy.memory_size else 1
        self.cloning = Cloning(config.bc, policy, self._window) if config.bc else None
        self.learner = Learner(
            nn.ModuleList([policy, self.critic]),
            self.loss,
            window=self._window,
            max_grad_norm=config.max_grad_norm,
            capture=config.capture,
        )

    @abstractmethod
    def estimate(
        self, batch: SampleBatch, values: NDArray[Any], next_values: NDArray[Any], gamma: float
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each row's advantage and the target for its value, given one signal's rewards."""

    @abstractmethod
    def policy_terms(
        self, log_ratio: Tensor, ratio: Tensor, advantages: Tensor, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the ``policy_loss`` for each ratio, and anything else to log.

        Args:
            log_ratio: How much likelier each action is now than when it was taken, as a logarithm.
            ratio: The same, plain.
            advantages: From :meth:`estimate`.
            settings: The current value of each schedule in the config.
        """

    def learn(
        self, batch: SampleBatch, settings: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Estimate advantages, and descend the loss."""
        config = self.config
        examples = batch.select("obs", "masks", "states", "actions", "log_probs")
        states = self.estimate_values.states(batch)
        if states is not None:
            restarts = np.roll(batch.trajectory_ends(), 1).astype(np.float32)
            examples = examples.replace(critic_states=states, restarts=restarts)
        found = self.appraise(batch, states, past_ends=not self.rewards.is_episodic.all())
        examples = examples.replace(**self.estimates(batch, found).columns)
        values, advantages, targets = (examples[key] for key in ("values", "advantages", "targets"))
        if config.normalize_advantages:
            advantages = standardize(advantages)
        if not config.ratio_per_dimension:
            examples = examples.replace(log_probs=batch["log_probs"].sum(axis=1))
        examples = self.arrange(examples.replace(advantages=advantages.astype("f")), batch)
        if self.cloning:
            examples = examples.replace(**self.cloning.columns(len(examples), int(self.steps), rng))
        metrics = self.learner.learn(
            examples,
            settings,
            minibatch_size=min(config.minibatch_size, self.steps_per_iteration),
            epochs=config.epochs,
            rng=rng,
        )
        unexplained = (targets - values)[:, 0].var() / (targets[:, 0].var() or np.nan)
        return metrics | {"explained_variance": float(1 - unexplained)}

    def loss(self, batch: Minibatch, settings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the loss of each row, with its parts and how far the policy has moved."""
        config, (distribution, values) = self.config, self.evaluate(batch)
        advantages, is_split = batch["advantages"], config.ratio_per_dimension
        log_probs = (distribution.log_probs if is_split else distribution.log_prob)(
            batch["actions"]
        )
        log_ratio = log_probs - batch["log_probs"]
        ratio = log_ratio.exp()
        advantages = advantages.unsqueeze(1) if is_split else advantages
        terms = self.policy_terms(log_ratio, ratio, advantages, settings)
        terms["kl"] = ratio - 1 - log_ratio
        if is_split:
            terms = {name: term.mean(1) for name, term in terms.items()}
        terms |= self.critic_terms(values, batch, settings)
        entropy = self._entropy(distribution)
        loss = terms["policy_loss"] + terms.pop("loss")
        if config.entropy_weight != Schedule(start=0):
            loss = loss - settings["entropy_weight"] * entropy
        terms = {"loss": loss, **terms, "entropy": entropy}
        return self.cloning.add_to(terms, batch, settings) if self.cloning else terms

    def evaluate(self, batch: Minibatch) -> tuple[ActionDistribution, Tensor]:
        """Return the policy's distribution and the critic's values for each row."""
        policy, trunk = self.policy, self.critic.trunk
        inputs = policy.encoder(batch["obs"])
        recall = Recall(batch.get("states"), self._window, batch.get("restarts"))
        features, _ = policy.network.trunk(inputs, recall)
        distribution = policy.head(policy.network.dense(features), batch.get("masks"))
        if trunk is not None:
            features, _ = trunk(inputs, recall._replace(states=batch.get("critic_states")))
        return distribution, self.critic.dense(features)

    def critic_terms(
        self, outputs: Tensor, batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the critic's share of each row's ``loss``, and its parts."""
        errors = self.value_errors(outputs, batch, settings)
        value_loss = errors.squeeze(1) if errors.shape[1] == 1 else errors.mean(1)
        return {"loss": self.config.value_weight * value_loss, "value_loss": value_loss}

    def value_errors(
        self, values: Tensor, batch: Minibatch, settings: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the squared error of each signal's value."""
        error: Tensor = values - batch["targets"]
        return error * error

    def arrange(self, examples: SampleBatch, batch: SampleBatch) -> SampleBatch:
        """Return a batch's examples in the order that the learner cuts into windows."""
        return examples

    def appraise(
        self, batch: SampleBatch, states: NDArray[Any] | None, *, past_ends: bool
    ) -> dict[str, NDArray[Any]]:
        """Return each row's ``values`` and ``next_values``, given the critic's memory."""
        values, next_values = self.estimate_values(batch, states, past_ends=past_ends)
        return {"values": values, "next_values": next_values}

    def estimates(self, batch: SampleBatch, found: Mapping[str, NDArray[Any]]) -> SampleBatch:
        """Return each signal's ``values`` and ``targets``, and the sum of their ``advantages``."""
        signals, values, next_values = self.rewards, found["values"], found["next_values"]
        total, targets = np.zeros(len(batch)), np.empty_like(values)
        for n, rewards in enumerate(signals(batch).T):
            own = batch.replace(rewards=rewards)
            if self.config.normalize_reward:
                rewards = self.reward_scalers[n](own)
            own = own.replace(rewards=rewards * signals.strengths[n])
            if not signals.is_episodic[n]:
                ended = own["terminated"] | own["truncated"]
                own = own.replace(terminated=np.zeros_like(ended), truncated=ended)
            advantages, targets[:, n] = self.estimate(
                own, values[:, n], next_values[:, n], signals.gammas[n]
            )
            total += advantages
        return SampleBatch(values=values, advantages=total, targets=targets)

    def _entropy(self, distribution: ActionDistribution) -> Tensor:
        cut = self.policy.head.continuous
        if not self.config.entropy_per_branch or cut < 2:
            return distribution.entropy()
        parts = distribution.entropies()
        return torch.cat([parts[:, :cut] / cut, parts[:, cut:]], 1).sum(1)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> dict[str, Tensor]:
    """Return ``-min(ratio * A, clipped ratio * A)`` for each row, and whether the clip held it."""
    # Written so that its gradient is a single product.
    unclipped, ceiling = ratio * advantages, advantages + clip * advantages.abs()
    clipped = (unclipped > ceiling).float()
    return {
        "policy_loss": -(unclipped * (1 - clipped) + ceiling * clipped),
        "clip_fraction": clipped,
    }
