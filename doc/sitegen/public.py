"""The public names of every library, and what each lacks.

A name is public if it is in the ``__all__`` of a package, or of a module, whose path has no part
that starts with an underscore.
"""

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, get_origin

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True, eq=False)
class Name:
    """A public name, in the module whose page lists it."""

    module: str
    name: str
    value: Any
    docstring: str | None

    @property
    def path(self) -> str:
        """The name with its module's."""
        return f"{self.module}.{self.name}"

    @property
    def kind(self) -> str:
        """One of class, exception, function, type and constant."""
        if get_origin(self.value) is not None or _is_builtin(self.value):
            return "type"
        if inspect.isclass(self.value):
            return "exception" if issubclass(self.value, BaseException) else "class"
        return "function" if inspect.isroutine(self.value) else "constant"


class Api:
    """The libraries under ``root/libs``, which must be importable.

    Attributes:
        files: The source file of every module, private ones included.
        exports: Every path under which something is exported. Paths to one thing share a `Name`.
        names: Each public thing, once.
        modules: The modules that get a page.
    """

    def __init__(self, root: Path = ROOT) -> None:
        self._source = root / "doc" / "source"
        self.files = find_modules(root)
        self._public = [module for module in self.files if "._" not in module]
        self.exports = self._find_exports()
        self.names = list(dict.fromkeys(self.exports.values()))
        homes = {name.module for name in self.names}
        self.modules = [one for one in self._public if one in homes or self.is_package(one)]

    def is_package(self, module: str) -> bool:
        """Return whether a module is a library or a group, and so needs an overview."""
        return self.files[module].name == "__init__.py"

    def overview(self, module: str) -> Path:
        """Return where a module's overview is written, as in ``api/rl/models.md``."""
        return self._source.joinpath("api", *module.split(".")[1:]).with_suffix(".md")

    def problems(self) -> Iterator[str]:
        """Say what lacks a docstring, an overview or an export that would give it a page."""
        for name in self.names:
            if not name.docstring:
                yield f"{name.path} has no docstring."
            for label, member in members(name.value).items():
                if not docstring_of(member):
                    yield f"{name.path}.{label} has no docstring."
        for module in self._public:
            yield from self._unexported(module)
            if self.is_package(module):
                page = self.overview(module)
                shown = page.relative_to(self._source.parents[1]).as_posix()
                if not page.is_file():
                    yield f"{module} has no page. Write its overview in {shown}."
                elif "\n```python\n" not in page.read_text(encoding="utf-8"):
                    yield f"{shown} has no Python example."

    def _unexported(self, module: str) -> Iterator[str]:
        loaded = importlib.import_module(module)
        if hasattr(loaded, "__all__"):
            return
        for label, value in vars(loaded).items():
            is_own = getattr(value, "__module__", None) == module and not label.startswith("_")
            if is_own and not any(value is name.value for name in self.names):
                yield f"{module}.{label} is in no __all__, so it has no page."

    def _find_exports(self) -> dict[str, Name]:
        homes: dict[tuple[str, int], Name] = {}
        exports = {}
        # What is exported twice is listed in the deeper module.
        for module in sorted(self._public, key=lambda module: -module.count(".")):
            loaded = importlib.import_module(module)
            for label in getattr(loaded, "__all__", ()):
                value = getattr(loaded, label)
                if inspect.ismodule(value):
                    continue
                is_code = inspect.isclass(value) or inspect.isroutine(value)
                is_code = is_code and not _is_builtin(value)
                docstring = docstring_of(value) if is_code else self._string_after(module, label)
                name = homes.setdefault((label, id(value)), Name(module, label, value, docstring))
                exports[f"{module}.{label}"] = name
        return exports

    def _string_after(self, module: str, label: str) -> str | None:
        """Return the string under an assignment, following imports to where it is made."""
        if module not in self.files:
            return None
        body = ast.parse(self.files[module].read_bytes()).body
        for statement, following in pairwise([*body, None]):
            match statement, following:
                case ast.ImportFrom(module=source, names=names), _:
                    for one in names:
                        if (one.asname or one.name) == label:
                            return self._string_after(source, one.name)
                case (
                    ast.Assign(targets=[ast.Name(id=target)])
                    | ast.AnnAssign(target=ast.Name(id=target)),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ) if target == label:
                    return inspect.cleandoc(text)
        return None


def _is_builtin(value: Any) -> bool:
    """Return whether a name is another for a class such as ``int``."""
    return inspect.isclass(value) and value.__module__ == "builtins"


def source_folders(root: Path = ROOT) -> list[Path]:
    """Return the folders that make the libraries importable."""
    return sorted(root.glob("libs/*/src"))


def find_modules(root: Path = ROOT) -> dict[str, Path]:
    """Return the file of every module in every library, by the module's name."""
    return {
        ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): file
        for folder in source_folders(root)
        for file in sorted(folder.glob("*/*/**/*.py"))
    }


def is_private(cls: type) -> bool:
    """Return whether a class is ours and no public module exports it."""
    parts = cls.__module__.split(".")
    if parts[0] != "rollick":
        return False
    above = (".".join(parts[:end]) for end in range(2, len(parts) + 1))
    return not any(
        cls.__name__ in getattr(importlib.import_module(module), "__all__", ())
        for module in above
        if "._" not in module
    )


def members(value: Any) -> Mapping[str, Any]:
    """Return a class's public methods and properties, with those of its private bases."""
    if not inspect.isclass(value) or _is_builtin(value):
        return {}
    owners = [value]
    for base in value.__mro__[1:]:
        if not is_private(base):
            break
        owners.append(base)
    found: dict[str, Any] = {}
    for owner in owners:
        for label, member in vars(owner).items():
            is_code = inspect.isroutine(member) or is_property(member)
            if is_code and (label == "__call__" or not label.startswith("_")):
                found.setdefault(label, member)
    return found


def is_property(member: Any) -> bool:
    """Return whether a member of a class is read without being called."""
    return isinstance(member, property | functools.cached_property)


def docstring_of(value: Any) -> str | None:
    """Return what was written for this very thing: nothing inherited, and nothing generated."""
    text = value.__doc__
    # A dataclass or a named tuple without a docstring is given its signature as one.
    if not text or (inspect.isclass(value) and text.startswith(f"{value.__name__}(")):
        return None
    return inspect.cleandoc(text)
