"""Errors that tell a user's mistake from an env's fault."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A name, setting or file given by the user cannot be used. Nothing has been changed."""


class EnvError(RuntimeError):
    """An env returned something that its spaces forbid, such as a NaN or a wrong shape."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, or nothing if none is near.

    The sentence starts with a space, ready to follow an error message.
    """
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean '{by_lowercase[nearest[0]]}'?" if nearest else ""
