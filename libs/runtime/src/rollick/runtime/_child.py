"""The child's side of :func:`rollick.runtime.process.start_python`."""

import importlib
import os
import pickle
import socket
import sys


def main() -> None:
    """Take over the inherited socket and files, and call the target."""
    name, (handle, *files), args = pickle.load(sys.stdin.buffer)
    if sys.platform == "win32":
        import msvcrt

        files = [msvcrt.open_osfhandle(one, 0) for one in files]
    connection = socket.socket(fileno=handle)
    # Whoever else held the socket would hide this process's death from its parent.
    connection.set_inheritable(False)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=connection.close)
    for fd in files:
        os.set_inheritable(fd, False)
    module, _, function = name.partition(":")
    getattr(importlib.import_module(module), function)(connection, *files, *args)
