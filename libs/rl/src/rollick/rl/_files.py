"""Writing files so that a kill at any moment leaves the old one or the new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollick.envs import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write beside ``path``, and move it into place once it is on disk."""
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def replace_file(path: Path, contents: bytes) -> None:
    """Replace ``path`` with a file of these contents."""
    with replacing(path) as partial:
        partial.write_bytes(contents)


def make_folder(path: Path) -> None:
    """Create a folder that the user named, with its parents."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot use {path} as a folder: {error.strerror}.") from None


def prepare_output(path: str | os.PathLike[str]) -> Path:
    """Make sure that a file can be created where the user asked for one."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise UsageError(f"{file} is a folder. Name a file.")
    make_folder(file.parent)
    return file
