"""Writers. A file takes its name only once it is whole, so a kill leaves none half written."""

import itertools
import json
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.offline._errors import load_format
from rollick.rl.offline._linking import Linker
from rollick.rl.offline._pieces import NAMES
from rollick.rl.offline._reader import Description

Columns = dict[str, NDArray[Any]]

_STORED = ("obs", "next_obs", "actions", "rewards", "terminated", "truncated", "t")
_OPTIONAL = ("log_probs", "masks", "next_masks", "overshoot")
_BYTES_IN_A_LINE = 2**22


class OutputWriter(ABC):
    """Somewhere to put transitions. It is a context manager, which closes it."""

    @abstractmethod
    def write(
        self,
        batch: SampleBatch,
        policy_id: str = DEFAULT_POLICY,
        description: Description | None = None,
    ) -> None:
        """Add a batch in the form that an :class:`InputReader` gives.

        Args:
            batch: The transitions. An episode may go on in a later batch.
            policy_id: Whose they are.
            description: Their spaces and units. By default, only that actions are in env units.
        """

    def flush(self) -> None:  # noqa: B027
        """Store whatever is being held."""

    def close(self) -> None:
        """Finish writing."""
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _FileWriter(OutputWriter):
    """Holds rows until there are enough for a file, or until they have waited long enough."""

    _suffix: str

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_file_bytes: int = 2**25,
        max_file_seconds: float = 60,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._paths, self._metadata = load_format("_paths"), load_format("_metadata")
        self._system, self._folder = self._paths.file_system(path, storage_options)
        try:
            self._system.makedirs(self._folder, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {path} as a folder: {error.strerror or error}.") from None
        # Names sort by time, and no two writers share one.
        stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S%f}-{secrets.token_hex(3)}"
        self._stem = f"{self._metadata.FILE_PREFIX}{stamp}"
        self._files = itertools.count(1)
        self._max_bytes, self._max_seconds = max_file_bytes, max_file_seconds
        # Below 2**53, which every JSON reader keeps exact.
        self._episodes = itertools.count(secrets.randbits(52))
        self._linkers: dict[str, Linker] = {}
        self._described: dict[str, Description] = {}
        self._held: dict[str, list[Columns]] = {}
        self._bytes, self._since = 0, 0.0

    def write(
        self,
        batch: SampleBatch,
        policy_id: str = DEFAULT_POLICY,
        description: Description | None = None,
    ) -> None:
        """Hold a batch, as :meth:`OutputWriter.write` describes, and write a file if one is due."""
        if not len(batch):
            return
        if missing := [name for name in (*_STORED, "agents") if name not in batch]:
            raise UsageError(f"A batch to write needs the columns {missing}.")
        description = description or Description(action_units="env")
        # Copies, since the caller may reuse its arrays.
        columns = {NAMES[n][0]: batch[n].copy() for n in (*_STORED, *_OPTIONAL) if n in batch}
        linker = self._linkers.setdefault(policy_id, Linker(self._episodes))
        done = batch["terminated"] | batch["truncated"]
        columns["eps_id"], _ = linker.link([batch["agents"]], done, batch["t"])

        held = self._held.get(policy_id)
        known = self._described.setdefault(policy_id, description)
        if known is not description and known != description:
            self.flush()
            self._described[policy_id], self._stem = description, f"{self._stem}x"
        elif held and _kind(held[0]) != _kind(columns):
            self.flush()
        if not self._held:
            self._since = time.monotonic()
        self._held.setdefault(policy_id, []).append(columns)
        self._bytes += sum(column.nbytes for column in columns.values())
        if self._bytes >= self._max_bytes or time.monotonic() - self._since >= self._max_seconds:
            self.flush()

    def flush(self) -> None:
        """Put every row so far in a finished file."""
        for policy_id, held in list(self._held.items()):
            columns = {name: np.concatenate([one[name] for one in held]) for name in held[0]}
            contents = self._encode(columns, policy_id)
            self._put(f"{self._stem}-{next(self._files):06}{self._suffix}", contents)
            del self._held[policy_id]
        self._bytes = 0

    @abstractmethod
    def _encode(self, columns: Columns, policy_id: str) -> Any:
        """Return a file's contents."""

    def _put(self, name: str, contents: Any) -> None:
        partial = f"{self._folder}/{self._paths.UNFINISHED}{name}"
        with self._system.open(partial, "wb") as file:
            file.write(contents)
            if getattr(self._system, "local_file", False):
                file.flush()
                os.fsync(file.fileno())
        self._system.mv(partial, f"{self._folder}/{name}")


class ParquetWriter(_FileWriter):
    """Writes Parquet files of one step a row, with RLlib's column names and the spaces.

    Args:
        path: A folder or an fsspec URL. Files that are there are left alone.
        max_file_bytes: How much to hold before a file is written.
        max_file_seconds: How long to hold rows. A kill loses only those still held.
        storage_options: Arguments for fsspec's file system.
    """

    _suffix = ".parquet"

    def _encode(self, columns: Columns, policy_id: str) -> Any:
        described = self._metadata.encode_descriptions({policy_id: self._described[policy_id]})
        return load_format("_parquet").encode_parquet(columns, described)


class JsonWriter(_FileWriter):
    """Writes JSON lines that RLlib's ``JsonReader`` reads. The spaces go in a file beside them.

    Args:
        path: A folder or an fsspec URL. Files that are there are left alone.
        max_file_bytes: How much to hold before a file is written.
        max_file_seconds: How long to hold rows. A kill loses only those still held.
        storage_options: Arguments for fsspec's file system.
    """

    _suffix = ".json"

    def _encode(self, columns: Columns, policy_id: str) -> Any:
        described = self._metadata.encode_descriptions(self._described)
        self._put(f"{self._stem}{self._paths.SIDECAR}", described)
        if "action_logp" in columns:
            columns["action_prob"] = np.exp(columns["action_logp"], dtype=np.float64)
        # RLlib takes each line for one stretch of play, so an episode's rows go together.
        batch = SampleBatch(**columns).take(np.argsort(columns["eps_id"], kind="stable"))
        rows = max(1, _BYTES_IN_A_LINE * len(batch) // sum(c.nbytes for c in columns.values()))
        starts = np.flatnonzero(np.diff(batch["eps_id"], prepend=-1)).tolist()
        return b"".join(
            _line(batch.take(slice(at, min(at + rows, stop))), policy_id)
            for start, stop in itertools.pairwise([*starts, len(batch)])
            for at in range(start, stop, rows)
        )


def _line(batch: SampleBatch, policy_id: str) -> bytes:
    pack = load_format("_packed").pack
    columns = {
        name: pack(unstructured(one)) if one.dtype.names or "obs" in name else one.tolist()
        for name, one in batch.columns.items()
    }
    record = {"type": "SampleBatch", **columns}
    if policy_id != DEFAULT_POLICY:
        batches = {policy_id: columns}
        record = {"type": "MultiAgentBatch", "count": len(batch), "policy_batches": batches}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def unstructured(column: NDArray[Any]) -> Any:
    """Return a structured array as the dicts and tuples of arrays that other libraries use."""
    names = column.dtype.names
    if names is None:
        return np.ascontiguousarray(column)
    parts = {name: unstructured(column[name]) for name in names}
    return tuple(parts.values()) if names == tuple(map(str, range(len(names)))) else parts


def _kind(columns: Columns) -> list[Any]:
    return [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
