"""Arrays that grow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """Return ``array`` with zeros added, if need be, to give it at least ``rows`` rows."""
    if len(array) >= rows:
        return array
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
