"""Import paths, which let a config or a checkpoint name code without holding it."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium

from rollick.envs._errors import UsageError, did_you_mean

_FILE_MODULE = "_rollick_file_"
_EXTRA_BY_PACKAGE = {
    "box2d": "box2d",
    "mujoco": "mujoco",
    "pygame": "video",
    "ale_py": "atari",
    "pettingzoo": "pettingzoo",
}


def import_object(path: str) -> Any:
    """Return the object named by ``module:name`` or ``file.py:name``.

    A file is run once, and can import the modules that lie beside it.

    Raises:
        UsageError: If there is no such module, file or name.
    """
    source, _, name = path.rpartition(":")
    if not source or not name:
        raise UsageError(f"'{path}' is not an import path. Write module:name or file.py:name.")
    found: Any = import_source(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{source} has no '{name}'.{did_you_mean(part, dir(found))}")
        found = getattr(found, part)
    return found


def import_path(target: Any) -> str:
    """Return the path under which :func:`import_object` will look for a class or function.

    Lambdas, local functions and partials get a descriptive path that cannot be imported.
    """
    name = getattr(target, "__qualname__", f"<{type(target).__name__}>")
    module = getattr(target, "__module__", type(target).__module__)
    if module.startswith(_FILE_MODULE):
        return f"{sys.modules[module].__file__}:{name}"
    # A private module may be renamed, so prefer the package that exports the name.
    package = module.partition("._")[0]
    exported = getattr(sys.modules.get(package), name, None) is target
    return f"{package if exported else module}:{name}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of Rollick's extras.

    Raises:
        UsageError: With the install command, if the module is missing.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing_extra(f"{error.name} is not installed.", extra) from None


@contextmanager
def explain_missing_packages() -> Iterator[None]:
    """Turn Gymnasium's complaint about a missing package into one that names our extra."""
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        for package, extra in _EXTRA_BY_PACKAGE.items():
            if str(error).lower().startswith(package):
                raise _missing_extra(f"{package} is not installed.", extra) from None
        raise UsageError(str(error)) from None


def _missing_extra(problem: str, extra: str) -> UsageError:
    return UsageError(
        f"{problem} It comes with the '{extra}' extra. In Rollick's folder, run:\n"
        f'  {sys.executable} -m pip install ".[{extra}]"'
    )


def import_source(source: str) -> ModuleType:
    """Import a module, given its name or its file."""
    try:
        if source.endswith(".py"):
            return _import_file(Path(source).expanduser().resolve())
        if not all(part.isidentifier() for part in source.split(".")):
            raise UsageError(f"'{source}' is neither a module's name nor a .py file.")
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in _EXTRA_BY_PACKAGE and importlib.util.find_spec(package) is None:
            extra = _EXTRA_BY_PACKAGE[package]
            raise _missing_extra(f"{package} is not installed.", extra) from None
        raise UsageError(f"Cannot import {source}: {error}.") from error


def _import_file(file: Path) -> ModuleType:
    # Named after the whole path, so that two files called env.py stay apart.
    name = _FILE_MODULE + hashlib.sha256(bytes(file)).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"There is no file {file}.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    # No other process could import it under this name.
    cloudpickle.register_pickle_by_value(module)
    return module
