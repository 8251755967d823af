"""Type hints as readers know them: under public names, with aliases left unexpanded."""

import importlib
import inspect
from types import SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import ArrayLike
from sphinx.config import Config
from sphinx_autodoc_typehints import format_annotation

from sitegen.public import Api, Name, is_private


class HintFormatter:
    """The ``typehints_formatter``. It returns ``None`` for what the extension gets right."""

    def __init__(self, api: Api) -> None:
        self._classes = {
            name.value: name.path for name in api.names if name.kind in ("class", "exception")
        }
        self._aliases = {"numpy.typing.ArrayLike": ArrayLike} | {
            name.path: _evaluated(name) for name in api.names if name.kind == "type"
        }

    def __call__(self, hint: Any, config: Config) -> str | None:
        """Return a hint as reStructuredText."""
        origin, arguments = get_origin(hint), get_args(hint)
        for path, alias in self._aliases.items():
            if type(alias) is type:
                continue  # Another name for `int` must not stand for every one.
            # Unions such as `str | Callable` are often equal by chance.
            if hint is alias or (hint == alias and origin not in (Union, UnionType)):
                return f":py:obj:`~{path}`"
        if origin is Annotated:
            return format_annotation(arguments[0], config)
        if origin in (Union, UnionType):
            return _union(arguments, config)
        if origin is np.ndarray:
            (element,) = get_args(arguments[1])
            return rf":py:obj:`~numpy.typing.NDArray`\ \[{format_annotation(element, config)}]"
        if origin is Literal:
            return " | ".join(f"``{value!r}``" for value in arguments)
        if hint is Self:
            return ":py:obj:`~typing.Self`"
        if isinstance(hint, TypeVar):
            return f"*{hint.__name__.lstrip('_')}*"
        if inspect.isclass(origin) and origin in self._classes:
            inner = ", ".join(format_annotation(one, config) for one in arguments)
            return rf":py:class:`~{self._classes[origin]}`\ \[{inner}]"
        if inspect.isclass(hint) and hint in self._classes:
            return f":py:class:`~{self._classes[hint]}`"
        if inspect.isclass(hint) and hint.__module__.partition(".")[0] == "torch":
            # A bare `device` or `Module` would not say whose it is.
            return f":py:class:`{hint.__module__}.{hint.__name__}`"
        if inspect.isclass(hint) and is_private(hint):
            # Users give a private group of config keys as a mapping. Other private classes have
            # no page to link to, which fails the build.
            return ":py:class:`dict`" if hasattr(hint, "model_fields") else None
        return None

    def spell_out(self, path: str, config: Config) -> str:
        """Return what a public alias stands for."""
        alias = self._aliases.pop(path)
        try:
            return format_annotation(alias, config)
        finally:
            self._aliases[path] = alias


def public_module(module: str) -> str:
    """Return where another project documents a module's classes: ``a._b`` becomes ``a``."""
    return module.partition("._")[0]


def _evaluated(alias: Name) -> Any:
    """Return an alias as it is in a hint, where the names that it quotes have been looked up."""
    holder = SimpleNamespace(__annotations__={"alias": alias.value})
    namespace = vars(importlib.import_module(alias.module))
    return get_type_hints(holder, namespace, include_extras=True)["alias"]


def _union(options: tuple[Any, ...], config: Config) -> str:
    # On Python 3.11, `ArrayLike | None` is flattened, so the alias has to be found again.
    parts = get_args(ArrayLike)
    if parts and all(part in options for part in parts):
        options = ArrayLike, *(option for option in options if option not in parts)
    return " | ".join(format_annotation(option, config) for option in options)
