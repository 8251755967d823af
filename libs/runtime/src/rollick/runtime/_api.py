"""The module-level functions, which check their arguments and pass them to the back end."""

import atexit
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

from rollick.runtime import _backend
from rollick.runtime._backend import current
from rollick.runtime._options import checked
from rollick.runtime._refs import ObjectRef, ObjectRefGenerator
from rollick.runtime.actor import ActorHandle

_T = TypeVar("_T")


def init(
    address: str | None = None,
    *,
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    object_store_memory: int | None = None,
    namespace: str | None = None,
    ignore_reinit_error: bool = False,
) -> None:
    """Start the runtime. The first call that needs one does this by itself, with the defaults.

    Args:
        address: A Ray cluster's address, or ``auto``, which needs the ``ray`` extra. By default,
            or with ``local``, calls run on this machine without Ray.
        num_cpus: How many CPUs to share out. By default, those that this process may use.
        num_gpus: How many GPUs to share out. By default, those that are visible.
        resources: Amounts of any other resources, by name.
        object_store_memory: Bytes of shared memory, beyond which objects go to disk. By default,
            30% of the machine's memory.
        namespace: The namespace of actors' names.
        ignore_reinit_error: Whether to do nothing, instead of raising, if it is running already.
    """
    sizes = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources}
    checked("task", sizes)
    if object_store_memory is not None and object_store_memory < 1:
        raise ValueError(f"object_store_memory is {object_store_memory}, but should be positive.")
    with _backend.switching:
        if is_initialized():
            if ignore_reinit_error:
                return
            raise RuntimeError("The runtime is running already. Call shutdown() first.")
        if address in (None, "local"):
            from rollick.runtime._local.driver import start

            _backend.active = start(num_cpus, num_gpus, resources, object_store_memory, namespace)
        elif any(size is not None for size in (*sizes.values(), object_store_memory)):
            raise ValueError("A cluster has its own resources: give none together with an address.")
        else:
            from rollick.runtime._ray import connect

            _backend.active = connect(str(address), namespace)


def is_initialized() -> bool:
    """Tell whether the runtime is running."""
    return _backend.find() is not None


@atexit.register
def shutdown() -> None:
    """Stop every task and actor, and drop every object. Arrays already read stay valid."""
    with _backend.switching:
        if _backend.active is not None:
            _backend.active.shutdown()


def put(value: _T) -> ObjectRef[_T]:
    """Store a copy of a value, for many tasks to read.

    Raises:
        rollick.runtime.exceptions.OutOfDiskError: If it fits neither in memory nor on disk.
    """
    if isinstance(value, ObjectRef):
        raise TypeError("put takes a value, not a ref. To store a ref, put it in a list.")
    return (_backend.active or current()).put(value)


@overload
def get(refs: ObjectRef[_T], /, *, timeout: float | None = None) -> _T: ...
@overload
def get(refs: Sequence[ObjectRef[_T]], /, *, timeout: float | None = None) -> list[_T]: ...
def get(refs: Any, /, *, timeout: float | None = None) -> Any:
    """Wait for a ref or a list of refs, and return the values. Arrays in them are read-only.

    Raises:
        rollick.runtime.exceptions.GetTimeoutError: After ``timeout`` seconds.
        rollick.runtime.exceptions.RayError: Whatever a task or object failed with.
    """
    if timeout is not None:
        _check_timeout(timeout)
    backend = _backend.active or current()
    if isinstance(refs, ObjectRef):
        return backend.get((refs,), timeout)[0]
    if not isinstance(refs, list):
        raise ValueError(f"get takes a ref or a list of refs, not {type(refs).__name__}.")
    return backend.get(_all_refs("get", refs), timeout)


def wait(
    refs: list[ObjectRef[_T]],
    /,
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[ObjectRef[_T]], list[ObjectRef[_T]]]:
    """Wait until some refs are ready, and return those and the rest, each in the order given.

    Args:
        refs: Distinct refs.
        num_returns: How many to wait for. No more are returned as ready.
        timeout: Seconds after which to return with fewer.
        fetch_local: On a cluster, whether a value must have reached this node to be ready.
    """
    if not isinstance(refs, list):
        raise TypeError(f"wait takes a list of refs, not {type(refs).__name__}.")
    if timeout is not None:
        _check_timeout(timeout)
    if not refs:
        return [], []
    if not 1 <= num_returns <= len(refs):
        raise ValueError(f"num_returns is {num_returns}, but should be from 1 to {len(refs)}.")
    return current().wait(_all_refs("wait", refs), num_returns, timeout, fetch_local)


def cancel(
    ref: ObjectRef[Any] | ObjectRefGenerator, /, *, force: bool = False, recursive: bool = True
) -> None:
    """Cancel a task, which is then never retried. A finished one is left as it is.

    A queued task or call never runs. A running task gets a ``KeyboardInterrupt``, and a running
    async method is cancelled. Other running methods go on.

    Args:
        ref: What the call returned.
        force: Whether to kill a running task's process instead.
        recursive: Whether to cancel the tasks that it started too.
    """
    target = ref.completed() if isinstance(ref, ObjectRefGenerator) else ref
    current().cancel(_all_refs("cancel", [target])[0], force, recursive)


def kill(actor: ActorHandle, /, *, no_restart: bool = True) -> None:
    """End an actor at once. With ``no_restart=False`` it restarts, if it has restarts left."""
    if not isinstance(actor, ActorHandle):
        raise ValueError(f"kill takes an actor, not {type(actor).__name__}. Tasks are cancelled.")
    current().kill(actor._actor, no_restart)


def get_actor(name: str, namespace: str | None = None) -> ActorHandle:
    """Return a handle to a named actor. It does not keep the actor alive.

    Raises:
        ValueError: If there is none.
    """
    return ActorHandle(*current().find_actor(name, namespace))


def free(refs: ObjectRef[Any] | list[ObjectRef[Any]], /) -> None:
    """Drop values now, although refs to them remain. Arrays already read stay valid."""
    current().free(_all_refs("free", refs if isinstance(refs, list) else [refs]))


def cluster_resources() -> dict[str, float]:
    """Return the amount of each resource, ``CPU`` and ``GPU`` among them."""
    return current().resources(available=False)


def available_resources() -> dict[str, float]:
    """Return how much of each resource is not in use. Those that are used up are left out."""
    return current().resources(available=True)


def get_gpu_ids() -> list[Any]:
    """Return the GPUs that were given to the calling task or actor."""
    return current().gpu_ids()


def memory_summary() -> str:
    """Return a table of the objects that exist: their size, their owner and who holds them."""
    return current().memory_summary()


def _all_refs(function: str, refs: list[Any]) -> list[Any]:
    for kind in set(map(type, refs)):
        if not issubclass(kind, ObjectRef):
            raise TypeError(f"{function} takes refs, but was given a {kind.__name__}.")
    return refs


def _check_timeout(timeout: float) -> None:
    if not timeout >= 0:
        raise ValueError(f"timeout is {timeout}, but should not be negative.")
