"""What the public functions need of a back end, and which one this process is using."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rollick.runtime._options import Options
from rollick.runtime._refs import Connection, Frozen, ObjectRef
from rollick.runtime._signatures import CallChecker

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]

# For each method of an actor: whether it is a generator, its options and its parameters.
Methods: TypeAlias = Mapping[str, tuple[bool, dict[str, Any], CallChecker]]


class Definition:
    """A function or class to run remotely, which a back end sends to its workers once."""

    def __init__(self, code: Callable[..., Any]) -> None:
        self.code = code
        self.exported: tuple[Backend | None, Any] = None, None

    def __getstate__(self) -> dict[str, Any]:
        return {"code": self.code, "exported": (None, None)}


class Backend(ABC):
    """Runs calls. Arguments have been checked, and an actor is whatever token it hands out."""

    @abstractmethod
    def submit(self, function: Definition, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Start a task, and return its ref, its list of refs or its generator."""

    @abstractmethod
    def create_actor(
        self, cls: Definition, args: Args, kwargs: Kwargs, options: Options, methods: Methods
    ) -> Any:
        """Start an actor."""

    @abstractmethod
    def call(self, actor: Any, method: str, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Call an actor's method, and return as :meth:`submit` does."""

    @abstractmethod
    def find_actor(self, name: str, namespace: str | None) -> tuple[Any, str, Methods]:
        """Return a named actor, its class's name and its methods."""

    @abstractmethod
    def kill(self, actor: Any, no_restart: bool) -> None:
        """End an actor's process."""

    @abstractmethod
    def exit_actor(self) -> None:
        """End the actor that calls this."""

    @abstractmethod
    def put(self, value: Any) -> ObjectRef[Any]:
        """Store a value."""

    @abstractmethod
    def get(self, refs: Sequence[Any], timeout: float | None) -> list[Any]:
        """Return the values of refs."""

    @abstractmethod
    def wait(
        self, refs: list[Any], count: int, timeout: float | None, fetch: bool
    ) -> tuple[list[Any], list[Any]]:
        """Split refs into at most ``count`` that are ready, and the rest."""

    @abstractmethod
    def cancel(self, ref: Any, force: bool, recursive: bool) -> None:
        """Cancel the task behind a ref."""

    @abstractmethod
    def free(self, refs: Sequence[Any]) -> None:
        """Drop values although refs to them exist."""

    @abstractmethod
    def resources(self, *, available: bool) -> dict[str, float]:
        """Return all resources, or those that are not in use."""

    @abstractmethod
    def gpu_ids(self) -> list[Any]:
        """Return the GPUs given to the calling task or actor."""

    @abstractmethod
    def memory_summary(self) -> str:
        """Describe the objects that exist."""

    @abstractmethod
    def make_pipe(self) -> tuple[Any, Any]:
        """Return a token for each end of a new pipe."""

    @abstractmethod
    def open_pipe(self, token: Any, on_arrival: Callable[[], object]) -> Connection:
        """Bind an end to this process."""

    @abstractmethod
    def wait_for_pipes(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait until an arrival makes a condition hold."""

    @abstractmethod
    def freeze(self, value: Any) -> Frozen:
        """Return a snapshot of a value."""

    @abstractmethod
    def shutdown(self) -> None:
        """End everything that this back end started, and cease to be the active one."""


active: Backend | None = None
switching = threading.RLock()


def find() -> Backend | None:
    """Return this process's back end, if it has one. A Ray worker has one from the start."""
    global active
    if active is None and "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from rollick.runtime._ray import RayBackend

        active = RayBackend(connected_here=False)
    return active


def current() -> Backend:
    """Return this process's back end, starting a local one if need be."""
    global active
    with switching:
        if (backend := find()) is None:
            from rollick.runtime._local.driver import start

            backend = active = start()
        return backend


def _disown() -> None:
    """In a forked child, which must neither use its parent's runtime nor keep it alive."""
    global active, switching
    if node := getattr(active, "node", None):
        node.loop.abandon("This process was forked from the one that the runtime belongs to.")
        active, switching = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
