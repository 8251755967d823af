"""Every random stream of a run, derived from its seed and its step count.

No stream outlives an iteration. So a checkpoint holds the whole random state in those two numbers,
and neither an evaluation nor a callback can disturb what comes next.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """What a seed is for."""

    WEIGHTS = 0
    ITERATION = 1
    ENV = 2
    EVALUATION = 3


def derive_seed(seed: int, stream: Stream, steps: int = 0) -> int:
    """Return a seed of 30 bits, which leaves room to add an env's index in a signed integer."""
    return int(np.random.SeedSequence([seed, stream, steps]).generate_state(1)[0] >> 2)


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    """Seed the process-wide generators, which policies draw from, and so do some envs."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def keeping_globals(device: torch.device) -> Iterator[None]:
    """Put the process-wide generators back as they were, for the program around the trainer."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
