"""The training loop."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import torch

from rollick.envs import Behavior, UsageError
from rollick.rl._seeding import Stream, derive_seed, keeping_globals, seed_globals
from rollick.rl.algorithms import Algorithm, Config, find_algorithm
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.evaluation import Episodes, sole_behavior
from rollick.rl.execution import ReplayBuffer
from rollick.rl.offline.recording import Recorder
from rollick.rl.policy import DEFAULT_POLICY
from rollick.rl.trainer import _state
from rollick.rl.trainer._devices import choose_device, is_present
from rollick.rl.trainer._evaluator import Evaluator
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._interrupts import Interrupted, Interrupts
from rollick.rl.trainer._load_config import ConfigSource, load_config
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._record import Record
from rollick.rl.trainer._run_folder import RunFolder
from rollick.rl.trainer._sampling import Sampling

Callback: TypeAlias = Callable[["Trainer", Mapping[str, float]], object]
"""Called after each iteration with the trainer and its metrics. See :meth:`Trainer.stop`."""

_Reason: TypeAlias = Literal["steps", "return", "stopped", "interrupted"]

_DEFAULT_STEPS = 1_000_000


@dataclass(frozen=True)
class TrainResult:
    """Where a run stands. Its counts are for the whole run, across resumes.

    Attributes:
        steps: Agent decisions.
        gradient_steps: Optimiser steps.
        episodes: Finished training episodes.
        seconds: Time spent training.
        return_mean: The mean return of the last 20 training episodes, if any has ended.
        best_eval_return: The mean return of the best evaluation, if there has been one.
        reason: Why training last stopped, if it has.
    """

    steps: int
    gradient_steps: int
    episodes: int
    seconds: float
    return_mean: float | None
    best_eval_return: float | None
    reason: _Reason | None


class Trainer:
    """Trains a policy: collect a rollout, learn from it, evaluate, save, repeat.

    As a context manager, it closes its envs.

    Args:
        env: An env's name or factory, a config, or the path of a YAML config.
        out: The run folder. Without one, nothing is written until :meth:`save`.
        resume: Whether to continue the run in ``out``. Settings given here override its own.
        callbacks: Functions to call after each iteration.
        **settings: Config keys, which override those in ``env``.

    Attributes:
        config: The resolved config.
        policy: The policy being trained.
        algorithm: What trains it.
        callbacks: The callbacks, which may be changed at any time.
        target_steps: The step count at which the current or last :meth:`train` stops.

    Raises:
        rollick.envs.UsageError: If a setting is wrong, or ``out`` holds another run.

    Example:
        >>> with Trainer("CartPole-v1", seed=0, num_envs=4, rollout_steps=64) as trainer:
        ...     trainer.train(steps=1024).steps
        1024
    """

    def __init__(
        self,
        env: ConfigSource,
        *,
        out: str | PathLike[str] | None = None,
        resume: bool = False,
        callbacks: Sequence[Callback] = (),
        **settings: Any,
    ) -> None:
        folder = None if out is None else RunFolder(out)
        if resume and folder is None:
            raise UsageError("To resume, name the run's folder with `out`.")
        checkpoint, saved_config = folder.read_run() if folder and resume else (None, {})
        if not is_present(str(saved_config.get("device"))):
            del saved_config["device"]
        config = load_config(saved_config, env, **settings)
        if folder is not None:
            folder.check_is_free()
        self.callbacks, self.target_steps = list(callbacks), 0
        self._seed = secrets.randbelow(2**31) if config.seed is None else config.seed
        self._progress = _state.progress_of(checkpoint) if checkpoint else Progress()
        self._reason: _Reason | None = None
        self._episodes_go_on = False

        with ExitStack() as envs, keeping_globals(torch.device("cpu")):
            seed_globals(derive_seed(self._seed, Stream.WEIGHTS))
            make_env = config.env_factory()
            sampling = Sampling(config, make_env, self._env_seed(), envs)
            self._env = sampling.env
            self._behavior, behavior = sole_behavior(self._env)
            self._device = choose_device(config, behavior)
            self.config = self._resolved(config, behavior, sampling.num_envs)
            with keeping_globals(self._device):
                self.algorithm = self._build(behavior, checkpoint)
            self.policy = self.algorithm.policy
            if folder and checkpoint:
                for name, buffer in self._buffers().items():
                    folder.replay_files.read(checkpoint, name, buffer)
            self._worker = sampling.start(self.policy)
            self._evaluator = None
            if config.eval_every != 0 and config.env is not None:
                seed = derive_seed(self._seed, Stream.EVALUATION)
                self._evaluator = Evaluator(self.config, make_env, seed)
                envs.enter_context(self._evaluator.env)
            self._recorder = None
            if config.output is not None:
                self._recorder = envs.enter_context(Recorder(config.output, config.output_format))
            title = f"{type(self.algorithm).__name__} on {self._env.name}"
            self._record = Record(
                self.config, title, self._progress, self._snapshot, self._buffers, folder
            )
            self._envs = envs.pop_all()

    @classmethod
    def load(cls, run: str | PathLike[str], **settings: Any) -> Self:
        """Return a trainer that continues the run in a folder, with any settings overridden."""
        return cls(settings.pop("env", {}), out=run, resume=True, **settings)

    @property
    def result(self) -> TrainResult:
        """Where the run stands now."""
        progress, best = self._progress, self._record.best
        return TrainResult(
            steps=progress.steps,
            gradient_steps=self.algorithm.gradient_steps,
            episodes=progress.episodes,
            seconds=progress.seconds,
            return_mean=progress.return_mean,
            best_eval_return=_state.progress_of(best).eval_return if best else None,
            reason=self._reason,
        )

    @property
    def history(self) -> Sequence[Mapping[str, float]]:
        """The rows of metrics logged so far."""
        return self._record.history.rows

    def train(self, steps: int | None = None) -> TrainResult:
        """Train for ``steps`` more decisions, rounded up to whole rollouts.

        Without ``steps``, train until the config's total. If that is not set either, train until
        the env's reward threshold, or 1,000,000 steps in all. ``stop_return`` ends a run in any
        case. Ctrl-C or SIGTERM drops the iteration under way, saves, and then has its usual effect.

        Raises:
            rollick.envs.EnvError: If the env returns a NaN or a wrong shape.
            rollick.rl.execution.DivergedError: If a loss or gradient is not finite. After either
                error, the run stands, and is saved, as it was after its last whole iteration.
        """
        config, progress = self.config, self._progress
        if steps is not None and steps < 0:
            raise UsageError(f"steps is {steps}, but should not be negative.")
        self.target_steps = (
            config.steps or _DEFAULT_STEPS if steps is None else progress.steps + steps
        )
        goal = config.stop_return
        if goal is None and steps is None and config.steps is None:
            goal = self._env.reward_threshold
        self._reason = "steps" if progress.steps >= self.target_steps else None
        if steps is None and progress.has_reached(goal):
            self._reason = "return"

        with Interrupts() as interrupts, keeping_globals(self._device), self._record.writing():
            with suppress(Interrupted), ExitStack() as after:
                if self._recorder is not None:
                    after.callback(self._recorder.flush)
                while self._reason is None:
                    self._iterate(interrupts, goal)
            self._reason = "interrupted" if interrupts.received else self._reason
        return self.result

    def stop(self) -> None:
        """Ask :meth:`train` to return after the current iteration. Callbacks call this."""
        self._reason = self._reason or "stopped"

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole run to a folder, from which it can be loaded, resumed and exported.

        Raises:
            rollick.envs.UsageError: If the folder holds another run. This one is then saved beside
                it, and the error says where.
        """
        self._record.save(path)

    def close(self) -> None:
        """Close the envs, and end any workers."""
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._envs.__exit__(*exception)

    def _resolved(self, config: Config, behavior: Behavior, num_envs: int) -> Config:
        """Fill in what was left to the env or to this machine, so that a resumed run keeps it."""
        clip = config.rewards.clip or self._env.reward_clip
        return config.with_time_limit(self._env.max_episode_steps).model_copy(
            update={
                "seed": self._seed,
                "num_envs": num_envs,
                "device": str(self._device),
                "model": config.model.resolved(behavior.observation_space, **config.model_defaults),
                "rewards": config.rewards.model_copy(update={"clip": clip}),
            }
        )

    def _build(self, behavior: Behavior, checkpoint: Checkpoint | None) -> Algorithm:
        config = self.config
        # Again, so that the first weights do not depend on what building the envs drew.
        seed_globals(derive_seed(self._seed, Stream.WEIGHTS), self._device)
        policy = config.make_policy(behavior, self._device)
        source = Checkpoint.read(config.init_from) if config.init_from and not checkpoint else None
        if source is not None:
            _state.restore_policy(policy, source)
        algorithm = find_algorithm(config.algo)(config, policy)
        if source is not None:
            _state.restore_critics(algorithm, source)
        if checkpoint is not None:
            _state.restore(algorithm, checkpoint)
        return algorithm

    def _iterate(self, interrupts: Interrupts, goal: float | None) -> None:
        progress, began = self._progress, time.perf_counter()
        with _state.all_or_nothing(self.algorithm), interrupts.allowed():
            steps, episodes, learned = self._collect_and_learn()
        self._episodes_go_on = True
        seconds = time.perf_counter() - began
        progress.advance(steps, seconds, episodes)
        if progress.has_reached(goal):
            self._reason = "return"
        elif progress.steps >= self.target_steps:
            self._reason = "steps"

        metrics = {
            "steps": progress.steps,
            "gradient_steps": self.algorithm.gradient_steps,
            "episodes": progress.episodes,
            "seconds": progress.seconds,
            "steps_per_second": steps / seconds,
            "return_mean": progress.return_mean,
            "length_mean": progress.length_mean,
            **learned,
        }
        scores = self._evaluate_if_due(interrupts)
        row = self._record.log(metrics | scores, episodes, keep=bool(scores or self._reason))
        with interrupts.allowed():
            for callback in self.callbacks:
                callback(self, row)
        if self._reason == "stopped" and (scores := self._evaluate_if_due(interrupts)):
            self._record.log({"steps": progress.steps, **scores}, episodes.take([]), keep=True)

    def _collect_and_learn(self) -> tuple[int, Episodes, Metrics]:
        done = self._progress.steps
        seed = derive_seed(self._seed, Stream.ITERATION, done)
        seed_globals(seed, self._device)
        # A resumed run must reset its envs. Doing the same whenever it loses nothing is what
        # makes the two runs equal, however an env keeps its random state.
        restart = not self._episodes_go_on or self._worker.is_between_episodes
        self._episodes_go_on = False
        if restart:
            self._worker.reset(self._env_seed())
        progress = done / max(self.target_steps, self.config.steps or 0)
        self.algorithm.prepare(progress)
        rollout = self._worker.sample(self.algorithm.steps_per_iteration)
        batch, learned = rollout.batches[self._behavior], {}
        if len(batch):
            learned = self.algorithm.train_on(batch, progress, np.random.default_rng(seed))
        if self._recorder is not None:
            self._recorder.write(batch, self.policy)
        return rollout.steps, rollout.episodes[self._behavior], {**rollout.metrics, **learned}

    def _evaluate_if_due(self, interrupts: Interrupts) -> Metrics:
        progress, evaluator = self._progress, self._evaluator
        if evaluator is None or progress.evaluated_at == progress.steps:
            return {}
        if self._reason is None and not evaluator.is_due(progress):
            return {}
        began = time.perf_counter()
        with interrupts.allowed():
            scores = evaluator.run(self.policy, progress)
        progress.seconds += time.perf_counter() - began
        best = self.result.best_eval_return
        if best is None or scores["eval/return_mean"] >= best:
            self._record.keep_as_best()
        return scores

    def _env_seed(self) -> int:
        return derive_seed(self._seed, Stream.ENV, self._progress.steps)

    def _snapshot(self) -> Checkpoint:
        return _state.snapshot(self.config, self._progress, self.algorithm)

    def _buffers(self) -> dict[str, ReplayBuffer]:
        replay = self.algorithm.replay
        is_saved = getattr(self.config, "save_replay", True)
        return {DEFAULT_POLICY: replay} if replay is not None and is_saved else {}
