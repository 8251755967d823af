"""The ``results/<run-id>/`` folder: where its files go, and when they may be replaced."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.mlagents._options import RunOptions

WEIGHTS = ".safetensors"

_EVENTS = "events.out.tfevents.*"
_AT_THE_TOP = (
    *("configuration.yaml", "run_logs/*.json", "config.yaml", "metrics.jsonl", _EVENTS),
    *("learning_curve.png", "ratings.png", f"checkpoints/latest{WEIGHTS}"),
    *(f"checkpoints/best{WEIGHTS}", "checkpoints/policies", "checkpoints/replay"),
)


class Results:
    """One run's folder, which is a Rollick run folder too.

    Attributes:
        path: The folder.
        logs: Its ``run_logs``.
    """

    def __init__(self, options: RunOptions) -> None:
        self._saving = saving = options.run.checkpoint_settings
        self._home = Path(saving.results_dir).expanduser()
        run_id = Path(saving.run_id)
        if not run_id.parts or run_id.anchor or ".." in run_id.parts:
            raise UsageError(
                f"The run id '{saving.run_id}' should name a folder inside {self._home}. To save "
                "elsewhere, give --results-dir."
            )
        self.path = self._home / run_id
        self.logs = self.path / "run_logs"

    def folder_of(self, behavior: str) -> Path:
        """Return a behaviour's folder, whose name is also that of its models."""
        return self.path / _file_name(behavior)

    def source_for(self, behavior: str, init_path: str | None) -> str | None:
        """Return the run or file from which a behaviour, or with ``*`` any other, starts."""
        saving = self._saving
        if saving.resume:
            return str(self.path) if saving.inference else None
        run = None if saving.initialize_from is None else self._home / saving.initialize_from
        if init_path is None and (run is None or behavior == "*"):
            return run and str(run)
        file = Path(init_path or "checkpoint.pt").expanduser()
        if run is not None and len(file.parts) == 1:
            file = run / _file_name(behavior) / file
        return str(file.with_suffix(WEIGHTS) if file.suffix == ".pt" else file)

    def check(self, options: RunOptions) -> None:
        """Refuse to overwrite a run unasked, or to go on from one that is not there."""
        saving = self._saving
        if saving.resume and not Checkpoint.locate(self.path).exists():
            if any(self.path.glob("*/checkpoint.pt")):
                raise UsageError(f"{self.path} is a run of ML-Agents, which Rollick cannot resume.")
            raise UsageError(f"There is no run to resume in {self.path}. Leave out --resume.")
        if not (saving.resume or saving.force) and self._files():
            raise UsageError(
                f"{self.path} already holds a run. Choose another --run-id, continue it with "
                "--resume, or replace it with --force."
            )
        if saving.initialize_from is not None:
            if not (source := self._home / saving.initialize_from).is_dir():
                raise UsageError(f"There is no run at {source} to initialize from.")
            if source.resolve() == self.path.resolve() and not saving.inference:
                raise UsageError(f"{source} cannot replace itself. Choose another --run-id.")
        for name, behavior in options.behaviors.items():
            file = Path(self.source_for(name, behavior.init_path) or "")
            if file.name and not file.exists() and file.with_suffix(".pt").exists():
                raise UsageError(
                    f"{file.with_suffix('.pt')} is a checkpoint of ML-Agents, and Rollick can "
                    f"start only from its own, such as {file.name}."
                )

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Clear away an old run's files, and no others. If the block fails, put them back."""
        if self._saving.resume or self._saving.inference or not (files := self._files()):
            yield
            return
        try:
            with FileLock(self.path / ".lock", timeout=0):
                aside = Path(tempfile.mkdtemp(prefix=".replaced-", dir=self.path))
                moved = [file.replace(aside / str(n)) for n, file in enumerate(files)]
        except Timeout:
            raise UsageError(f"Another trainer is writing to {self.path}.") from None
        try:
            yield
        except BaseException:
            for file, kept in zip(files, moved, strict=True):
                kept.replace(file)
            aside.rmdir()
            raise
        shutil.rmtree(aside)

    def _files(self) -> list[Path]:
        """Return what a run of Rollick's or of ML-Agents has written here."""
        found = [file for pattern in _AT_THE_TOP for file in self.path.glob(pattern)]
        # A folder with a config is another run, whose id has a slash in it.
        for folder in self.path.glob("*/"):
            if not (folder / "configuration.yaml").exists():
                own = rf"(checkpoint|{re.escape(folder.name)}-\d+)\.(onnx|pt|safetensors)"
                found += [one for one in folder.glob("*") if re.fullmatch(own, one.name)]
                found += [*folder.glob(_EVENTS), *folder.glob("last_replay_buffer.hdf5")]
                found += filter(Path.exists, [self.path / f"{folder.name}.onnx"])
        return found


def _file_name(behavior: str) -> str:
    """Return a name without what any system forbids, or would take as a path."""
    return re.sub(r'[\\/:*?"<>|%\x00-\x1f]|[. ]$', lambda bad: f"%{ord(bad[0]):02X}", behavior)
