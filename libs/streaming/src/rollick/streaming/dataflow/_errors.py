"""How a job fails."""

import reprlib
from typing import Any

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class JobError(RuntimeError):
    """A job has failed. Its last checkpoint is kept, so running it again goes on from there."""


def blame(operator: str, record: Any, error: BaseException) -> JobError:
    """Return the error for a user's function that raised on a record."""
    return JobError(
        f"{operator} failed on the record {_SHORT.repr(record)}: {type(error).__name__}: {error}"
    )
