"""A real Ray cluster on loopback, for tests and benchmarks. It needs the ``ray`` extra."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

__all__ = ["private_ray", "ray_cluster"]


@contextmanager
def private_ray() -> Iterator[None]:
    """Give Ray, which must not be imported before this, a home and settings that keep it local.

    Raises:
        RuntimeError: If there is any network interface besides loopback. Settings alone are not
            trusted: run under ``scripts/loopback-only.sh``.
    """
    if others := [name for _, name in socket.if_nameindex() if _is_up(name) and name != "lo"]:
        raise RuntimeError(f"Ray is started only where loopback is alone, not beside {others}.")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Only where this file is missing does Ray ask which cloud it is in.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(16).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        with mock.patch.dict(os.environ, settings):
            yield


@contextmanager
def ray_cluster(*nodes: dict[str, Any]) -> Iterator[Any]:
    """Start a cluster inside :func:`private_ray`, and give its ``ray.cluster_utils.Cluster``.

    Args:
        *nodes: The arguments of each node, such as ``num_cpus``. The first is the head.
    """
    from ray.cluster_utils import Cluster

    # Notice a dead node in seconds, not in a minute.
    impatient = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster = Cluster()
    try:
        for index, node in enumerate(nodes):
            head = {} if index else {"include_dashboard": False, "_system_config": impatient}
            cluster.add_node(**head, **{"object_store_memory": 200 << 20} | node)
        yield cluster
    finally:
        cluster.shutdown()


def _is_up(interface: str) -> bool:
    """A new network namespace may hold idle tunnel devices, which carry nothing."""
    import psutil

    return interface in psutil.net_if_addrs() and psutil.net_if_stats()[interface].isup
