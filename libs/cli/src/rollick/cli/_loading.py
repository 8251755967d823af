"""Imports a command's work only when it is needed."""

import gc
import importlib
from typing import Any


def load(module: str) -> Any:
    """Return one of this package's modules."""
    # PyTorch's import makes a million lasting objects, which the collector would scan many times
    # over, and again at exit. That is a fifth of the time to solve CartPole.
    gc.disable()
    try:
        return importlib.import_module(f"rollick.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()
