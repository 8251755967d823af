"""The types of the config keys that name data, or the spaces that it lives in."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from gymnasium.spaces import Space
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from rollick.envs import import_path
from rollick.envs.spaces import space_from_json, space_to_json
from rollick.rl.offline._mixing import SAMPLER, names_code
from rollick.rl.offline._reader import InputReader


def _location(given: Any) -> str:
    """Make a path absolute, so that a saved run finds its data from any folder."""
    if not isinstance(given, str | os.PathLike) or not (text := os.fspath(given)):
        raise ValueError("should be a path or a URL")
    if "://" in text or text.startswith(("minari:", "<")) or text == SAMPLER:
        return text
    if not names_code(text):
        return str(Path(text).expanduser().absolute())
    home, _, name = text.rpartition(":")
    return f"{_location(home)}:{name}" if home.endswith(".py") else text


def _source(given: Any) -> Any:
    if callable(given) or isinstance(given, InputReader):
        return given
    if isinstance(given, list | tuple) and given:
        return tuple(map(_location, given))
    if not isinstance(given, Mapping):
        return _location(given)
    numbers = all(type(one) in (int, float) and one >= 0 for one in given.values())
    if not numbers or not 0 < sum(given.values()) < math.inf:
        raise ValueError("should give each source a weight of 0 or more, and not all 0")
    return {_source(source): float(weight) for source, weight in given.items()}


def _saved(source: Any) -> Any:
    if isinstance(source, Mapping):
        return {str(_saved(one)): weight for one, weight in source.items()}
    if isinstance(source, str | tuple):
        return source
    path = type(source).__name__ if isinstance(source, InputReader) else import_path(source)
    return f"<{path}>" if isinstance(source, InputReader) or "<" in path else path


def _space(given: Any) -> Any:
    if given is None or isinstance(given, Space):
        return None if given is None else space_to_json(given)
    try:
        return space_to_json(space_from_json(_completed(given)))
    except (TypeError, LookupError, ValueError, AssertionError):
        raise ValueError(
            "should be a space, such as {type: Box, shape: [3], low: -2, high: 2} or "
            "{type: Discrete, n: 4}"
        ) from None


def _completed(space: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what a person would leave out of a space's saved form."""
    kind, inside = space["type"], space["spaces"] if "spaces" in space else None  # noqa: SIM401
    if kind == "Tuple" and inside:
        return {**space, "spaces": [_completed(part) for part in inside]}
    if inside:
        return {**space, "spaces": [[key, _completed(part)] for key, part in dict(inside).items()]}
    if kind in ("Discrete", "MultiDiscrete"):
        start = 0 if kind == "Discrete" else np.zeros_like(space["nvec"]).tolist()
        return {"dtype": "int64", "start": start, **space}
    usual = {"dtype": "float32", "low": "-inf", "high": "inf"}
    return {**usual, **({"shape": np.shape(space["low"])} if "low" in space else {}), **space}


Location: TypeAlias = Annotated[str, BeforeValidator(_location)]
Input: TypeAlias = Annotated[
    str | tuple[str, ...] | dict[str, float] | Callable[..., Any],
    PlainValidator(_source),
    PlainSerializer(_saved),
]
SavedSpace: TypeAlias = Annotated[dict[str, Any] | None, BeforeValidator(_space)]
