"""Evaluation during training."""

from typing import Any

import numpy as np

from rollick.envs import EnvFactory
from rollick.rl._seeding import seed_globals
from rollick.rl.algorithms import Config
from rollick.rl.evaluation import Episodes, copies_for, evaluate, play_match
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._roster import Roster

_LEAST_STEPS_BETWEEN = 10_000
_STEPS_TRAINED_PER_STEP_EVALUATED = 20


class Evaluator:
    """Scores the learners on envs of its own, always from the same seed so that scores compare."""

    def __init__(self, config: Config, make_env: EnvFactory, seed: int) -> None:
        self._config, self._seed = config, seed
        copies = copies_for(config.eval_episodes, config.num_envs)
        self.env = make_env(copies, seed=seed, after=config.num_envs)

    def is_due(self, progress: Progress) -> bool:
        """Tell whether enough steps have passed since the last evaluation."""
        if every := self._config.eval_every:
            return progress.steps // every > progress.evaluated_at // every
        wait = _STEPS_TRAINED_PER_STEP_EVALUATED * progress.evaluation_steps
        return progress.steps - progress.evaluated_at >= max(wait, _LEAST_STEPS_BETWEEN)

    def run(self, roster: Roster, progress: Progress) -> Metrics:
        """Evaluate, and note that in ``progress``."""
        config = self._config
        seed_globals(self._seed, roster.device)
        options: dict[str, Any] = {"seed": self._seed, "max_steps": config.eval_max_steps}
        rates = {}
        if (league := config.self_play) is None:
            played = evaluate(roster.policies, self.env, config.eval_episodes, **options)
        else:
            # Against itself, a learner would score the same however good it was.
            options |= {"teams": league.teams, "outcome": league.outcome}
            roster.policies.mapping = roster.mapping  # The league sets its own for each rollout.
            seats = play_match(roster.policies, None, self.env, config.eval_episodes, **options)
            played = Episodes.concat([one.episodes for one in seats.values()])
            counts = np.sum([(one.wins, one.draws, one.losses) for one in seats.values()], axis=0)
            wins, _, losses = (counts / counts.sum()).tolist()
            rates = {"eval/win_rate": wins, "eval/loss_rate": losses}
        if not len(played):
            progress.evaluated_at = progress.steps
            return {}
        # A step costs more in a narrow batch, so count it as the training steps that it displaced.
        widths = max(config.num_envs / self.env.num_envs, 1)
        progress.evaluation_steps = round(played.lengths.sum() * widths)
        progress.evaluated_at, progress.eval_return = progress.steps, float(played.returns.mean())
        return {
            "eval/return_mean": progress.eval_return,
            "eval/length_mean": float(played.lengths.mean()),
            **rates,
            **{f"eval/info/{name}": mean for name, mean in played.stat_means().items()},
        }
