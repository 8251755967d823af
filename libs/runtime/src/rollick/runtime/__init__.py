"""Tasks, actors and shared objects under Ray's names, on this machine or on a Ray cluster."""

from rollick.runtime import actor, exceptions
from rollick.runtime._api import (
    available_resources,
    cancel,
    cluster_resources,
    free,
    get,
    get_actor,
    get_gpu_ids,
    init,
    is_initialized,
    kill,
    memory_summary,
    put,
    shutdown,
    wait,
)
from rollick.runtime._refs import ObjectRef, ObjectRefGenerator
from rollick.runtime._remote import RemoteFunction, method, remote

__all__ = [
    "ObjectRef",
    "ObjectRefGenerator",
    "RemoteFunction",
    "actor",
    "available_resources",
    "cancel",
    "cluster_resources",
    "exceptions",
    "free",
    "get",
    "get_actor",
    "get_gpu_ids",
    "init",
    "is_initialized",
    "kill",
    "memory_summary",
    "method",
    "put",
    "remote",
    "shutdown",
    "wait",
]
