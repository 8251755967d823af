"""Child processes that never outlive their parent."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from rollick.runtime import _reaper
from rollick.runtime._channel import Channel
from rollick.runtime._platform import count_cpus, interrupt_main_thread, nameless_file, reserve

__all__ = [
    "Channel",
    "Process",
    "count_cpus",
    "interrupt_main_thread",
    "shared_file",
    "start_python",
]

# The first thing that a Python child does is to take on its parent's import path.
_BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from rollick.runtime._child import main; main()"
)


class Process:
    """A child process, together with whatever it starts in turn.

    All of them are killed when this process ends, even by SIGKILL. Ctrl-C in a terminal does not
    reach them. As a context manager, it stops them on exit.

    Args:
        command: The program and its arguments.
        **options: Passed to :class:`subprocess.Popen`. Standard input is empty by default.

    Attributes:
        pid: The child's process id.
    """

    def __init__(self, command: Sequence[str | os.PathLike[str]], **options: Any) -> None:
        self._popen = _spawn(command, **{"stdin": subprocess.DEVNULL} | options)
        self.pid, self._parent = self._popen.pid, os.getpid()
        self._cleared = False
        _watchdog.tell(f"+{self.pid}")

    def poll(self) -> int | None:
        """Return the exit status, or ``None`` while it runs."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit status once it ends, or ``None`` after ``timeout`` seconds."""
        try:
            status = self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self._clear()
        return status

    def stop(self, grace: float = 0.0) -> int:
        """End it, after SIGTERM and up to ``grace`` seconds if any are given. Return its status."""
        if grace and self.poll() is None:
            self._popen.terminate()
            self.wait(grace)
        self._clear()
        return self._popen.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _clear(self) -> None:
        """Kill the family once only: later, its id might belong to someone else."""
        if not self._cleared and os.getpid() == self._parent:
            self._cleared = True
            _reaper.kill_family(self.pid)
            _watchdog.tell(f"-{self.pid}")


def start_python(
    target: Callable[..., object] | str,
    *args: Any,
    files: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
) -> tuple[Process, socket.socket]:
    """Run ``target(connection, *files, *args)`` in a new Python, which does not rerun ``__main__``.

    Args:
        target: An importable function, or its ``module:name``.
        *args: Small values that pickle.
        files: Descriptors to share with the child.
        environment: Variables to set where this process has not.

    Returns:
        The child, and a socket whose other end is the child's ``connection``. No other process can
        reach either.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        handles, options = _inheritance(theirs, files)
        variables = {**(environment or {}), **os.environ}
        command = [sys.executable, "-u", "-c", _BOOTSTRAP]
        process = Process(command, stdin=subprocess.PIPE, env=variables, **options)
    name = target if isinstance(target, str) else f"{target.__module__}:{target.__qualname__}"
    # If the child has died already, its socket will say so.
    pipe: Any = process._popen.stdin
    with suppress(BrokenPipeError), pipe:
        pipe.write(pickle.dumps(sys.path) + pickle.dumps((name, handles, args)))
    return process, ours


def shared_file(size: int) -> int:
    """Return the descriptor of ``size`` bytes of memory, for this process and children to map.

    It has no name, so nothing is left behind however they end. The caller closes it.
    """
    fd = nameless_file(in_memory=True)
    reserve(fd, 0, size)
    return fd


def _inheritance(end: socket.socket, files: Sequence[int]) -> tuple[list[int], dict[str, Any]]:
    if sys.platform == "win32":
        import msvcrt

        handles = [end.fileno(), *map(msvcrt.get_osfhandle, files)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return handles, {"startupinfo": startup}
    handles = [end.fileno(), *files]
    return handles, {"pass_fds": handles}


def _spawn(command: Sequence[str | os.PathLike[str]], **options: Any) -> subprocess.Popen[bytes]:
    if sys.platform == "win32":
        return subprocess.Popen(
            command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **options
        )
    return subprocess.Popen(command, start_new_session=True, **options)


class _Watchdog:
    """This process's end of its reaper, which is started with the first child."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reaper: subprocess.Popen[bytes] | None = None
        self._pipe: int | None = None

    def tell(self, line: str) -> None:
        with self._lock:
            if self._pipe is None:
                theirs, self._pipe = os.pipe()
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                command = [sys.executable, "-I", "-S", _reaper.__file__]
                self._reaper = _spawn(command, stdin=theirs, **quiet)
                os.close(theirs)
            with suppress(BrokenPipeError):
                os.write(self._pipe, f"{line}\n".encode())

    def forget(self) -> None:
        """In a forked child, whose copy of the pipe would hide the parent's death."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._lock, self._pipe = threading.Lock(), None


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.forget)
