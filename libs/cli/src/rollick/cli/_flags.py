"""Flags whose values have a syntax of their own."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from rollick.envs import UsageError
from rollick.rl.trainer import parse_yaml


def parse_settings(pairs: Sequence[str]) -> list[dict[str, Any]]:
    """Return a config source for each pair. Values are read as YAML."""
    sources = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, such as epochs=4, not '{pair}'.")
        sources.append({key.strip(): parse_yaml(value, f"The value in --set {pair}")})
    return sources


def parse_seeds(text: str) -> Iterator[int]:
    """Return the seeds in a list such as ``0-4`` or ``0,3,7-9``. A range includes both ends."""
    ranges = []
    for part in re.split(r"\s*,\s*", text.strip().removesuffix(",")):
        match = re.fullmatch(r"(\d{1,18})(?:\s*[-\N{EN DASH}]\s*(\d{1,18}))?", part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"--seeds takes numbers and ranges, as in 0-4 or 0,3,7, not '{text}'.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return chain.from_iterable(ranges)


def quoted(path: Path) -> str:
    """Return a path as it would be typed in a command."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
