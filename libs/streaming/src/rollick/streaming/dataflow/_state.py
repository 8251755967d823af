"""Operators' state as bytes that mean the same in a later run of the program."""

import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import reduce
from typing import Any

import cloudpickle

_SCALARS = (str, bytes, int, float, type(None))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Pickled by value, a script's class would come back as a twin, whose instances are never
        # equal to those of the script's next run.
        if isinstance(value, type) and (
            value.__module__ == "__main__" or "<" in value.__qualname__
        ):
            return _find_class, (value.__module__, value.__qualname__, cloudpickle.dumps(value))
        return super().reducer_override(value)


def dump_state(state: Any) -> bytes:
    """Pickle a state. ``pickle.loads`` reads it."""
    file = io.BytesIO()
    _Pickler(file).dump(state)
    return file.getvalue()


def _find_class(module: str, name: str, copy: bytes) -> Any:
    """Return this process's class of that name or, if it has none, the saved copy."""
    try:
        return reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        namesakes = [
            one for one in _classes() if (one.__module__, one.__qualname__) == (module, name)
        ]
        return namesakes[-1] if namesakes else pickle.loads(copy)


def _classes() -> list[type]:
    found: list[type] = [object]
    for parent in found:
        children: list[type] = type.__subclasses__(parent)
        found += (child for child in children if child.__base__ is parent)
    return found


def digest(items: Iterable[Any]) -> str:
    """Return a checksum that equal items give in every process, as their pickles might not."""
    checksum = hashlib.sha256()
    for item in items:
        checksum.update(ascii(item if type(item) in _SCALARS else [*_parts(item, 0)]).encode())
    return checksum.hexdigest()[:12]


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield type(value).__name__
    if isinstance(value, _SCALARS):
        yield value
    elif hasattr(value, "tobytes"):
        yield hashlib.sha256(value.tobytes()).digest()
    elif depth > 8:  # Perhaps a cycle.
        return
    elif isinstance(value, Set):
        yield sorted(ascii([*_parts(one, depth + 1)]) for one in value)
    elif isinstance(value, list | tuple | Mapping):
        for one in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(one, depth + 1)
    elif hasattr(value, "__dict__") and not callable(value):
        yield from _parts(vars(value), depth + 1)
    elif " at 0x" not in (text := repr(value)):
        yield text
