"""Starting and stopping the local runtime, in the user's own process."""

import os
from collections.abc import Mapping
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import partial

from rollick.runtime import _backend
from rollick.runtime._local.backend import LocalBackend
from rollick.runtime._local.hub import Hub
from rollick.runtime._local.ids import HUB
from rollick.runtime._local.node import Node
from rollick.runtime._local.resources import Resources
from rollick.runtime._local.store import Store
from rollick.runtime._platform import count_cpus, memory_size, visible_gpus
from rollick.runtime.exceptions import RayError


class DriverBackend(LocalBackend):
    """The back end of the process that holds the hub."""

    def __init__(self, node: Node, hub: Hub) -> None:
        super().__init__(node)
        self._hub = hub

    def shutdown(self) -> None:
        """Kill the workers and close the store."""
        node, reason = self.node, "The runtime has been shut down."
        try:
            with suppress(RayError):
                self._hub.retire_actors()
        finally:
            _backend.active = None
            node.loop.close(reason)
            self._hub.stop_workers()
            for future in list(node.futures):
                with suppress(InvalidStateError):
                    future.set_exception(RayError(reason))
            node.values.clear()
            node.store.close()


def start(
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    store_size: int | None = None,
    namespace: str | None = None,
) -> DriverBackend:
    """Start a runtime, and its first worker."""
    cpus = count_cpus() if num_cpus is None else num_cpus
    gpus = visible_gpus() if num_gpus != 0 else []
    if num_gpus is not None:
        gpus = gpus[:num_gpus] if num_gpus <= len(gpus) else [str(n) for n in range(num_gpus)]
    store = Store.create(int(store_size or memory_size() * 0.3))
    node = Node(HUB, int.from_bytes(os.urandom(8)), store)
    hub = Hub(node, Resources({"CPU": cpus, **(resources or {})}, gpus), max(cpus, 2), namespace)
    node.to_hub = partial(hub.handle, None)
    backend = DriverBackend(node, hub)
    node.loop.start()
    return backend
