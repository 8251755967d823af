"""What every config class shares: strict fields, readable errors and a form that can be saved."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, get_args, get_origin

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from rollick.envs import UsageError, did_you_mean, import_object, import_path
from rollick.rl._arguments import from_json, to_json


class Settings(BaseModel):
    """A frozen group of config keys that refuses any key it does not know."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate plain values.

        Raises:
            rollick.envs.UsageError: With a line for each key that is wrong.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = dict.fromkeys(cls._explain(problem) for problem in error.errors())
            raise UsageError("\n".join(lines)) from None

    def to_plain(self) -> dict[str, Any]:
        """Return the values as JSON can hold them, with import paths in place of code."""
        return self.model_dump(mode="json")

    @classmethod
    def keys(cls) -> list[str]:
        """Return every key, nested ones with dots."""
        found = []
        for name, field in cls.model_fields.items():
            found.append(name)
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Settings):
                    found += [f"{name}.{inner}" for inner in kind.keys()]  # noqa: SIM118
        return found

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            return f"Unknown key '{key}'.{cls._nearest(problem['loc'])}"
        if problem["type"] == "missing":
            return f"{key} must be set."
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if isinstance(problem.get("ctx", {}).get("error"), UsageError) and key:
            return f"{key}: {message}"
        if problem["type"] == "literal_error":
            choices = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
            hint = did_you_mean(str(problem["input"]), choices)
            return f"{key} is {problem['input']!r:.60}, but {message}.{hint}"
        return f"{key} is {problem['input']!r:.60}, but {message}." if key else f"{message}."

    @classmethod
    def _nearest(cls, place: Sequence[Any]) -> str:
        """Suggest a key for an unknown one, from within its table or list if it is in one."""
        kind: Any = cls
        owner, start = cls, 0
        for depth, name in enumerate(place[:-1]):
            if get_origin(kind) in (dict, tuple):
                kind = owner = get_args(kind)[get_origin(kind) is dict]
                start = depth + 1
            elif name in getattr(kind, "model_fields", ()):
                kind = kind.model_fields[name].annotation
                kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
        known = owner.keys() if hasattr(owner, "model_fields") else []
        return did_you_mean(".".join(map(str, place[start:])), known)


def load_code(code: str | Callable[..., Any], key: str) -> Any:
    """Return the class or function that a :data:`Code` setting stands for."""
    if not isinstance(code, str):
        return code
    try:
        return import_object(code)
    except UsageError as error:
        raise UsageError(
            f"{key}: {error} Pass it again: in Python, or with --set {key}=FILE.py:NAME"
        ) from error


def load_class(code: str | Callable[..., Any], base: type, key: str) -> Any:
    """Return the subclass of ``base`` that a setting stands for.

    A checkpoint can name anything importable, so nothing else is ever called.
    """
    found = load_code(code, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        is_keras = any(one.__module__.startswith("keras.") for one in getattr(found, "__mro__", ()))
        hint = " Set KERAS_BACKEND=torch before Keras is imported." if is_keras else ""
        raise UsageError(f"{key}: {code} is not a subclass of {base.__name__}.{hint}")
    return found


def plain_settings(values: Any) -> Any:
    """Return config keys that are not yet validated as JSON can hold them."""
    if isinstance(values, Settings):
        return values.model_dump(mode="json", exclude_unset=True)
    if isinstance(values, Mapping):
        return {
            key: to_json(one) if str(key).endswith("kwargs") else plain_settings(one)
            for key, one in values.items()
        }
    if isinstance(values, list | tuple):
        return [plain_settings(one) for one in values]
    if callable(values):
        return import_path(values)
    if isinstance(values, str) and ".py:" in values:
        return _code(values) if "<" not in values else values
    return str(values) if isinstance(values, Path) else to_json(values)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value.item() if isinstance(value, np.generic) else value


def _code(value: Any) -> Any:
    if callable(value):
        return value
    if not isinstance(value, str):
        raise ValueError("should be a name, or a class or function (not what it builds)")
    source, _, name = value.rpartition(":")
    if "<" in name:
        raise ValueError("a checkpoint cannot hold code that has no import path: pass it again")
    # Absolute, so that a saved run finds the file from any folder.
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else value


def _saved_code(value: Any) -> str:
    return value if isinstance(value, str) else import_path(value)


Integer: TypeAlias = Annotated[int, BeforeValidator(_number)]
Real: TypeAlias = Annotated[float, BeforeValidator(_number)]
Code: TypeAlias = Annotated[
    str | Callable[..., Any], PlainValidator(_code), PlainSerializer(_saved_code)
]
Arguments: TypeAlias = Annotated[
    dict[str, Any], BeforeValidator(from_json), PlainSerializer(to_json)
]
