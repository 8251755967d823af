"""What the algorithms that learn from a replay buffer share: their keys and their plan."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rollick.rl._settings import Integer, Real
from rollick.rl.algorithms._algorithm import Algorithm
from rollick.rl.algorithms._config import Config
from rollick.rl.batch import SampleBatch
from rollick.rl.execution import Cloning, Learner, Loss, Minibatch, ReplayBuffer, ReplayMix, Stage
from rollick.rl.exploration import ExplorationConfig, Schedule
from rollick.rl.models import Recall, Trunk
from rollick.rl.offline import SAMPLER, InputConfig
from rollick.rl.offline._keys import Input
from rollick.rl.policy import Policy

# Drawing several minibatches at once spreads NumPy's overhead, and is one copy to a GPU.
_MOST_MINIBATCHES_AT_ONCE = 32
_MOST_BYTES_AT_ONCE = 32 << 20


class OffPolicyConfig(Config):
    """The keys that DQN, Ape-X, SAC, TD3 and DDPG share."""

    model_defaults: ClassVar[dict[str, Any]] = {
        "activation": "relu",
        "init": "uniform",
        "shared": False,
    }
    steps_per_round: ClassVar[int] = 32

    num_envs: Integer = Field(default=1, gt=0, le=1_000_000, description="Copies of the env.")
    normalize_obs: bool = Field(
        default=False, description="Whether Box observations are standardised."
    )
    buffer_size: Integer = Field(
        default=1_000_000, gt=0, description="How many observations the replay buffer holds."
    )
    save_replay: bool = Field(default=True, description="Whether checkpoints include that buffer.")
    learning_starts: Integer = Field(
        default=1000, ge=0, description="Steps before the first gradient step."
    )
    train_every: Real = Field(
        default=1,
        gt=0,
        description="Steps, of all envs together, for each gradient step. It may be a fraction.",
    )
    train_signals_every: Real | None = Field(
        default=None,
        gt=0,
        description="If set, learned rewards train on replayed steps, one minibatch of theirs for "
        "this many new steps. If not, they train on the new steps themselves.",
    )
    rollout_steps: Integer | None = Field(
        default=None,
        gt=0,
        le=1_000_000,
        description="Steps of each env between rounds of gradient steps. By default a round is "
        "32 steps in all, or 64 for DQN and 256 for Ape-X.",
    )
    minibatch_size: Integer = Field(
        default=256, gt=0, le=1_000_000, description="The transitions in a gradient step."
    )
    learning_rate: Schedule = Field(default=Schedule(start=1e-3), description="Adam's step size.")
    max_grad_norm: Real | None = Field(
        default=None, gt=0, description="The largest norm of a gradient, or `null` for no limit."
    )
    n_step: Integer = Field(
        default=1, gt=0, le=1000, description="Steps of real rewards in each target."
    )
    tau: Real = Field(
        default=0.005,
        gt=0,
        le=1,
        description="The share of the way that target networks move at each update.",
    )
    target_every: Integer = Field(default=1, gt=0, description="Gradient steps between those.")
    prioritized: bool = Field(
        default=False, description="Whether transitions with large errors are replayed more often."
    )
    priority_alpha: Real = Field(default=0.6, gt=0, le=2, description="How much more often.")
    priority_beta: Schedule = Field(
        default=Schedule(start=0.4, end=1), description="How much of that bias the loss undoes."
    )
    burn_in: Integer = Field(
        default=8,
        ge=0,
        le=1024,
        description="With memory, the steps replayed before each sequence only to warm it up.",
    )

    input: Input | None = Field(
        default=None,
        description="Logged data, which makes half of each minibatch. For other shares, a mapping "
        "of sources to weights, in which `sampler` is live experience.",
    )
    input_config: InputConfig = Field(default_factory=InputConfig, description="How to read it.")

    def reading_config(self) -> InputConfig:
        """Return how to read the logged data."""
        return self.input_config

    def with_time_limit(self, limit: int | None) -> Self:
        """Return this config with the env's time limit as the ``horizon`` of any logged data."""
        if self.input is None or self.input_config.horizon:
            return self
        reading = self.input_config.model_copy(update={"horizon": limit})
        return self.model_copy(update={"input_config": reading})

    def exploration_config(self) -> ExplorationConfig:
        """Return the exploration's settings. It is random until learning starts."""
        return super().exploration_config().resolved(random_steps=self.learning_starts)

    @model_validator(mode="after")
    def _check_shares_nothing(self) -> Self:
        if self.model.shared:
            raise ValueError(f"model.shared is for a state-value critic, and {self.algo} has none")
        if isinstance(self.input, Mapping) and not self.is_offline and not self.input.get(SAMPLER):
            raise ValueError(
                f"{self.algo} learns from live experience, so input needs a weight for "
                f"'{SAMPLER}'. To learn from logged data alone, use iql or cql"
            )
        return self


class OffPolicy(Algorithm):
    """Stores each rollout, replays minibatches, and has :meth:`update` learn from each.

    A minibatch has the columns of :meth:`ReplayBuffer.transitions
    <rollick.rl.execution.ReplayBuffer.transitions>`. Its ``rewards`` are already multiplied by
    their strengths, and its ``discounts`` are zero where the future is over. Read observations
    through :meth:`features`, which takes care of memory.

    Args:
        config: The run's settings.
        policy: The policy to improve.
        team: If it replays team steps, the ``dtype`` of its ``TeamFrames``.
    """

    config: OffPolicyConfig
    replay: ReplayBuffer

    def __init__(
        self, config: OffPolicyConfig, policy: Policy, team: np.dtype[Any] | None = None
    ) -> None:
        super().__init__(config, policy)
        rollout = config.rollout_steps or max(config.steps_per_round // config.num_envs, 1)
        self.steps_per_iteration = config.num_envs * rollout
        alpha = config.priority_alpha if config.prioritized else 0
        if not config.is_offline:
            self.replay = ReplayBuffer(config.buffer_size, policy, alpha=alpha, team=team)
        self._source = self.replay if config.input is None else self._mix(config.input)
        self.cloning: Cloning | None = None
        self._stage = Stage(policy.device)
        self._stored = 0
        self._learners: dict[str, Learner] = {}
        self._draws, self._window = config.minibatch_size, 1
        if policy.memory_size:
            length = config.model.sequence_length
            self._draws = max(config.minibatch_size // length, 1)
            self._window = config.burn_in + length + config.n_step
        row = np.zeros((1, *policy.encoder.layout.shape), policy.encoder.dtype)
        each = row.nbytes if team is None else team.itemsize
        fitting = _MOST_BYTES_AT_ONCE // (2 * each * self._draws * self._window)
        self._at_once = min(max(fitting, 1), _MOST_MINIBATCHES_AT_ONCE)

    @abstractmethod
    def update(self, rows: NDArray[Any], weights: NDArray[Any], number: int) -> NDArray[Any] | None:
        """Step the learners on one minibatch, and move the targets if they are due.

        Args:
            rows: For :meth:`Learner.step <rollick.rl.execution.Learner.step>`.
            weights: Likewise.
            number: Which gradient step of the run this is, from 1.

        Returns:
            What the step of the learner with a ``priority`` term returned.
        """

    def make_learner(
        self, module: nn.Module, loss: Loss, name: str = "", **options: Any
    ) -> Learner:
        """Return a learner on the replayed minibatches. ``name`` goes before its metrics."""
        config = self.config
        options = {"epsilon": 1e-8, "max_grad_norm": config.max_grad_norm} | options
        learner = Learner(
            module, loss, window=self._window, stage=self._stage, capture=config.capture, **options
        )
        self._learners[f"{name}_" if name else ""] = learner
        return learner

    def features(
        self, trunk: Trunk, batch: Minibatch, *, ahead: bool = False, is_policys: bool = False
    ) -> Tensor:
        """Return a trunk's features for each row of a minibatch.

        Args:
            trunk: The trunk.
            batch: The minibatch.
            ahead: Whether of the observation that the row's target bootstraps from.
            is_policys: Whether the trunk is the policy's, or a copy of it, and so can start from
                the memory that was stored. Any other starts each window from zeros.
        """
        encode = self.policy.encoder
        if self._window == 1:
            return trunk.forward(encode(batch["next_obs" if ahead else "obs"]))[0]
        recall = Recall(
            batch["states"] if is_policys else None, self._window, batch.get("restarts")
        )
        found = trunk.forward(encode(batch["obs"]), recall)[0]
        if not ahead:
            return found
        return found.index_select(0, torch.arange(len(found), device=found.device) + batch["steps"])

    def learn(
        self, batch: SampleBatch, settings: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Store the batch, and take the gradient steps that it pays for."""
        config, metrics = self.config, {}
        self._stored = self.remember(batch)
        due = self._due(len(batch), config.train_every)
        for done in range(0, due, self._at_once):
            metrics = self.replay_and_update(min(self._at_once, due - done), settings, rng)
        if not config.prioritized:
            del settings["priority_beta"]
        return metrics

    def remember(self, batch: SampleBatch) -> int:
        """Store a batch, and return about how many steps the buffer has ever been given."""
        self.replay.add(batch)
        return self.replay.span.stop

    def train_signals(self, batch: SampleBatch, rng: np.random.Generator) -> dict[str, float]:
        """Train the learned rewards, on replayed steps if the config says so."""
        if (every := self.config.train_signals_every) is None or len(self.rewards) == 1:
            return super().train_signals(batch, rng)
        size = max(one.config.minibatch_size for one in self.rewards.signals.values())
        if not (due := self._due(len(batch), every)):
            return {}
        replayed = self.replay.transitions(self.replay.draw(due * size, rng), gamma=1)
        return super().train_signals(replayed, rng)

    def replay_and_update(
        self, count: int, settings: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Draw ``count`` minibatches, call :meth:`update` on each, and return numbers to log."""
        if isinstance(self._source, ReplayMix):
            self._source.advance(self.gradient_steps * self.config.minibatch_size)
        drawn = self._source.draw(count * self._draws, rng)
        batch = self._replayed(drawn)
        if self.cloning is not None:
            batch = batch.replace(**self.cloning.columns(len(batch), int(self.steps), rng))
        weights: Any = self._source.importance(drawn.reshape(count, -1), settings["priority_beta"])
        if self._window == 1:
            ids, counts = drawn, np.ones(weights.shape, np.float32)
        else:
            # A piece is drawn as often as it has steps, so each of those counts for that much less.
            ids, counts = batch["ids"], batch["counts"].reshape(-1, self._window).astype(np.float32)
            counts = (counts / counts.sum(axis=1, keepdims=True)).reshape(count, -1)
        weights = weights.repeat(self._window, axis=1) * counts / np.float32(self._draws)
        self._stage.load(batch, settings, room=self._at_once * self._draws * self._window)
        rows, first = np.arange(len(batch)).reshape(count, -1), self.gradient_steps + 1
        errors: Any = [self.update(rows[n], weights[n], first + n) for n in range(count)]
        metrics = {
            prefix + name: mean
            for prefix, learner in self._learners.items()
            for name, mean in learner.report().items()
        }
        if self.config.prioritized:
            real = counts.ravel() > 0
            self._source.prioritize(ids[real], np.concatenate(errors)[real])
        return metrics

    def _due(self, steps: int, every: float) -> int:
        """Return how many updates, one for each ``every`` steps, so many new steps pay for."""
        # A run that is resumed without its buffer must fill one again first.
        if self._stored < max(self.config.learning_starts, 1):
            return 0
        before = int(self.steps) - self.config.learning_starts
        return int(max(before + steps, 0) / every) - int(max(before, 0) / every)

    def _mix(self, sources: Any) -> ReplayMix:
        config = self.config
        if not config.is_offline and not isinstance(sources, Mapping):
            sources = {sources: 1, SAMPLER: 1}
        return ReplayMix(
            sources,
            self.policy,
            config.reading_config(),
            capacity=config.buffer_size,
            live=self.replay,
            normalizes=config.is_offline and config.init_from is None,
        )

    def _earned(self, steps: SampleBatch) -> NDArray[Any]:
        return self.rewards.forward(steps)

    def _replayed(self, ids: NDArray[np.int64]) -> SampleBatch:
        config, signals = self.config, self.rewards
        options: dict[str, Any] = {"gamma": signals.gammas, "steps": config.n_step}
        # Learned rewards are worked out now, as what was new when it was stored no longer is.
        options["rewards"] = self._earned if len(signals) > 1 else None
        if self._window == 1:
            batch = self._source.transitions(ids, **options)
        else:
            length = config.model.sequence_length
            batch = self._source.sequences(ids, length=length, burn_in=config.burn_in, **options)
        goes_on = ~(batch["terminated"][:, None] & signals.is_episodic)
        return batch.replace(
            rewards=batch["rewards"] * signals.strengths, discounts=batch["discounts"] * goes_on
        )
