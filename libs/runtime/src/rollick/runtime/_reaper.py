"""Kills a process's children when it dies, however it dies. This file runs as a bare script.

Its input is a line ``+PID`` for each child that starts and ``-PID`` for each that has ended. The
input ends when the parent does, even by SIGKILL.
"""

import os
import signal
import sys


def kill_family(pid: int) -> None:
    """Kill a child that leads a process group, with all that it started."""
    if sys.platform == "win32":
        os.system(f"taskkill /f /t /pid {pid} >nul 2>&1")
        return
    try:
        os.killpg(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a dead group.
        return


if __name__ == "__main__":
    children: set[int] = set()
    for line in sys.stdin:
        (children.add if line.startswith("+") else children.discard)(int(line[1:]))
    for child in children:
        kill_family(child)
