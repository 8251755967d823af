"""A whole run: its config, its loop and its folder."""

from rollick.rl._seeding import seed_globals
from rollick.rl.trainer._compare import plot_runs
from rollick.rl.trainer._experiment import SeedError, train_seeds
from rollick.rl.trainer._experiment_folder import ExperimentFolder
from rollick.rl.trainer._load_config import ConfigSource, load_config, merge_settings
from rollick.rl.trainer._seed_process import SeedRun
from rollick.rl.trainer._state import load_policies
from rollick.rl.trainer._trainer import Callback, Trainer, TrainResult
from rollick.rl.trainer._yaml import parse_yaml, to_yaml

__all__ = [
    "Callback",
    "ConfigSource",
    "ExperimentFolder",
    "SeedError",
    "SeedRun",
    "TrainResult",
    "Trainer",
    "load_config",
    "load_policies",
    "merge_settings",
    "parse_yaml",
    "plot_runs",
    "seed_globals",
    "to_yaml",
    "train_seeds",
]
