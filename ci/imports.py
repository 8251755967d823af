"""Which of the repository's files a Python file imports."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import resolve_name

from ci.repository import Snapshot


@dataclass(frozen=True)
class Import:
    """An imported module. Its ``path`` is None if it is not the repository's.

    It ``is_named`` unless a lazy package imports it on the file's behalf.
    """

    line: int
    module: str
    path: str | None
    is_named: bool = True


def module_name(path: str) -> str:
    """Return the name that a file is imported by: its path from ``src/``, or from the root."""
    return path.split("/src/")[-1].removesuffix(".py").removesuffix("/__init__").replace("/", ".")


class Modules:
    """A snapshot's Python files.

    A package with a module-level ``__getattr__`` is lazy. What it imports under ``TYPE_CHECKING``
    counts as imported by whoever asks it for that name, and not by the package.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._paths = {module_name(path): path for path in snapshot.files if path.endswith(".py")}
        self._trees: dict[str, ast.Module] = {}

    def imports(self, path: str) -> Iterator[Import]:
        """Yield every import of a file, those inside functions included."""
        deferred = self._deferred(path)
        for node in ast.walk(self._tree(path)):
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
                named = list(modules)
                modules += [one for name in modules for one in self._all_homes(name)]
            elif isinstance(node, ast.ImportFrom) and node not in deferred:
                modules = [self._home(_origin(node, path), alias.name) for alias in node.names]
                # Whoever holds a lazy package itself may ask it for anything.
                whole = [
                    f"{_origin(node, path)}.{alias.name}".removesuffix(".*") for alias in node.names
                ]
                named = [_origin(node, path), *whole]
                modules += [one for name in whole for one in self._all_homes(name)]
            else:
                continue
            for module in dict.fromkeys(modules):
                yield Import(node.lineno, module, self._find(module, path), module in named)

    def parents(self, path: str) -> list[str]:
        """Return the ``__init__.py`` files that Python runs before this file."""
        parts = module_name(path).split(".")
        names = (".".join(parts[:end]) for end in range(1, len(parts)))
        return [self._paths[name] for name in names if name in self._paths]

    def _find(self, module: str, importer: str) -> str | None:
        """Return a module's file. Scripts and tests may have a folder above them on the path."""
        folders = module_name(importer).split(".")[:-1] if "/src/" not in importer else []
        nearby = (".".join([*folders[:end], module]) for end in range(len(folders), 0, -1))
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        names = [module] if is_standard else [module, *nearby]
        return next((self._paths[name] for name in names if name in self._paths), None)

    def _all_homes(self, module: str) -> list[str]:
        nodes = self._deferred(self._paths[module]) if module in self._paths else []
        return [self._home(module, one.asname or one.name) for node in nodes for one in node.names]

    def _home(self, module: str, name: str) -> str:
        if f"{module}.{name}" in self._paths:
            return f"{module}.{name}"
        if path := self._paths.get(module):
            for node in self._deferred(path):
                for alias in node.names:
                    if name == (alias.asname or alias.name):
                        return self._home(_origin(node, path), alias.name)
        return module

    def _deferred(self, path: str) -> list[ast.ImportFrom]:
        if not path.endswith("/__init__.py"):
            return []
        body = self._tree(path).body
        branches = [node for node in body if isinstance(node, ast.If)]
        top = body + [node for branch in branches for node in branch.body + branch.orelse]
        if not any(
            isinstance(node, ast.FunctionDef) and node.name == "__getattr__" for node in top
        ):
            return []
        typed = [branch for branch in branches if ast.unparse(branch.test) == "TYPE_CHECKING"]
        return [
            node for branch in typed for node in branch.body if isinstance(node, ast.ImportFrom)
        ]

    def _tree(self, path: str) -> ast.Module:
        if path not in self._trees:
            self._trees[path] = ast.parse(self._snapshot.read(path), path)
        return self._trees[path]


def _origin(node: ast.ImportFrom, path: str) -> str:
    package = module_name(path.rpartition("/")[0] + "/__init__.py")
    return resolve_name("." * node.level + (node.module or ""), package)
