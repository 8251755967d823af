"""What the policy-gradient algorithms share: their plan and most of their loss."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.rl.algorithms._actor_critic_config import ActorCriticConfig
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import (
    Cloning,
    Learner,
    Minibatch,
    RewardScaler,
    Sequences,
    StateCritic,
    ValueEstimator,
    standardize,
)
from rollick.rl.exploration import Schedule
from rollick.rl.models import ActionDistribution, Recall
from rollick.rl.policy import Policy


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
        self._batch_size = config.update_every or self.steps_per_iteration
        rows = min(max(min(config.minibatch_size, self._batch_size), 256), 1024)
        self.estimate_values = ValueEstimator(
            policy, self.critic, rows=rows, capture=config.capture
        )
        self._window = config.model.sequence_length if policy.memory_size else 1
        bc = config.bc
        self.cloning = Cloning(bc, policy, self._window) if bc and bc.is_in_loss else None
        self.learner = Learner(
            nn.ModuleList([policy, self.critic]),
            self.loss,
            window=self._window,
            max_grad_norm=config.max_grad_norm,
            epsilon=config.adam_epsilon,
            capture=config.capture,
        )
        self._sequences = None
        if config.pad_sequences and policy.memory_size and not self.trains_teams:
            self._sequences = Sequences(self.learner, self._window, config.minibatch_size)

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
            examples = examples.replace(critic_states=states)
        if states is not None and self._sequences is None:
            examples = examples.replace(restarts=np.roll(batch.trajectory_ends(), 1).astype("f"))
        found = self.appraise(batch, states, past_ends=not self.rewards.is_episodic.all())
        estimates = dict(self.estimates(batch, found).columns)
        means = self._means(estimates.pop("earned"), found)
        examples = examples.replace(**estimates)
        values, advantages, targets = (examples[key] for key in ("values", "advantages", "targets"))
        ends = batch.trajectory_ends() | self._cuts(batch)
        if config.normalize_advantages:
            # Padding counts as zeros, as in ML-Agents, whose entropy weights are tuned to that.
            padding = self._sequences.padding(ends) if self._sequences else 0
            advantages = standardize(np.pad(advantages, (0, padding)))[: len(batch)]
        if not config.ratio_per_dimension:
            examples = examples.replace(log_probs=batch["log_probs"].sum(axis=1))
        examples = self.arrange(examples.replace(advantages=advantages.astype("f")), batch)
        if self.cloning:
            examples = examples.replace(**self.cloning.columns(len(examples), int(self.steps), rng))
        options: dict[str, Any] = {"epochs": config.epochs, "rng": rng}
        if self._sequences is None:
            size = min(config.minibatch_size, self._batch_size)
            metrics = self.learner.learn(examples, settings, minibatch_size=size, **options)
        else:
            metrics = self._sequences.learn(
                examples, ends, settings, room=self._batch_size, **options
            )
        unexplained = (targets - values)[:, 0].var() / (targets[:, 0].var() or np.nan)
        return metrics | means | {"explained_variance": float(1 - unexplained)}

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
        window = self._sequences.window_of(len(inputs[0])) if self._sequences else self._window
        recall = Recall(batch.get("states"), window, batch.get("restarts"))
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
        """Return each signal's ``earned``, ``values`` and ``targets``, and the ``advantages``."""
        signals, values, next_values = self.rewards, found["values"], found["next_values"]
        total, targets = np.zeros(len(batch)), np.empty_like(values)
        earned, cuts = signals(batch), self._cuts(batch)
        for n, rewards in enumerate(earned.T):
            own = batch.replace(rewards=rewards)
            if self.config.normalize_reward:
                rewards = self.reward_scalers[n](own)
            own = own.replace(rewards=rewards * signals.strengths[n])
            if not signals.is_episodic[n]:
                ended = own["terminated"] | own["truncated"]
                own = own.replace(terminated=np.zeros_like(ended), truncated=ended)
            own = own.replace(truncated=own["truncated"] | (cuts & ~own["terminated"]))
            advantages, targets[:, n] = self.estimate(
                own, values[:, n], next_values[:, n], signals.gammas[n]
            )
            total += advantages * bool(signals.strengths[n])
        return SampleBatch(values=values, advantages=total, targets=targets, earned=earned)

    def _cuts(self, batch: SampleBatch) -> NDArray[np.bool_]:
        horizon = self.config.time_horizon
        return (batch["t"] + 1) % horizon == 0 if horizon else np.zeros(len(batch), np.bool_)

    def _means(self, earned: NDArray[Any], found: Mapping[str, NDArray[Any]]) -> dict[str, float]:
        signals = self.rewards
        columns = {"reward_mean": earned * signals.strengths, "value_mean": found["values"]}
        columns |= {"baseline_mean": found["baselines"]} if "baselines" in found else {}
        return {k: n for name, one in columns.items() for k, n in signals.means(name, one).items()}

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
