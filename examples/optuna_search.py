"""Search PPO's settings with Optuna, which ends unpromising trials early.

python examples/optuna_search.py --trials 30
"""

import argparse
from collections.abc import Mapping

import optuna

from rollick.rl import Callback, Trainer
from rollick.rl.execution import DivergedError


def pruning(trial: optuna.Trial) -> Callback:
    """Return a callback that reports each evaluation, and ends a trial that Optuna gives up on."""

    def report(trainer: Trainer, metrics: Mapping[str, float]) -> None:
        if "eval/return_mean" in metrics:
            trial.report(metrics["eval/return_mean"], step=int(metrics["steps"]))
            if trainer.result.reason is None and trial.should_prune():
                raise optuna.TrialPruned

    return report


def search(env: str, trials: int, steps: int) -> optuna.Study:
    """Return a study of ``trials`` runs, each of at most ``steps``."""

    def objective(trial: optuna.Trial) -> float:
        settings = {
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "gamma": trial.suggest_float("gamma", 0.9, 0.999),
            "epochs": trial.suggest_int("epochs", 2, 10),
        }
        # Trials are compared at equal steps, so all must evaluate at the same ones.
        fixed = {"steps": steps, "eval_every": steps // 5, "seed": trial.number}
        with Trainer(env, callbacks=[pruning(trial)], **settings, **fixed) as trainer:
            trainer.train()
            return trainer.history[-1]["eval/return_mean"]

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    study.optimize(objective, n_trials=trials, catch=[DivergedError])
    return study


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search PPO's settings with Optuna.")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=20_480, help="of each trial")
    study = search(**vars(parser.parse_args()))
    print(f"Best return {study.best_value:.1f}, with:")
    print(" ".join(f"--set {key}={value}" for key, value in study.best_params.items()))
