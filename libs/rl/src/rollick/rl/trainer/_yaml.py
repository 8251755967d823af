"""YAML 1.2, in which ``3e-4`` is a number and ``no`` is a word."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rollick.envs import UsageError

_MAX_BYTES = 1_000_000
# Aliases let a small file stand for an enormous or endless value.
_MAX_VALUES = 100_000
_MAX_DEPTH = 32


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Return the plain value that some YAML holds.

    Args:
        text: The YAML.
        origin: What to call it in an error.

    Raises:
        rollick.envs.UsageError: If it is not valid, or is too large or too deep.
    """
    too_big = UsageError(f"{origin} holds over {_MAX_VALUES:,} values or {_MAX_DEPTH} levels.")
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        raise UsageError(f"{origin} is not valid YAML{_explain(error)}") from None
    except RecursionError:
        raise too_big from None
    level, count = [value], 0
    for _ in range(_MAX_DEPTH):
        nested = [one for one in level if isinstance(one, dict | list)]
        count += sum(map(len, nested))
        if count > _MAX_VALUES:
            break
        level = [
            one for part in nested for one in (part.values() if isinstance(part, dict) else part)
        ]
        if not level:
            return value
    raise too_big


def read_yaml(file: Path) -> dict[str, Any]:
    """Return the keys and values in a config file."""
    try:
        with file.open("rb") as opened:
            text = opened.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(text) > _MAX_BYTES:
        raise UsageError(f"{file} is larger than a config may be: {_MAX_BYTES:,} bytes.")
    values = parse_yaml(text, str(file))
    if not isinstance(values, dict):
        raise UsageError(f"{file} should hold keys and values, such as 'env: CartPole-v1'.")
    return values


def to_yaml(values: Mapping[str, Any]) -> str:
    """Write plain values as YAML, keeping their order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(dict(values), text)
    return text.getvalue()


def _explain(error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f": {str(error).splitlines()[0]}. Is it saved as UTF-8?"
    return f", at line {mark.line + 1}: {getattr(error, 'problem', '')}."
