"""Evaluation during training."""

from rollick.envs import EnvFactory
from rollick.rl._seeding import seed_globals
from rollick.rl.algorithms import Config
from rollick.rl.evaluation import copies_for, evaluate
from rollick.rl.policy import Policy
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._progress import Progress

_LEAST_STEPS_BETWEEN = 10_000
_STEPS_TRAINED_PER_STEP_EVALUATED = 20


class Evaluator:
    """Scores a policy on envs of its own, from the same seed each time so that scores compare."""

    def __init__(self, config: Config, make_env: EnvFactory, seed: int) -> None:
        self._config, self._seed = config, seed
        self.env = make_env(copies_for(config.eval_episodes, config.num_envs), seed=seed)

    def is_due(self, progress: Progress) -> bool:
        """Tell whether enough steps have passed since the last evaluation."""
        if every := self._config.eval_every:
            return progress.steps // every > progress.evaluated_at // every
        wait = _STEPS_TRAINED_PER_STEP_EVALUATED * progress.evaluation_steps
        return progress.steps - progress.evaluated_at >= max(wait, _LEAST_STEPS_BETWEEN)

    def run(self, policy: Policy, progress: Progress) -> Metrics:
        """Evaluate, and note that in ``progress``."""
        config = self._config
        seed_globals(self._seed, policy.device)
        played = evaluate(
            policy, self.env, config.eval_episodes, seed=self._seed, max_steps=config.eval_max_steps
        )
        # A step costs more in a narrow batch, so count it as the training steps that it displaced.
        widths = max(config.num_envs / self.env.num_envs, 1)
        progress.evaluation_steps = round(played.lengths.sum() * widths)
        progress.evaluated_at, progress.eval_return = progress.steps, float(played.returns.mean())
        return {
            "eval/return_mean": progress.eval_return,
            "eval/length_mean": float(played.lengths.mean()),
            **{f"eval/info/{name}": mean for name, mean in played.stat_means().items()},
        }
