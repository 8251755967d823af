"""One process, timed and weighed."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

_SECONDS_PER_SAMPLE = 0.05


@dataclass(frozen=True)
class Run:
    """What a process printed last, how long it lived, and the most memory that its tree held."""

    result: dict[str, Any]
    seconds: float
    mebibytes: float


def measure(command: Sequence[str], environment: Mapping[str, str]) -> Run:
    """Run a command in an empty folder, with an empty home so that it finds no caches."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as errors:
        empty = dict.fromkeys(["HOME", "USERPROFILE", "XDG_CACHE_HOME", "TMPDIR", "TEMP"], home)
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            command,
            cwd=home,
            env={**os.environ, **empty, **environment},
            stdout=subprocess.PIPE,
            stderr=errors,
        )
        while True:
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in tree))
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=_SECONDS_PER_SAMPLE)
                break
        seconds = time.perf_counter() - began
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read().decode()}")
    return Run(
        json.loads([line for line in output.splitlines() if line.startswith(b"{")][-1]),
        seconds,
        peak / 2**20,
    )
