"""How bad data is refused."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollick.envs import UsageError

# Logged data seldom shrinks to less than a twentieth, and a bomb shrinks to a thousandth.
_MOST_INFLATION = 200


class DataError(UsageError):
    """Logged data cannot be used. The message gives the file, the line or row, and the cause."""


class Unreadable(Exception):
    """A cause, raised by code that does not know where in the data it is.

    Attributes:
        row: Which of the rows being handled is at fault, if one is.
    """

    def __init__(self, cause: str, row: int = 0) -> None:
        super().__init__(cause)
        self.row = row


@contextmanager
def located(where: str, *failures: type[Exception]) -> Iterator[None]:
    """Put a place before a cause. ``failures`` are a library's ways to say that a file is bad."""
    try:
        yield
    except UsageError:
        raise
    except Unreadable as error:
        raise DataError(f"{where}: {error}.") from None
    except failures as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DataError(f"{where} cannot be read: {cause.strip().rstrip('.')}.") from error


def too_large(what: str, limit: int) -> Unreadable:
    """Return the error for something past ``max_bytes``."""
    return Unreadable(
        f"{what} the limit of {limit:,} bytes. If you trust it, raise input_config.max_bytes"
    )


def check_inflation(inflated: int, stored: int, limit: int) -> None:
    """Refuse what is both large and far larger than what was stored."""
    if inflated > limit and inflated > _MOST_INFLATION * stored:
        raise too_large(f"{stored:,} bytes inflate over {_MOST_INFLATION} times, and past", limit)


def load_format(name: str) -> Any:
    """Import one of this package's modules that need an extra."""
    try:
        return importlib.import_module(f"{__package__}.{name}")
    except ModuleNotFoundError as error:
        extra = "unity" if name == "_demos" else "offline"
        raise UsageError(f"This data needs {error.name}: pip install 'rollick[{extra}]'") from None
