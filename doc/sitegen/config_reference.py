"""The config reference, in Markdown, from the config classes."""

import json
from collections.abc import Callable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rollick.rl.algorithms import ALGORITHMS, Config, Lesson, ParameterConfig
from rollick.rl.exploration import Schedule

_WORDS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "text",
    dict: "mapping",
    Callable: "Python callable",
    Schedule: "[schedule](#schedules)",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def config_reference() -> str:
    """Return a section for the shared keys, one for each algorithm, and one for schedules."""
    shared = Config.model_fields
    # Each algorithm fixes `algo`, so only the list of them all says what it may be.
    algo = FieldInfo(
        annotation=Literal[tuple(ALGORITHMS)],
        default=next(iter(ALGORITHMS)),
        description=shared["algo"].description,
    )
    sections = {"Every run": shared | {"algo": algo}}
    for algorithm in ALGORITHMS.values():
        sections[algorithm.__name__] = {
            key: field
            for key, field in algorithm.config_class.model_fields.items()
            if key not in ("algo", *algorithm.config_class.unused)
            and (key not in shared or field.default != shared[key].default)
        }
    sections["Schedules"] = Schedule.model_fields
    introductions = {
        "Schedules": "A schedule is a number, which stays constant, or a mapping with these keys."
    }
    return "\n".join(
        f"## {title}\n\n{introductions.get(title, '')}\n\n"
        "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(_rows(fields))
        for title, fields in sections.items()
    )


def _rows(fields: Mapping[str, FieldInfo], prefix: str = "") -> Iterator[str]:
    for key, field in fields.items():
        hint = field.annotation
        # A group that may be null is switched on by name, so it has a row as well as its keys.
        groups = [one for one in (hint, *get_args(hint)) if _is_group(one) and one not in _WORDS]
        if groups == [hint]:
            yield from _rows(hint.model_fields, f"{prefix}{key}.")
            continue
        if not field.description:
            raise ValueError(f"The config key {prefix}{key} has no description.")
        kind = _in_words(hint, field.metadata)
        meaning = f"{field.description} [{kind[0].upper()}{kind[1:]}]{{.takes}}".replace("|", r"\|")
        yield f"| `{prefix}{key}` | {_default(field)} | {meaning} |\n"
        if get_origin(hint) in (dict, tuple) and groups and groups[0] in (ParameterConfig, Lesson):
            yield from _rows(groups[0].model_fields, f"{prefix}{key}.*.")
        if groups and NoneType in get_args(hint):
            yield from _rows(groups[0].model_fields, f"{prefix}{key}.")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return f"`{json.dumps(default.to_plain() if isinstance(default, BaseModel) else default)}`"


def _in_words(hint: Any, metadata: list[Any]) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        extras = [rule for one in arguments[1:] for rule in getattr(one, "metadata", [one])]
        return _in_words(arguments[0], metadata + extras)
    if origin in (Union, UnionType):
        words = " or ".join(_in_words(one, metadata) for one in arguments if one is not NoneType)
        return f"{words}, or `null`" if NoneType in arguments else words
    if origin is Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    if origin is tuple and arguments[-1] is ...:
        return f"list, each item: {_in_words(arguments[0], [])}"
    if origin is tuple:
        return f"[{', '.join(_in_words(one, []) for one in arguments)}]"
    if _is_group(hint) and hint not in _WORDS:
        return "mapping" if "name" not in hint.model_fields else "name or mapping"
    bounds = [
        f"{words} {getattr(rule, attribute):,}"
        for attribute, words in _BOUNDS.items()
        for rule in metadata
        if hasattr(rule, attribute)
    ]
    return f"{_WORDS[origin or hint]} {' and '.join(bounds)}".strip()


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseModel)
