"""Recording what policies do, in the env's own units."""

import os
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.offline._reader import Description
from rollick.rl.offline._writers import JsonWriter, OutputWriter, ParquetWriter
from rollick.rl.policy import Policy

__all__ = ["Recorder"]


class Recorder:
    """Hands rollouts to a writer. It is a context manager, which closes the writer.

    Args:
        output: A writer, or the folder or fsspec URL for a new one.
        format: What a new one writes.
        explore: Whether the policies explore. Greedy actions have no probabilities to record.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> from rollick.rl import RolloutWorker
        >>> from rollick.rl.offline import DatasetReader
        >>> env = EnvFactory("Pendulum-v1")(num_envs=2)
        >>> spaces = env.behaviors["default"]
        >>> policy = Policy(spaces.observation_space, spaces.action_space)
        >>> with Recorder("swings") as recorder:
        ...     recorder.write(RolloutWorker(env, policy).sample(100).batches["default"], policy)
        >>> DatasetReader("swings").next()["actions"].shape
        (100, 1)
    """

    def __init__(
        self,
        output: OutputWriter | str | os.PathLike[str],
        format: Literal["parquet", "json"] = "parquet",
        *,
        explore: bool = True,
    ) -> None:
        if format not in ("parquet", "json"):
            raise UsageError(f"The output's format is {format!r}, but should be parquet or json.")
        new = JsonWriter if format == "json" else ParquetWriter
        self._writer = output if isinstance(output, OutputWriter) else new(output)
        self._explore = explore
        self._described: dict[str, Description] = {}

    def write(self, batch: SampleBatch, policy: Policy, policy_id: str = DEFAULT_POLICY) -> None:
        """Record a batch from a rollout of the policy."""
        if not len(batch):
            return
        head, raw = policy.head, batch["actions"]
        leaves = head.to_env(torch.from_numpy(raw).to(policy.device))
        actions = head.layout.join([leaf.numpy(force=True) for leaf in leaves])
        columns: dict[str, NDArray[Any]] = {**batch.columns, "actions": actions}
        log_probs = columns.pop("log_probs")
        # Shaken weights act greedily.
        if self._explore and policy.exploration.config.type != "parameter_noise":
            columns["log_probs"] = log_probs.sum(axis=1) - np.log(head.scales).sum()
            if head.continuous:
                # The probability is of the draw, which the env got only after clipping.
                beyond = (raw - head.from_env(actions))[:, : head.continuous]
                columns["overshoot"] = beyond * (np.abs(beyond) > 1e-5) * head.scales
        spaces = policy.observation_space, policy.action_space
        known = self._described.get(policy_id)
        if known is None or known.observation_space is not spaces[0]:
            known = self._described[policy_id] = Description(*spaces, "env")
        self._writer.write(SampleBatch(**columns), policy_id, known)

    def flush(self) -> None:
        """Have the writer store all that it holds."""
        self._writer.flush()

    def close(self) -> None:
        """Close the writer."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
