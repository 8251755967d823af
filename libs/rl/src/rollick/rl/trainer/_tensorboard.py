"""TensorBoard event files."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c


class EventFile:
    """A new event file that takes a whole row of metrics as one event.

    TensorBoard writers make an event per number and pass each through a thread, which would cost a
    small model a tenth of its speed.

    Args:
        folder: Where to put it.
        first_step: Earlier files' events from this step on are void, as after a crash.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        # TensorBoard reads files in the order of their names.
        name = f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        self._file = (folder / name).open("xb", buffering=0)
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, row: Mapping[str, float]) -> None:
        """Append a row, at its ``steps``."""
        values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "steps"]
        self.add_values(int(row["steps"]), values)

    def add_values(self, step: int, values: Sequence[Summary.Value]) -> None:
        """Append values of any kind, such as histograms."""
        self._write(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        data = event.SerializeToString()
        parts = len(data).to_bytes(8, "little"), data
        self._file.write(b"".join(one + masked_crc32c(one).to_bytes(4, "little") for one in parts))
