"""The training loop."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import torch

from rollick.envs import BatchEnv, UsageError
from rollick.rl._files import prepare_output
from rollick.rl._seeding import Stream, derive_seed, keeping_globals, seed_globals
from rollick.rl.batch import MultiAgentBatch
from rollick.rl.evaluation import Episodes, Rollout
from rollick.rl.execution import ReplayBuffer
from rollick.rl.offline.recording import Recorder
from rollick.rl.trainer import _state
from rollick.rl.trainer._curriculum import Curriculum
from rollick.rl.trainer._evaluator import Evaluator
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._interrupts import Interrupted, Interrupts
from rollick.rl.trainer._lineup import Lineup
from rollick.rl.trainer._load_config import ConfigSource
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._record import Record
from rollick.rl.trainer._resolve import config_on_resuming, resolve_config
from rollick.rl.trainer._roster import Roster
from rollick.rl.trainer._rota import league_of
from rollick.rl.trainer._run_folder import RunFolder
from rollick.rl.trainer._sampling import Sampling
from rollick.rl.trainer._saved import Saved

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


class Trainer(Lineup):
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
        callbacks: The callbacks, which may be changed at any time.
        target_steps: The step count at which the current or last :meth:`train` stops.
        rollout: The last iteration's, without its batches.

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
        config = config_on_resuming(saved_config, env, settings)
        if folder is not None:
            folder.check_is_free()
        self.callbacks, self.target_steps = list(callbacks), 0
        self._seed = secrets.randbelow(2**31) if config.seed is None else config.seed
        self._progress = _state.progress_of(checkpoint) if checkpoint else Progress()
        self._reason: _Reason | None = None
        self._episodes_go_on = False
        self.rollout = Rollout(0, MultiAgentBatch({}), {})

        with ExitStack() as envs, keeping_globals(torch.device("cpu")):
            seed_globals(derive_seed(self._seed, Stream.WEIGHTS))
            make_env = config.env_factory(self._progress.lessons)
            sampling = Sampling(config, make_env, self._env_seed(), envs)
            self._env = sampling.env
            self.config = config = resolve_config(sampling, self._seed)
            self._roster = roster = Roster(self.config, self._env.behaviors)
            self._device = roster.device
            if folder and checkpoint:
                _state.restore(roster, checkpoint)
                for name, buffer in self._buffers().items():
                    folder.replay_files.read(checkpoint, name, buffer)
            else:
                roster.populate()
            self._old_standings = checkpoint and checkpoint.description["league"]
            self._league = league_of(roster, self._old_standings)
            is_complete = not make_env.is_external
            self._curriculum = Curriculum(roster, self._progress, is_complete=is_complete)
            self._worker = sampling.start(roster.policies, teams=roster.fix_logging())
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
    def env(self) -> BatchEnv:
        """The envs or, with workers, a closed copy that only tells what they are like."""
        return self._env

    @property
    def lessons(self) -> Mapping[str, int]:
        """The lesson, from 0, that each parameter with a curriculum has come to."""
        return dict(self._progress.lessons)

    @property
    def result(self) -> TrainResult:
        """Where the run stands now."""
        progress, best = self._progress, self._record.best
        return TrainResult(
            steps=progress.steps,
            gradient_steps=self._roster.gradient_steps,
            episodes=progress.episodes,
            seconds=progress.seconds,
            return_mean=progress.return_mean,
            best_eval_return=_state.progress_of(best.checkpoint).eval_return if best else None,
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
        self._reason = "steps" if self._is_out_of_steps() else None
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

    def save_policy(self, policy_id: str, file: str | PathLike[str]) -> None:
        """Write one learner to a file, for :meth:`Policy.load <rollick.rl.policy.Policy.load>`.

        It also serves as ``init_from``, with its critics, but cannot be resumed.
        """
        _state.snapshot_of(self._roster, self._progress, policy_id).write(prepare_output(file))

    def close(self) -> None:
        """Close the envs, and end any workers."""
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._envs.__exit__(*exception)

    def _is_out_of_steps(self) -> bool:
        return self._progress.steps >= self.target_steps or self._roster.has_finished

    def _iterate(self, interrupts: Interrupts, goal: float | None) -> None:
        progress, began = self._progress, time.perf_counter()
        steps, episodes, learned = self._collect_and_learn(interrupts)
        self._episodes_go_on = True
        seconds = time.perf_counter() - began
        progress.advance(steps, seconds, episodes)
        if progress.has_reached(goal):
            self._reason = "return"
        elif self._is_out_of_steps():
            self._reason = "steps"

        metrics = {
            "steps": progress.steps,
            "gradient_steps": self._roster.gradient_steps,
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

    def _collect_and_learn(self, interrupts: Interrupts) -> tuple[int, Episodes, Metrics]:
        roster, done = self._roster, self._progress.steps
        seed = derive_seed(self._seed, Stream.ITERATION, done)
        rng = np.random.default_rng(seed)
        total = max(self.target_steps, self.config.steps or 0)
        progress = done / total
        roster.prepare(progress)
        if self._league is not None:
            self._league.arrange(done, rng)
        seed_globals(seed, self._device)
        with ExitStack() as undoing, interrupts.allowed():
            # A resumed run must reset its envs. Doing the same whenever it loses nothing is what
            # makes the two runs equal, however an env keeps its random state.
            restart = not self._episodes_go_on or self._worker.is_between_episodes
            self._episodes_go_on = False
            if restart:
                self._worker.reset(self._env_seed())
            rollout = self._worker.sample(roster.round_size)
            for newcomer in rollout.newcomers.items():
                roster.meet(*newcomer)
            metrics = {**rollout.metrics, **roster.learn(rollout, progress, rng, undoing)}
            if self._recorder is not None:
                for name, batch in rollout.batches.items():
                    self._recorder.write(batch, roster.algorithm(name).policy, name)
        roster.shelve()
        if self._league is not None:
            self._league.count(rollout.decisions)
            metrics |= self._league.score(rollout)
        ended = {name: one for name, one in rollout.episodes.items() if name in rollout.batches}
        for name, episodes in ended.items() if len(roster.trainable) > 1 else ():
            if len(episodes):
                metrics |= roster.named(name, {"return_mean": float(episodes.returns.mean())})
        if met := self._curriculum.review(ended, (done + rollout.steps) / total):
            parameters = self.config.parameters_in(self._progress.lessons)
            self._worker.set_parameters(parameters, reset=any(one.require_reset for one in met))
            if self._evaluator is not None:
                self._evaluator.env.set_parameters(parameters)
            self._record.best = None  # Its score does not compare with those to come.
        metrics |= self._curriculum.metrics
        self.rollout = replace(rollout, batches=MultiAgentBatch({}))
        return rollout.steps, Episodes.interleave(list(ended.values())), metrics

    def _evaluate_if_due(self, interrupts: Interrupts) -> Metrics:
        progress, evaluator = self._progress, self._evaluator
        if evaluator is None or progress.evaluated_at == progress.steps:
            return {}
        if self._reason is None and not evaluator.is_due(progress):
            return {}
        began = time.perf_counter()
        with interrupts.allowed():
            scores = evaluator.run(self._roster, progress)
        progress.seconds += time.perf_counter() - began
        best = self.result.best_eval_return
        if scores and (best is None or scores["eval/return_mean"] >= best):
            self._record.keep_as_best()
        return scores

    def _env_seed(self) -> int:
        return derive_seed(self._seed, Stream.ENV, self._progress.steps)

    def _snapshot(self) -> Saved:
        league = self._league.describe() if self._league else self._old_standings
        return _state.snapshot(self._roster, self._progress, league=league)

    def _buffers(self) -> dict[str, ReplayBuffer]:
        return {
            name: one.replay
            for name, one in self._roster.algorithms.items()
            if one.replay is not None and getattr(one.config, "save_replay", True)
        }
