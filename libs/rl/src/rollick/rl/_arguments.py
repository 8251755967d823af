"""Users' keyword arguments as JSON, from which they come back equal and of the same type.

What JSON has no form for is a mapping of one key that starts with ``$``, such as
``{"$tuple": [1, 2]}``.
"""

import math
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path, PurePath
from typing import Any

import numpy as np


def _refuse(kind: str) -> None:
    raise ValueError(f"a checkpoint cannot hold its {kind}: pass it again")


_READERS: dict[str, Callable[[Any], Any]] = {
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$dict": dict,
    "$float": float,
    "$path": Path,
    "$tuple": tuple,
    "$unsaved": _refuse,
}


def is_tagged(value: Any) -> bool:
    """Tell whether ``value`` is a mapping that stands for something else."""
    return type(value) is dict and len(value) == 1 and next(iter(value)) in _READERS


def to_json(value: Any) -> Any:
    """Return the saved form of a value."""
    if isinstance(value, np.generic):
        value = value.item()
    kind = type(value)
    if kind is dict and all(type(key) is str for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if kind is dict:
        return {"$dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if kind in (list, tuple):
        items = [to_json(item) for item in value]
        return items if kind is list else {"$tuple": items}
    if kind is float and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, date):
        return {"$datetime" if isinstance(value, datetime) else "$date": value.isoformat()}
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    return value if kind in (type(None), str, int, float, bool) else {"$unsaved": kind.__name__}


def from_json(saved: Any) -> Any:
    """Return the value that :func:`to_json` saved. Anything else passes through."""
    if is_tagged(saved):
        ((tag, contents),) = saved.items()
        try:
            return _READERS[tag](from_json(contents))
        except TypeError:
            raise ValueError(f"{saved} is not well formed") from None
    if type(saved) not in (dict, list):
        return saved
    before = list(saved.values()) if type(saved) is dict else saved
    after = [from_json(item) for item in before]
    # The very object, if nothing in it changed: users pass lists for their envs to fill.
    if all(new is old for new, old in zip(after, before, strict=True)):
        return saved
    return dict(zip(saved, after, strict=True)) if type(saved) is dict else after
