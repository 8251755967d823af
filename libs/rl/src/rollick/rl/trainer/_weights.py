"""Moving saved tensors into policies and algorithms, where they mean the same."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray

from rollick.envs import UsageError
from rollick.envs.spaces import space_from_json
from rollick.rl.algorithms import Algorithm
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.policy import Policy
from rollick.rl.policy._inputs import observation_form

_EXPLORES = "exploration."

# Keys of `model` that may change under a policy's weights. Code may have moved, for one.
_FREE = ("custom", "distribution", "init", "initial_std", "kwargs", "sequence_length", "shared")


def source_for(run: str, policy_id: str) -> tuple[Checkpoint, str]:
    """Return a run's checkpoint, and its policy of the same id or else the one that it trained."""
    checkpoint = Checkpoint.read(run)
    is_there = policy_id in checkpoint.description["policies"]
    return checkpoint, policy_id if is_there else checkpoint.learner_id()


def restore_policy(policy: Policy, checkpoint: Checkpoint, policy_id: str) -> None:
    """Give a policy a checkpoint's weights, provided that they mean the same to it."""
    saved, weights = checkpoint.policy(policy_id)
    if "scripted" in saved:
        raise UsageError(f"The saved policy '{policy_id}' is scripted, so it has no weights.")
    described = policy.describe()
    theirs = _meaning(saved)
    for key, now in _meaning(described).items():
        if (then := theirs[key]) != now:
            raise UsageError(f"The saved policy does not fit: {key} was {then}, and is now {now}.")
    if saved["exploration"]["type"] != described["exploration"]["type"]:
        weights = {name: one for name, one in weights.items() if not name.startswith(_EXPLORES)}
        weights |= {k: one for k, one in policy.get_weights().items() if k.startswith(_EXPLORES)}
    policy.set_weights(weights)


def restore_critics(algorithm: Algorithm, checkpoint: Checkpoint, policy_id: str) -> None:
    """Give an algorithm what another of its kind has learned, but not its counters or optimiser."""
    member = checkpoint.description.get("members", {}).get(policy_id, {})
    if member.get("algo") != algorithm.config.to_plain()["algo"]:
        return
    saved = checkpoint.tensors_under(f"{policy_id}/")
    for name, tensor in algorithm.state_dict().items():
        is_learned = name != "steps" and "optimizer." not in name and not name.startswith("policy.")
        if is_learned and name in saved and saved[name].shape == tensor.shape:
            tensor.copy_(torch.tensor(saved[name]))


def own_state(algorithm: Algorithm) -> dict[str, NDArray[Any]]:
    """Return all of an algorithm's state but its policy's."""
    state = algorithm.state_dict().items()
    return {name: one.numpy(force=True) for name, one in state if not name.startswith("policy.")}


def restore_own_state(algorithm: Algorithm, saved: Mapping[str, NDArray[Any]]) -> None:
    """Bring all of an algorithm but its policy to where it was."""
    state = {
        name: torch.tensor(one) for name, one in saved.items() if not name.startswith("policy.")
    }
    state |= algorithm.policy.state_dict(prefix="policy.")
    ours, theirs = (
        {k: one.shape for k, one in some.items()} for some in (algorithm.state_dict(), state)
    )
    if differing := {name.partition(".")[0] for name, _ in ours.items() ^ theirs.items()}:
        raise UsageError(
            f"With these settings the run's {', '.join(sorted(differing))} would not be the saved "
            "ones, so it cannot resume. Start a new run from it with init_from."
        )
    algorithm.load_state_dict(state)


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
