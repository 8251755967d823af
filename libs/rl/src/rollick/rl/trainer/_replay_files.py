"""Replay buffers beside a checkpoint, as files that are only ever added and removed.

A buffer's slots never change, so each checkpoint writes only those that are new, and lists the
files that it needs. Files are removed only once a checkpoint that does not list them is in place.
"""

import hashlib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.execution import ReplayBuffer

_BYTES_PER_FILE = 64 << 20


class ReplayFiles:
    """The replay files of one run folder.

    Args:
        run: The folder.
    """

    def __init__(self, run: Path) -> None:
        self._folder = Checkpoint.locate(run).with_name("replay")
        # For each policy, the ids at which its files start, and at which the last stops.
        self._cuts: dict[str, list[int]] = {}

    def write(self, checkpoint: Checkpoint, buffers: Mapping[str, ReplayBuffer]) -> Checkpoint:
        """Write what is new in the buffers, and return the checkpoint with its list of files."""
        if not buffers:
            self._cuts = {}
            return checkpoint
        self._folder.mkdir(parents=True, exist_ok=True)
        self._cuts = {name: self._extend(name, buffer) for name, buffer in buffers.items()}
        priorities = {f"{name}/priorities/": one.get_priorities() for name, one in buffers.items()}
        description = checkpoint.description | {"replay": self._cuts}
        return Checkpoint(description, checkpoint.tensors | priorities)

    def tidy(self) -> None:
        """Remove the files that the last :meth:`write` did not list."""
        kept = {file for name, cuts in self._cuts.items() for file in self._files(name, cuts)}
        for file in set(self._folder.glob("*.safetensors")) - kept:
            file.unlink()

    def read(self, checkpoint: Checkpoint, name: str, buffer: ReplayBuffer) -> None:
        """Fill an empty buffer with what a checkpoint lists for a policy, if anything."""
        cuts: Any = checkpoint.description.get("replay", {}).get(name)
        if cuts is None:
            return
        for start, file in zip(cuts, self._files(name, cuts), strict=False):
            if not file.exists():
                raise UsageError(
                    f"{file} is missing, so the replay buffer cannot be restored. To go on with an "
                    "empty one, set save_replay=false."
                )
            buffer.restore(start, Checkpoint.read(file).tensors)
        buffer.set_priorities(checkpoint.tensors[f"{name}/priorities/"])
        self._cuts[name] = cuts

    def _extend(self, name: str, buffer: ReplayBuffer) -> list[int]:
        span, cuts = buffer.span, list(self._cuts.get(name, ()))
        if not cuts or cuts[-1] < span.start:
            cuts = [span.start]
        while len(cuts) > 1 and cuts[1] <= span.start:
            del cuts[0]
        most = max(_BYTES_PER_FILE * buffer.capacity // buffer.nbytes, 1)
        while cuts[-1] < span.stop:
            ids = range(cuts[-1], min(cuts[-1] + most, span.stop))
            Checkpoint({}, buffer.export(ids)).write(*self._files(name, [ids.start, ids.stop]))
            cuts.append(ids.stop)
        return cuts

    def _files(self, name: str, cuts: list[int]) -> list[Path]:
        # A policy's id is the user's text, and no part of a path.
        stem = hashlib.sha256(name.encode()).hexdigest()[:12]
        return [
            self._folder / f"{stem}-{int(start)}-{int(stop)}.safetensors"
            for start, stop in pairwise(cuts)
        ]
