"""Replay buffers beside a checkpoint, as files that are only ever added and removed.

A buffer's slots never change, so each checkpoint writes only those that are new, and lists the
files that it needs. Files are removed only once a checkpoint that does not list them is in place.
"""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from weakref import WeakKeyDictionary

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.execution import ReplayBuffer

_BYTES_PER_FILE = 64 << 20


@dataclass
class _Series:
    """One buffer's files.

    Attributes:
        number: Is in their names. It is not the policy's id, which a new policy may take over.
        cuts: The slots at which they start, and at which the last stops.
    """

    number: int = field(default_factory=lambda: secrets.randbits(48))
    cuts: list[int] = field(default_factory=list)


class ReplayFiles:
    """The replay files of one run folder.

    Args:
        run: The folder.
    """

    def __init__(self, run: Path) -> None:
        self._folder = Checkpoint.locate(run).with_name("replay")
        self._series: WeakKeyDictionary[ReplayBuffer, _Series] = WeakKeyDictionary()

    def write(self, checkpoint: Checkpoint, buffers: Mapping[str, ReplayBuffer]) -> Checkpoint:
        """Write what is new in the buffers, and return the checkpoint with its list of files."""
        self._series = WeakKeyDictionary({one: self._extend(one) for one in buffers.values()})
        if not buffers:
            return checkpoint
        listed = {name: asdict(self._series[one]) for name, one in buffers.items()}
        priorities = {f"{name}/priorities/": one.get_priorities() for name, one in buffers.items()}
        description = checkpoint.description | {"replay": listed}
        return Checkpoint(description, checkpoint.tensors | priorities)

    def tidy(self) -> None:
        """Remove the files that the last :meth:`write` did not list."""
        kept = {file for series in self._series.values() for file in self._files(series)}
        for file in set(self._folder.glob("*.safetensors")) - kept:
            file.unlink()

    def read(self, checkpoint: Checkpoint, name: str, buffer: ReplayBuffer) -> None:
        """Fill an empty buffer with what a checkpoint lists for a policy, if anything."""
        listed = checkpoint.description.get("replay", {}).get(name)
        if listed is None:
            return
        series = self._series[buffer] = _Series(**listed)
        for start, file in zip(series.cuts, self._files(series), strict=False):
            if not file.exists():
                raise UsageError(
                    f"{file} is missing, so the replay buffer cannot be restored. To go on with an "
                    "empty one, set save_replay=false."
                )
            buffer.restore(start, Checkpoint.read(file).tensors)
        buffer.set_priorities(checkpoint.tensors[f"{name}/priorities/"])

    def _extend(self, buffer: ReplayBuffer) -> _Series:
        self._folder.mkdir(parents=True, exist_ok=True)
        before = self._series.get(buffer) or _Series()
        span, cuts = buffer.span, list(before.cuts)
        if not cuts or cuts[-1] < span.start:
            cuts = [span.start]
        while len(cuts) > 1 and cuts[1] <= span.start:
            del cuts[0]
        most = max(_BYTES_PER_FILE * buffer.capacity // buffer.nbytes, 1)
        while cuts[-1] < span.stop:
            ids = range(cuts[-1], min(cuts[-1] + most, span.stop))
            (file,) = self._files(_Series(before.number, [ids.start, ids.stop]))
            Checkpoint({}, buffer.export(ids)).write(file)
            cuts.append(ids.stop)
        return _Series(before.number, cuts)

    def _files(self, series: _Series) -> list[Path]:
        return [
            self._folder / f"{series.number:012x}-{start:d}-{stop:d}.safetensors"
            for start, stop in pairwise(series.cuts)
        ]
