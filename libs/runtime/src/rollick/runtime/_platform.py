"""Every call that only some systems have, each beside a path that works on all."""

import mmap
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Set this to take the portable paths on Linux too, as the tests do.
LINUX = sys.platform == "linux" and not os.environ.get("ROLLICK_PORTABLE")

READABLE, WRITABLE = 1, 4  # POLLIN and POLLOUT.

# Waking a process takes longer than a short call does, so it pays to keep looking for this long.
_SPIN_SECONDS = 150e-6


class _SelectPoller:
    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, fd: int, events: int) -> None:
        self._wanted[fd] = events

    def unregister(self, fd: int) -> None:
        del self._wanted[fd]

    def poll(self, milliseconds: float | None) -> Iterable[tuple[int, int]]:
        wanted = self._wanted.copy()
        writers = [fd for fd, events in wanted.items() if events & WRITABLE]
        seconds = None if milliseconds is None else milliseconds / 1000
        try:
            readable, writable, _ = select.select(wanted, writers, (), seconds)
        except OSError:  # Another thread has just closed one.
            return []
        return [*((fd, READABLE) for fd in readable), *((fd, WRITABLE) for fd in writable)]


def make_poller() -> _SelectPoller:
    """Return what waits on many sockets. ``selectors`` would add a sixth to a call's time."""
    return select.poll() if LINUX else _SelectPoller()  # type: ignore[return-value]


def poll(poller: _SelectPoller, timeout: float | None, *, spin: bool) -> Iterable[tuple[int, int]]:
    """Wait up to ``timeout`` seconds for events. With ``spin``, stay awake for a moment first."""
    if spin and LINUX and timeout != 0:
        give_up = time.perf_counter() + _SPIN_SECONDS
        while time.perf_counter() < give_up:
            if events := poller.poll(0):
                return events
            os.sched_yield()
    return poller.poll(None if timeout is None else timeout * 1000)


def count_cpus() -> int:
    """Return how many CPUs this process may use, heeding a container's quota."""
    if not LINUX:
        return os.cpu_count() or 1
    cpus = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, max(1, quota // period))
    return cpus


def memory_size() -> int:
    """Return the bytes of memory that this process may use, heeding a container's limit."""
    if not LINUX:
        import psutil

        return int(psutil.virtual_memory().total)
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    with suppress(OSError, ValueError):
        size = min(size, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return size


def visible_gpus() -> list[str]:
    """Return the names by which CUDA knows the GPUs that this process may use."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name not in ("", "-1")]
    import subprocess

    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout
    except OSError:
        return []
    return [str(index) for index in range((b"\n" + listing).count(b"\nGPU "))]


def nameless_file(*, in_memory: bool) -> int:
    """Open a file that is gone once no process holds it, however they end.

    A memory file does not count against /dev/shm, which Docker keeps to 64 MB.
    """
    if LINUX and in_memory:
        return os.memfd_create("rollick")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def reserve(fd: int, offset: int, size: int) -> None:
    """Back part of a file with real space, so that a full disk raises now, not SIGBUS later."""
    if LINUX:
        os.posix_fallocate(fd, offset, size)
        return
    os.lseek(fd, offset, os.SEEK_SET)
    zeros = memoryview(bytes(min(size, 1 << 20)))
    while size:
        size -= os.write(fd, zeros[:size])


def discard(fd: int, offset: int, size: int) -> None:
    """Give part of a file back to the system where it can. Elsewhere it waits to be reused."""
    if LINUX:
        with suppress(OSError, ValueError), mmap.mmap(fd, size, offset=offset) as part:
            part.madvise(mmap.MADV_REMOVE)


def interrupt_main_thread() -> None:
    """Run the SIGINT handler in the main thread: even out of a sleep, where signals exist."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
