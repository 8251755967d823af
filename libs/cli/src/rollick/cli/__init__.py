"""The ``rollick`` command. It imports PyTorch only once a command needs it."""

from rollick.cli._app import app, main

__all__ = ["app", "main"]
