"""Where to listen."""

import errno
import socket
from contextlib import ExitStack

from rollick.envs.unity._errors import UnityLaunchException, UnityWorkerInUseException

EDITOR_PORT, BASE_PORT = 5004, 5005


def find_addresses(host: str | None, port: int) -> tuple[list[str], int]:
    """Try a port, since gRPC would not say why it cannot listen. Return its addresses, and it.

    Args:
        host: ``None`` is loopback, under IPv4 and IPv6: Unity's ``localhost`` may mean either.
        port: 0 takes any that is free.
    """
    if not 0 <= port <= 65535:
        raise UnityLaunchException(f"There is no port {port}. Choose another base_port.")
    addresses: list[str] = []
    chosen = port
    with ExitStack() as held:
        for one in [host] if host else ["127.0.0.1", "::1"]:
            family = socket.AF_INET6 if ":" in one else socket.AF_INET
            try:
                trial = held.enter_context(socket.create_server((one, chosen), family=family))
            except OSError as error:
                if error.errno == errno.EADDRINUSE and chosen:
                    if port:
                        raise in_use(port) from None
                    return find_addresses(host, port)
                if addresses:
                    break  # This machine has no IPv6.
                raise UnityLaunchException(
                    f"Cannot listen on {one}: {error}. Choose another host or base_port."
                ) from None
            chosen = trial.getsockname()[1]
            addresses.append(f"[{one}]:{chosen}" if ":" in one else f"{one}:{chosen}")
    return addresses, chosen


def in_use(port: int) -> UnityWorkerInUseException:
    """Return the error for a busy port."""
    return UnityWorkerInUseException(
        f"Port {port} is in use. Close the environment or trainer that holds it, or choose "
        "another base_port or worker_id."
    )
