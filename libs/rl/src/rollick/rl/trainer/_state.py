"""From a learning algorithm to a checkpoint, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch

from rollick.envs import UsageError
from rollick.rl.algorithms import Algorithm, Config
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.policy import DEFAULT_POLICY, Policy
from rollick.rl.trainer._progress import Progress

_PREFIX = f"{DEFAULT_POLICY}/"


def snapshot(config: Config, progress: Progress, algorithm: Algorithm) -> Checkpoint:
    """Return a copy of all that a run needs to go on."""
    description = {
        "config": config.to_plain(),
        "progress": asdict(progress),
        "policies": {DEFAULT_POLICY: algorithm.policy.describe()},
    }
    state = algorithm.state_dict().items()
    return Checkpoint(description, {_PREFIX + k: one.numpy(force=True).copy() for k, one in state})


def progress_of(checkpoint: Checkpoint) -> Progress:
    """Return a checkpoint's counters."""
    return Progress(**checkpoint.description["progress"])


def restore_policy(policy: Policy, checkpoint: Checkpoint) -> None:
    """Give a policy a checkpoint's weights, provided that they mean the same to it."""
    saved, ours = checkpoint.description["policies"][DEFAULT_POLICY], policy.describe()
    pairs = {key: (saved[key], ours[key]) for key in ("action_space", "normalize_obs")}
    for key in ("hidden", "activation"):
        pairs[f"model.{key}"] = saved["model"][key], ours["model"][key]
    for key in ("shape", "n", "start"):
        spaces = saved["observation_space"], ours["observation_space"]
        pairs[f"the observation {key}"] = spaces[0].get(key), spaces[1].get(key)
    for key, (then, now) in pairs.items():
        if then != now:
            raise UsageError(f"The saved policy does not fit: {key} was {then}, and is now {now}.")
    policy.set_weights(checkpoint.tensors_under(f"{_PREFIX}policy."))


def restore(algorithm: Algorithm, checkpoint: Checkpoint) -> None:
    """Bring an algorithm, its policy included, to where a checkpoint left it."""
    restore_policy(algorithm.policy, checkpoint)
    state = {name: torch.tensor(one) for name, one in checkpoint.tensors_under(_PREFIX).items()}
    try:
        algorithm.load_state_dict(state)
    except RuntimeError as error:
        raise UsageError(f"The checkpoint does not fit this run. {error}") from None


@contextmanager
def all_or_nothing(algorithm: Algorithm) -> Iterator[None]:
    """Undo every change to weights, statistics and optimiser state if the block raises."""
    tensors = [one.detach() for one in (*algorithm.parameters(), *algorithm.buffers())]
    backups = [tensor.clone() for tensor in tensors]
    try:
        yield
    except BaseException:
        for tensor, backup in zip(tensors, backups, strict=True):
            tensor.copy_(backup)
        raise
