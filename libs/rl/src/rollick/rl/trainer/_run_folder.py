"""The folder that a run writes to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollick.envs import UsageError
from rollick.rl._files import make_folder, replace_file
from rollick.rl.algorithms import Config
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.execution import ReplayBuffer
from rollick.rl.trainer._curve import draw_curve, draw_ratings
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._replay_files import ReplayFiles
from rollick.rl.trainer._saved import Saved
from rollick.rl.trainer._tensorboard import EventFile
from rollick.rl.trainer._yaml import read_yaml, to_yaml


class RunFolder:
    """A run's files. They are written only inside :meth:`writing`.

    Attributes:
        path: The folder.
        replay_files: Its replay buffers.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.replay_files = ReplayFiles(self.path)
        self._config_file = self.path / "config.yaml"
        self._metrics_file = self.path / "metrics.jsonl"
        self._curve_file = self.path / "learning_curve.png"
        # The checksum of the latest checkpoint when this run last read or wrote it.
        self._known: str | None = None
        # How many rows TensorBoard's files hold.
        self._logged = 0
        # The checksums of the files that each checkpoint here needs.
        self._listed: dict[str, list[str]] = {}
        self._events: EventFile | None = None

    def is_free(self) -> bool:
        """Tell whether this run could write here without overwriting anything of another's."""
        latest = Checkpoint.locate(self.path)
        if self._known is None or not latest.exists():
            return self._obstacle() is None
        return Checkpoint.read(latest).checksum == self._known

    def check_is_free(self) -> None:
        """Refuse a folder that is not free."""
        if self.is_free():
            return
        if self._known is not None:
            raise UsageError(f"Another trainer has changed the run in {self.path}. Load it again.")
        if Checkpoint.locate(self.path).exists():
            raise UsageError(
                f"{self.path} already holds a run. Continue it with --resume (in Python, "
                "resume=True), or choose another folder."
            )
        raise UsageError(f"{self._obstacle()} is in the way of a run. Choose another folder.")

    @contextmanager
    def writing(self, config: Config, rows: Sequence[Metrics], steps: int) -> Iterator[None]:
        """Lock the folder, and bring its config and metrics to where the run stands."""
        make_folder(self.path)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / ".lock", timeout=0))
            except Timeout:
                raise UsageError(f"Another trainer is writing to {self.path}.") from None
            except OSError as error:
                raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
            self.check_is_free()
            replace_file(self._config_file, to_yaml(config.to_plain()).encode())
            # Rows that a killed run logged after its last checkpoint go: those steps are redone.
            replace_file(self._metrics_file, b"".join(map(_line, rows)))
            self._events = stack.enter_context(closing(EventFile(self.path, steps + 1)))
            for row in rows[self._logged :]:
                self._events.add(row)
            self._logged = len(rows)
            yield

    def write_latest(self, saved: Saved, buffers: Mapping[str, ReplayBuffer]) -> None:
        """Replace the latest checkpoint, and save each policy's replay buffer with it."""
        checkpoint = self.replay_files.write(saved.checkpoint, buffers)
        self._write(Saved(checkpoint, saved.files), "latest")
        self._known = checkpoint.checksum
        self.replay_files.tidy()

    def write_best(self, saved: Saved) -> None:
        """Replace the best checkpoint."""
        self._write(saved, "best")

    def log(self, row: Metrics) -> None:
        """Append a row of metrics."""
        assert self._events is not None
        with self._metrics_file.open("ab") as file:
            file.write(_line(row))
        self._events.add(row)
        self._logged += 1

    def read_metrics(self, steps: int) -> list[Metrics]:
        """Return the rows up to ``steps``, from which the run goes on."""
        if not self._metrics_file.exists():
            return []
        # What follows the last newline was cut off by a kill.
        *lines, _ = self._metrics_file.read_bytes().split(b"\n")
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                if row["steps"] <= steps:
                    rows.append(row)
            except (ValueError, KeyError, TypeError):
                raise UsageError(
                    f"Line {number} of {self._metrics_file} is damaged. Mend it or delete it."
                ) from None
        self._logged = len(rows)
        return rows

    def read_run(self) -> tuple[Checkpoint, dict[str, Any]]:
        """Return the latest checkpoint and the run's settings, as its config file now has them."""
        if self.path.is_file():
            raise UsageError(
                f"{self.path} is a file. Resume a folder, or start anew with init_from."
            )
        checkpoint = Checkpoint.read(self.path)
        self._known = checkpoint.checksum
        self._listed["latest"] = checkpoint.description["files"]
        edited = read_yaml(self._config_file) if self._config_file.exists() else {}
        return checkpoint, checkpoint.description["config"] | edited

    def read_best(self) -> Saved | None:
        """Return the best checkpoint, if there is one."""
        file = Checkpoint.locate(self.path, "best")
        if not file.exists():
            return None
        best = Checkpoint.read(file)
        self._listed["best"] = best.description["files"]
        return Saved(best, {name: best.beside(name) for name in self._listed["best"]})

    def draw(self, rows: Sequence[Metrics], title: str) -> None:
        """Replace the learning curve."""
        replace_file(self._curve_file, draw_curve(rows, title))
        if (ratings := draw_ratings(rows, title)) is not None:
            replace_file(self.path / "ratings.png", ratings)

    def _write(self, saved: Saved, which: Which) -> None:
        """Write a checkpoint after the files that it lists, and remove those that none does."""
        file = Checkpoint.locate(self.path, which)
        beside = file.with_name("policies")
        for checksum, source in saved.files.items():
            if not (target := beside / f"{checksum}.safetensors").exists():
                beside.mkdir(parents=True, exist_ok=True)
                replace_file(target, source.read_bytes())
        saved.checkpoint.write(file)
        self._listed[which] = list(saved.files)
        listed = {checksum for some in self._listed.values() for checksum in some}
        for stale in [one for one in beside.glob("*.safetensors") if one.stem not in listed]:
            stale.unlink()

    def _obstacle(self) -> Path | None:
        if self.path.is_file():
            return self.path
        checkpoints = (Checkpoint.locate(self.path, which) for which in ("latest", "best"))
        ours = (*checkpoints, self._config_file, self._metrics_file, self._curve_file)
        return next((file for file in ours if file.exists()), None)


def _line(row: Metrics) -> bytes:
    return json.dumps(row).encode() + b"\n"
