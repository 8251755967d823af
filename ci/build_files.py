"""Read targets from the Bazel files without Bazel.

Our Starlark is also Python, so the files run here against stand-ins for Bazel's functions. Even a
rule's attributes and implicit dependencies come from its definition in the .bzl file.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ci.repository import Snapshot

BUILD_FILE = "BUILD.bazel"


class BuildError(Exception):
    """A Bazel file is wrong, or uses something that this reader does not know."""


@dataclass(frozen=True)
class Target:
    """A call of a rule.

    Attributes:
        package: The folder of its build file, which is empty at the root.
        name: Its name in that package.
        rule: The name of the rule.
        settings: The call's arguments, as written.
        inputs: For each attribute that takes labels, the labels in full.
    """

    package: str
    name: str
    rule: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, list[str]]

    @property
    def label(self) -> str:
        """The target's full name."""
        return f"//{self.package}:{self.name}"

    @property
    def build_file(self) -> str:
        """The path of the file that defines it."""
        return posixpath.join(self.package, BUILD_FILE)


def path_of(label: str) -> str:
    """Return the path of the source file with this full label."""
    return posixpath.join(*label.removeprefix("//").split(":", 1))


def read_targets(snapshot: Snapshot) -> list[Target]:
    """Evaluate every build file."""
    builds = {path for path in snapshot.files if posixpath.basename(path) == BUILD_FILE}
    contents: dict[str, list[str]] = {posixpath.dirname(path): [] for path in sorted(builds)}
    for path in sorted(snapshot.files):
        package = posixpath.dirname(path)
        while package and package not in contents:
            package = posixpath.dirname(package)
        contents.get(package, []).append(path.removeprefix(f"{package}/"))
    return [
        target
        for package, files in contents.items()
        for target in _Package(snapshot, package, files).evaluate()
    ]


@dataclass
class _Labels:
    """Stands for an attribute that takes labels."""

    default: str | Iterable[str]


class _Attributes:
    """Stands for Bazel's ``attr``."""

    def __getattr__(self, kind: str) -> Callable[..., _Labels | None]:
        return lambda default=(), **_: _Labels(default) if kind.startswith("label") else None


@dataclass
class _Rule:
    """Stands for a rule. As in Bazel, it is named after the variable that holds it."""

    package: "_Package"
    attributes: Mapping[str, _Labels | None]
    name: str = ""

    def __call__(self, *, name: str, **settings: Any) -> None:
        inputs = {}
        for key, attribute in self.attributes.items():
            if attribute:
                given = settings.get(key, attribute.default)
                labels = [given] if isinstance(given, str) else given
                inputs[key] = [_full_label(self.package.path, label) for label in labels]
        self.package.targets.append(Target(self.package.path, name, self.name, settings, inputs))


class _Package:
    def __init__(self, snapshot: Snapshot, path: str, files: list[str]) -> None:
        self.path = path
        self.targets: list[Target] = []
        self._snapshot = snapshot
        self._files = files

    def evaluate(self) -> list[Target]:
        path = posixpath.join(self.path, BUILD_FILE)
        try:
            self._run(path)
        except Exception as error:
            raise BuildError(f"{path} cannot be read: {error}") from error
        return self.targets

    def _run(self, path: str) -> dict[str, Any]:
        def load(label: str, *names: str) -> None:
            loaded = self._run(path_of(_full_label(posixpath.dirname(path), label)))
            scope.update({name: loaded[name] for name in names})

        native = {
            "exports_files": _ignore,
            "filegroup": _Rule(self, {"srcs": _Labels(()), "data": _Labels(())}, "filegroup"),
            "glob": self._glob,
            "package": _ignore,
        }
        scope: dict[str, Any] = native | {
            "attr": _Attributes(),
            "load": load,
            "native": SimpleNamespace(**native),
            "provider": _ignore,
            "rule": lambda attrs, **_: _Rule(self, attrs),
        }
        exec(compile(self._snapshot.read(path), path, "exec"), scope)
        for name, value in scope.items():
            if isinstance(value, _Rule):
                value.name = value.name or name
        return scope

    def _glob(self, include: list[str], exclude: Iterable[str] = (), **_: Any) -> list[str]:
        wanted, unwanted = _compile_globs(include), _compile_globs(exclude)
        return [f for f in self._files if wanted.fullmatch(f) and not unwanted.fullmatch(f)]


def _full_label(package: str, label: str) -> str:
    if not label.startswith("//"):
        return f"//{package}:{label.removeprefix(':')}"
    return label if ":" in label else f"{label}:{posixpath.basename(label)}"


def _compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
    pieces = (re.split(r"(\*\*/|\*\*|\*)", pattern) for pattern in patterns)
    return re.compile(
        "|".join("".join(wildcards.get(piece, re.escape(piece)) for piece in one) for one in pieces)
    )


def _ignore(*_: Any, **__: Any) -> None:
    pass
