"""What a command prints, and the status it exits with."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

import typer


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


@dataclass
class Report:
    """Where a command's words and its result go.

    Attributes:
        stream: For people: standard output, or standard error when JSON is asked for.
        json_stream: For programs, when JSON is asked for.
    """

    stream: TextIO
    json_stream: TextIO | None = None

    def say(self, text: str) -> None:
        """Print a line for people."""
        print(text, file=self.stream, flush=True)

    def give(self, result: Mapping[str, Any]) -> None:
        """Print the result for programs, if one asked."""
        if self.json_stream is not None:
            print(json.dumps(result), file=self.json_stream, flush=True)


@contextmanager
def reporting(as_json: bool = False) -> Iterator[Report]:
    """Run a command. Expected errors become a few lines and an exit status, with no traceback."""
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        if as_json:
            with _reserved_stdout() as stdout:
                yield Report(sys.stderr, stdout)
        else:
            yield Report(sys.stdout)
    except KeyboardInterrupt as interrupt:
        number = signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT
        raise typer.Exit(128 + number) from None
    except Exception as error:
        from rollick.envs import EnvError, UsageError
        from rollick.rl.execution import DivergedError
        from rollick.rl.trainer import SeedError

        if not isinstance(error, UsageError | EnvError | DivergedError | SeedError):
            raise
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def _reserved_stdout() -> Iterator[TextIO]:
    """Give the real standard output, and send what anyone else prints, even in C, to errors."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as stdout, redirect_stdout(sys.stderr):
        # Not undone: a simulator's own buffer may be flushed as late as the exit.
        os.dup2(2, 1)
        yield stdout
