"""Which device a run trains on."""

import torch
from torch import nn

from rollick.envs import Behavior, UsageError
from rollick.rl.algorithms import Config

# Multiplications in one pass of a minibatch through the actor. Below this, a CPU's whole gradient
# step takes about as long as launching a GPU's, and a CPU acts sooner.
_WORK_FOR_A_GPU = 10_000_000


def choose_device(config: Config, behavior: Behavior) -> torch.device:
    """Return the device that the config names or, for ``auto``, the one that a fixed rule picks."""
    if config.device == "auto":
        has_work = torch.cuda.is_available() and _is_heavy(config, behavior)
        return torch.device("cuda", 0) if has_work else torch.device("cpu")
    if not is_present(config.device):
        count = torch.cuda.device_count()
        raise UsageError(f"device is {config.device}, but PyTorch sees {count} GPUs.")
    device = torch.device(config.device)
    return device if device.type == "cpu" else torch.device("cuda", device.index or 0)


def is_present(name: str) -> bool:
    """Tell whether this machine has the device that a config names."""
    return (
        not name.startswith("cuda") or int(name.partition(":")[2] or 0) < torch.cuda.device_count()
    )


def _is_heavy(config: Config, behavior: Behavior) -> bool:
    policy = config.make_policy(behavior)
    if any(isinstance(layer, nn.Conv2d) for layer in policy.modules()):
        return True
    weights = sum(weight.numel() for weight in policy.parameters())
    return bool(weights * getattr(config, "minibatch_size", 1) >= _WORK_FOR_A_GPU)
