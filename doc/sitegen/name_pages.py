"""The page of one public class, function, type or constant, in reStructuredText.

Constructors follow one rule. A class's heading is its constructor's signature, and the arguments
come under "Parameters", be they of an ``__init__``, a dataclass or a config. A class has a bare
heading if it has no constructor of ours, or one that takes private types and so is not for users.
"""

import dataclasses
import inspect
import re
import textwrap
from abc import ABC
from collections.abc import Iterator
from enum import Enum
from typing import Any, Generic, Protocol, get_args, get_origin, get_type_hints

from sphinx.config import Config
from sphinx.ext.napoleon import GoogleDocstring
from sphinx_autodoc_typehints import add_type_css_class, format_annotation

from sitegen.public import Name, docstring_of, is_private, is_property, members

_ATTRIBUTE = re.compile(r"^\.\. attribute:: (\w+)\n(?:(?: .*)?\n)*", re.MULTILINE)


def name_page(name: Name, config: Config) -> str:
    """Return the page for a public name."""
    if name.kind == "function":
        body = [f".. autofunction:: {name.name}"]
    elif inspect.isclass(name.value):
        body = _class(name, config)
    else:
        body = _value(name, config)
    heading = [name.name, "=" * len(name.name), "", f".. py:currentmodule:: {name.module}", ""]
    return "\n".join([*heading, *body, ""])


def _value(name: Name, config: Config) -> list[str]:
    body = _prose(name.docstring, config)
    if name.kind == "type":
        spelled = add_type_css_class(config.typehints_formatter.spell_out(name.path, config))
        return [f".. py:type:: {name.name}", "", _indent([*body, "", f":Stands for: {spelled}"])]
    is_plain = isinstance(name.value, str | int | float | range)
    value = [f"   :value: {name.value!r}"] if is_plain else []
    return [f".. py:data:: {name.name}", *value, "", _indent(body)]


def _class(name: Name, config: Config) -> list[str]:
    cls, docstring = name.value, name.docstring or ""
    signature, hints = _constructor(cls)
    if dataclasses.is_dataclass(cls):
        docstring = docstring.replace(
            "\nAttributes:\n", "\nIts parameters are its attributes.\n\nArgs:\n"
        )
    prose = "\n".join([*_prose(docstring, config), ""])
    body = _ATTRIBUTE.sub("", prose).splitlines()

    fields = getattr(cls, "model_fields", {})
    documented = re.findall(r"^:param ([\\*]*)(\w+):", prose, flags=re.MULTILINE)
    stars = {label: prefix for prefix, label in documented}
    lines = []
    for label in signature.parameters if signature else ():
        if label not in stars:
            lines.append(f":param {label}: {fields[label].description if fields else ''}")
        lines.append(f":type {stars.get(label, '')}{label}: {_hint(hints[label], config)}")
    # Beside the documented arguments, so that they make one list; failing that, before an example.
    openings = (":param ", ":raises ", ".. rubric::")
    at = next((n for n, line in enumerate(body) if line.startswith(openings)), len(body))
    body[at:at] = ["", *lines] if stars else ["", *lines, ""]

    unlisted = (object, ABC, Generic, Protocol)
    if bases := [base for base in cls.__bases__ if base not in unlisted and not is_private(base)]:
        body = [f"Bases: {', '.join(_hint(base, config) for base in bases)}", "", *body]
    body += _attributes(prose, cls, config)
    if issubclass(cls, Enum) and not _ATTRIBUTE.search(prose):
        for member in cls:
            body += ["", f".. py:attribute:: {member.name}", f"   :value: {member.value!r}"]
    for label, member in members(cls).items():
        body += ["", *_member(name, label, member, config)]
    return [f".. py:{name.kind}:: {name.name}{signature or ''}", "", _indent(body)]


def _constructor(cls: type) -> tuple[inspect.Signature | None, dict[str, Any]]:
    """Return the signature to show, without its hints, and the hints."""
    if hasattr(cls, "model_fields"):
        hints = {label: field.annotation for label, field in cls.model_fields.items()}
        parameters = [
            inspect.Parameter(label, inspect.Parameter.KEYWORD_ONLY, default=_default(field))
            for label, field in cls.model_fields.items()
        ]
        return inspect.Signature(parameters), hints
    init = cls.__init__
    if not getattr(init, "__annotations__", None) or issubclass(cls, Enum):
        return None, {}
    hints = get_type_hints(init)
    if any(map(_has_private_type, hints.values())):
        return None, {}
    _, *parameters = inspect.signature(init).parameters.values()
    bare = [one.replace(annotation=one.empty, default=_shown(one.default)) for one in parameters]
    return inspect.Signature(bare), hints


def _default(field: Any) -> Any:
    if field.is_required():
        return inspect.Parameter.empty
    default = field.get_default(call_default_factory=True)
    return _shown(default.to_plain() if hasattr(default, "to_plain") else default)


class _Source(str):
    """Text that a signature prints as it is."""

    __repr__ = str.__str__


def _shown(default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return default
    text = default.__name__ if inspect.isclass(default) else repr(default)
    return _Source("..." if text.startswith("<") or len(text) > 30 else text)


def _has_private_type(hint: Any) -> bool:
    if isinstance(hint, list):
        return any(map(_has_private_type, hint))
    if get_origin(hint) is None:
        return inspect.isclass(hint) and is_private(hint)
    return any(map(_has_private_type, get_args(hint)))


def _attributes(prose: str, cls: type, config: Config) -> Iterator[str]:
    """Describe the attributes in a docstring, each with the type that its class declares."""
    hints = {} if hasattr(cls, "model_fields") else get_type_hints(cls)
    for block in _ATTRIBUTE.finditer(prose):
        yield from ("", block[0])
        if block[1] in hints:
            yield f"   :Type: {_hint(hints[block[1]], config)}"


def _member(owner: Name, label: str, member: Any, config: Config) -> list[str]:
    if not is_property(member):
        return [f".. automethod:: {owner.module}::{owner.name}.{label}"]
    getter = member.fget if isinstance(member, property) else member.func
    hint = _hint(get_type_hints(getter)["return"], config)
    abstract = ["   :abstract:"] if getattr(member, "__isabstractmethod__", False) else []
    body = [*_prose(docstring_of(member), config), "", f":Type: {hint}"]
    return [f".. py:property:: {label}", *abstract, "", _indent(body)]


def _hint(hint: Any, config: Config) -> str:
    return add_type_css_class(format_annotation(hint, config))


def _prose(docstring: str | None, config: Config) -> list[str]:
    return GoogleDocstring(docstring or "", config).lines()


def _indent(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "   ")
