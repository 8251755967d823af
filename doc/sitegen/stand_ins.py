"""Stand-ins for heavy packages, so that the libraries can be imported without them.

Every name in such a package is a real class that carries the name it was imported by. Unlike
Sphinx's own mocks, these can be subscripted, joined with ``|`` and subclassed.
"""

import functools
import inspect
import sys
from abc import ABCMeta
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from types import GenericAlias, ModuleType
from typing import Any

# The "folder" of every stand-in package, in which any module can be found.
_FOLDER = "<stand-in>"


class _Namespace(ABCMeta):
    """Lets a stand-in serve as a module too, since ``torch.nn`` could be either."""

    def __getattr__(cls, name: str) -> type:
        # A library's subclass must not seem to have every attribute.
        if _StandIn not in cls.__bases__:
            raise AttributeError(name)
        return _stand_in(f"{cls.__module__}.{cls.__name__}", name)


class _StandIn(metaclass=_Namespace):
    __class_getitem__ = classmethod(GenericAlias)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # As a decorator, with or without parentheses, it leaves the function as it is.
        if len(args) == 1 and inspect.isfunction(args[0]):
            return args[0]
        return super().__new__(cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return type(self)(*args)


@functools.cache
def _stand_in(module: str, name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name, (_StandIn,), {"__module__": module})


class _Importer:
    def __init__(self, packages: Collection[str] | None) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if self._packages is not None and name not in self._packages:
            return None
        spec = ModuleSpec(name, self)
        spec.submodule_search_locations = [_FOLDER]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__getattr__ = functools.partial(_stand_in, module.__name__)


def install(packages: Collection[str]) -> None:
    """Answer later imports of these packages with stand-ins, even where they are installed."""
    sys.meta_path.insert(0, _Importer(packages))
    sys.path_importer_cache[_FOLDER] = _Importer(None)
