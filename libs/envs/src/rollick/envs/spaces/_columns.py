"""One value for each agent as one array, or the reason why the values do not fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class MisfitError(ValueError):
    """A value does not fit its space. The message is ``before``, the value's name, and ``after``.

    Attributes:
        path: Where in a nested value the fault lies.
    """

    def __init__(self, before: str, after: str = "", path: str = "") -> None:
        super().__init__(before, after, path)
        self.path = path
        self._around = before, after

    def within(self, path: str) -> "MisfitError":
        """Return the same fault, seen from further out."""
        return MisfitError(*self._around, ".".join(filter(None, (path, self.path))))

    def about(self, name: str) -> str:
        """Describe the fault as one in the value called ``name``."""
        return (f"{name} at '{self.path}'" if self.path else name).join(self._around)

    def __str__(self) -> str:
        return f"Got {self.about('the value')}."


def wrong_shape(found: Any, wanted: Any, path: str = "") -> MisfitError:
    """Return the error for a value of the wrong shape."""
    return MisfitError("", f" in shape {found}; it should be {wanted}", path)


def missing_key(key: Any) -> MisfitError:
    """Return the error for a dict that lacks a key."""
    return MisfitError("", f" without the key {key!r}")


def stack(rows: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return rows of ``shape`` as an array of ``dtype``. One that is so already is not copied."""
    try:
        array = np.asarray(rows)
    except (TypeError, ValueError):
        raise _first_misfit(rows, shape) from None
    if array.shape[1:] == shape and array.ndim:
        if array.dtype == dtype:
            return array
        if is_numeric(array):
            return array.astype(dtype) if dtype.kind == "f" else _as_integers(array, dtype)
    if not array.ndim:
        raise MisfitError(f"{rows!r:.80} as ", ", not a batch")
    if not len(array):
        return np.empty((0, *shape), dtype)
    if array.dtype == object and isinstance(rows, np.ndarray):
        return stack(rows.tolist(), shape, dtype)
    raise _first_misfit(rows, shape)


def is_numeric(array: NDArray[Any] | np.generic) -> bool:
    """Tell whether an array holds flags or real numbers."""
    return array.dtype.kind in "biuf"


def _as_integers(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if len(changed := array[cast != array]):
        raise MisfitError(f"{changed[0]} in ", f", whose space holds {dtype}")
    return cast


def _first_misfit(rows: Any, shape: tuple[int, ...]) -> MisfitError:
    for row in rows:
        try:
            array = np.asarray(row)
        except (TypeError, ValueError):
            array = np.asarray(None)
        if not is_numeric(array):
            return MisfitError(f"{row!r:.80} as ", ", which should be numeric")
        if array.shape != shape:
            return wrong_shape(array.shape, shape)
    return MisfitError(f"{rows!r:.80} as ")
