"""Between logged batches, which are in the env's units, and a policy's raw actions."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rollick.envs.spaces import split
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._config import InputConfig
from rollick.rl.offline._episodes import jumps
from rollick.rl.offline._reader import IOContext

if TYPE_CHECKING:
    from rollick.rl.policy import Policy


def context_for(policy: "Policy", config: InputConfig | None = None) -> IOContext:
    """Return the context in which a reader fits its data to a policy's spaces."""
    config = config or InputConfig()
    return IOContext(config, 0, 1, policy.observation_space, policy.action_space)


def for_learning(batch: SampleBatch, policy: "Policy") -> SampleBatch:
    """Return a logged batch as a rollout of the policy, with actions as the env got them."""
    head, actions = policy.head, batch["actions"].copy()
    for (_, space), leaf in zip(head.layout.leaves, split(actions), strict=True):
        if isinstance(space, Box):
            np.clip(leaf, space.low, space.high, out=leaf)
    raw = head.from_env(actions)
    columns = {name: batch[name].astype(policy.encoder.dtype) for name in ("obs", "next_obs")}
    # Replay stores each observation once, so it must know where rows were shuffled or dropped.
    batch = batch.replace(truncated=batch["truncated"] | jumps(batch))
    if "masks" in batch:
        # A person at the keyboard is not held to the mask, and did what the log says.
        masks, firsts = batch["masks"].copy(), np.cumsum((0, *head.branches))[:-1]
        np.put_along_axis(masks, firsts + raw[:, head.continuous :].astype(int), True, axis=1)
        following = batch["next_masks"] if "next_masks" in batch else np.ones_like(masks)
        goes_on = ~batch.trajectory_ends()[:, None]
        columns |= {
            "masks": masks,
            "next_masks": np.where(goes_on, np.roll(masks, -1, 0), following),
        }
    kept = batch.select("rewards", "terminated", "truncated", "agents", "t")
    return kept.replace(actions=raw, **columns)


def as_drawn(batch: SampleBatch, policy: "Policy") -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the raw actions as they were before any clipping, and their logged log-probability."""
    head = policy.head
    raw = head.from_env(batch["actions"])
    if "overshoot" in batch:
        raw[:, : head.continuous] += batch["overshoot"] / head.scales
    return raw, batch["log_probs"] + np.log(head.scales).sum() if "log_probs" in batch else None
