"""From a learning algorithm to a checkpoint, and back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch

from rollick.envs import UsageError
from rollick.envs.spaces import space_from_json
from rollick.rl.algorithms import Algorithm, Config
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.policy import DEFAULT_POLICY, Policy
from rollick.rl.policy._inputs import observation_form
from rollick.rl.trainer._progress import Progress

_PREFIX = f"{DEFAULT_POLICY}/"
_EXPLORES = "exploration."

# Keys of `model` that may change under a policy's weights. Code may have moved, for one.
_FREE = ("custom", "distribution", "init", "initial_std", "kwargs", "sequence_length", "shared")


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
    saved = checkpoint.description["policies"][DEFAULT_POLICY]
    theirs, ours = _meaning(saved), _meaning(policy.describe())
    for key, now in ours.items():
        if (then := theirs[key]) != now:
            raise UsageError(f"The saved policy does not fit: {key} was {then}, and is now {now}.")
    weights = checkpoint.tensors_under(f"{_PREFIX}policy.")
    if saved["exploration"]["type"] != policy.describe()["exploration"]["type"]:
        own = {
            name: one for name, one in policy.get_weights().items() if name.startswith(_EXPLORES)
        }
        weights = {
            name: one for name, one in weights.items() if not name.startswith(_EXPLORES)
        } | own
    policy.set_weights(weights)
    policy.is_masked = saved["is_masked"]


def restore_critics(algorithm: Algorithm, checkpoint: Checkpoint) -> None:
    """Give an algorithm what another of its kind has learned, but not its counters or optimiser."""
    if checkpoint.description["config"]["algo"] != algorithm.config.to_plain()["algo"]:
        return
    saved = checkpoint.tensors_under(_PREFIX)
    for name, tensor in algorithm.state_dict().items():
        is_learned = name != "steps" and "optimizer." not in name and not name.startswith("policy.")
        if is_learned and name in saved and saved[name].shape == tensor.shape:
            tensor.copy_(torch.tensor(saved[name]))


def restore(algorithm: Algorithm, checkpoint: Checkpoint) -> None:
    """Bring an algorithm, its policy included, to where a checkpoint left it."""
    restore_policy(algorithm.policy, checkpoint)
    saved = checkpoint.tensors_under(_PREFIX).items()
    state = {name: torch.tensor(one) for name, one in saved if not name.startswith("policy.")}
    try:
        algorithm.load_state_dict(state | algorithm.policy.state_dict(prefix="policy."))
    except RuntimeError as error:
        raise UsageError(f"The checkpoint does not fit this run. {error}") from None


def _meaning(described: Mapping[str, Any]) -> dict[str, Any]:
    """Return all in a policy's description that decides what its weights mean."""
    return {
        "the observation's form": observation_form(space_from_json(described["observation_space"])),
        **{key: described[key] for key in ("action_space", "head", "normalize_obs")},
        **{f"model.{key}": one for key, one in described["model"].items() if key not in _FREE},
    }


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
