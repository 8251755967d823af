"""From files, folders, globs and URLs to a list of files."""

import glob
import logging
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from rollick.envs import UsageError
from rollick.rl.offline._errors import DataError, located

_log = logging.getLogger(__name__)

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".zip", ".gz", ".parquet", ".pq", ".demo")
UNFINISHED = ".partial."
"""Starts the name of a file that is still being written."""
SIDECAR = ".spaces"
"""Ends the name of the file that describes a run of JSON files."""


@dataclass(frozen=True)
class File:
    """A file on some file system, or the folder of a Minari data set."""

    system: Any
    path: str
    size: int
    is_minari: bool = False

    @property
    def is_local(self) -> bool:
        """Whether the path can be given to any library."""
        return isinstance(self.system, LocalFileSystem)

    def open(self) -> IO[bytes]:
        """Open the file to read."""
        return open(self.path, "rb") if self.is_local else self.system.open(self.path, "rb")  # noqa: PTH123

    def __str__(self) -> str:
        # A URL's query may hold a signature.
        return self.path if self.is_local else self.system.unstrip_protocol(self.path).split("?")[0]


def file_system(url: str | os.PathLike[str], options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Return a URL's file system, and its path there."""
    text = os.fspath(url)
    if not text:
        raise UsageError("The path of the data is empty.")
    if "://" not in text:
        return LocalFileSystem(), LocalFileSystem._strip_protocol(text)
    try:
        system, path = fsspec.core.url_to_fs(text, **options or {})
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot open {text}: {str(error).rstrip('.')}.") from None
    return system, path


def find_files(sources: Sequence[str], options: Mapping[str, Any] | None) -> list[File]:
    """Return each source's files, in order of name with numbers compared as numbers."""
    found = []
    for source in sources:
        if source.startswith("minari:"):
            root = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
            system, path = file_system(f"{root}/{source.removeprefix('minari:')}", None)
            advice = f" To fetch it, run: minari download {source.removeprefix('minari:')}"
        else:
            (system, path), advice = file_system(source, options), ""
        with located(source, Exception):
            system.invalidate_cache()
            # A name that exists is taken as it is, though it hold brackets.
            matches = [path] if system.exists(path) else []
            if not matches and glob.has_magic(path):
                matches = [one for one in system.glob(path) if not _is_aside(one)]
            if not matches:
                raise DataError(f"There is no data at {source}.{advice}")
            others: list[str] = []
            files = [
                file
                for match in sorted(_outermost(matches), key=natural_order)
                for file in _expand(system, system.info(match), others)
            ]
        if not files:
            raise DataError(f"{source} holds no file that ends in {', '.join(_SUFFIXES)}.")
        if others:
            named = ", ".join(map(posixpath.basename, others[:3])) + ", ..." * (len(others) > 3)
            _log.warning("Not read, being unfinished or not data: %s in %s", named, source)
        found += files
    return found


def is_clutter(path: str) -> bool:
    """Tell whether a name is one that systems leave beside data, as ``.DS_Store`` is."""
    name = posixpath.basename(path)
    return name.startswith(".") or name in ("__MACOSX", "_SUCCESS", "_metadata", "Thumbs.db")


def _is_aside(path: str) -> bool:
    return is_clutter(path) or path.endswith(SIDECAR)


def _expand(system: Any, entry: Mapping[str, Any], others: list[str]) -> Iterator[File]:
    path = entry["name"].rstrip("/")
    if entry["type"] != "directory":
        yield File(system, path, entry.get("size") or 0)
        return
    inside = {one["name"].rstrip("/"): one for one in system.ls(path, detail=True)}
    if f"{path}/metadata.json" in inside and b'"minari_version"' in system.cat_file(
        f"{path}/metadata.json"
    ):
        yield File(system, path, 0, is_minari=True)
        return
    inside.pop(path, None)
    for name in sorted(inside, key=natural_order):
        one = system.info(name) if inside[name].get("islink") else inside[name]
        if posixpath.basename(name).startswith(UNFINISHED):
            others.append(name)
        elif _is_aside(name) or name.endswith("/namespace_metadata.json"):
            continue
        elif one["type"] == "directory" or name.lower().endswith(_SUFFIXES):
            yield from _expand(system, one, others)
        else:
            others.append(name)


def _outermost(paths: Sequence[str]) -> list[str]:
    """Leave out what lies in another of the paths, since ``**`` matches folders and their files."""
    given = set(map(PurePosixPath, paths))
    return [path for path in paths if given.isdisjoint(PurePosixPath(path).parents)]


def natural_order(name: str) -> list[Any]:
    """Return a key that sorts names with their numbers compared as numbers."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]
