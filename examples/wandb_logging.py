"""Log a run to Weights & Biases, offline. Upload it later, if you like, with `wandb sync`.

python examples/wandb_logging.py --steps 50000
"""

import argparse
import os
from collections.abc import Mapping

# Before the import, so that nothing is reported to its maker.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

import wandb

from rollick.rl import Trainer

# Its system monitor asks a cloud's metadata address what machine this is.
PRIVATE = wandb.Settings(x_disable_stats=True, x_disable_machine_info=True, x_disable_meta=True)


def train(env: str, steps: int) -> None:
    """Train, and log the config and each iteration's metrics under ``wandb/``."""
    with (
        Trainer(env, steps=steps, seed=0) as trainer,
        wandb.init(project="rollick", config=trainer.config.to_plain(), settings=PRIVATE) as run,
    ):

        def log(_: Trainer, metrics: Mapping[str, float]) -> None:
            run.log(dict(metrics), step=int(metrics["steps"]))

        trainer.callbacks.append(log)
        trainer.train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Log a run to Weights & Biases, offline.")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=50_000)
    train(**vars(parser.parse_args()))
