"""The folder that holds a run for each of several seeds."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rollick.envs import UsageError
from rollick.rl._files import make_folder, replace_file
from rollick.rl.trainer._run_folder import RunFolder
from rollick.rl.trainer._yaml import read_yaml, to_yaml

_FORMAT_VERSION = 1


class ExperimentFolder:
    """The folder that :func:`train_seeds` writes: a run for each seed, and what they share.

    Args:
        path: The folder, which need not exist.

    Attributes:
        path: The folder.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._file = self.path / "experiment.yaml"

    def exists(self) -> bool:
        """Tell whether an experiment has been started here."""
        return self._file.is_file()

    def run_of(self, seed: int) -> Path:
        """Return a seed's run folder."""
        return self.path / f"seed-{seed}"

    def read(self) -> tuple[list[int], dict[str, Any]]:
        """Return the seeds, started or not, and the config keys that were given for them.

        Raises:
            rollick.envs.UsageError: If there is no experiment here, or its file is damaged.
        """
        if not self.exists():
            raise UsageError(f"{self.path} holds no experiment: it has no {self._file.name}.")
        match read_yaml(self._file):
            case {"format": int(version)} if version > _FORMAT_VERSION:
                raise UsageError(f"{self._file} is from a later version. Upgrade Rollick.")
            case {"seeds": list(seeds), "settings": dict(settings)} if all(
                isinstance(seed, int) for seed in seeds
            ):
                return seeds, settings
        raise UsageError(f"{self._file} is damaged. It should have `seeds` and `settings`.")

    def write(self, seeds: Sequence[int], settings: Mapping[str, Any]) -> None:
        """Replace the seeds and the settings."""
        make_folder(self.path)
        plan = {"format": _FORMAT_VERSION, "seeds": list(seeds), "settings": dict(settings)}
        replace_file(self._file, to_yaml(plan).encode())

    def check_is_free(self, seeds: Sequence[int] = ()) -> None:
        """Refuse a folder in which a new experiment with these seeds would overwrite anything."""
        if self.exists():
            raise UsageError(
                f"{self.path} already holds an experiment. Continue it with --resume (in Python, "
                "resume=True), or choose another folder."
            )
        for folder in (self.path, *map(self.run_of, seeds)):
            if not RunFolder(folder).is_free():
                raise UsageError(f"{folder} is taken. Choose another folder.")
