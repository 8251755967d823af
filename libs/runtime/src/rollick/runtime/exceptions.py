"""What the runtime raises, under Ray's names, on either back end."""

import functools
import pickle
import traceback
from typing import Any

import cloudpickle

__all__ = [
    "ActorDiedError",
    "ActorUnavailableError",
    "GetTimeoutError",
    "ObjectFreedError",
    "ObjectLostError",
    "OutOfDiskError",
    "OwnerDiedError",
    "RayActorError",
    "RayError",
    "RayTaskError",
    "TaskCancelledError",
    "TaskUnschedulableError",
    "WorkerCrashedError",
]


class RayError(Exception):
    """The base of the runtime's errors."""


class RayTaskError(RayError):
    """A task raised. This is also an instance of the original class, if that can be subclassed.

    Args:
        function_name: What was running.
        traceback_str: The remote traceback.
        cause: The original exception, or a stand-in if it could not be pickled.
    """

    def __init__(self, function_name: str, traceback_str: str, cause: BaseException) -> None:
        self.function_name, self.traceback_str, self.cause = function_name, traceback_str, cause

    @staticmethod
    def from_exception(function_name: str, error: BaseException) -> "RayTaskError":
        """Wrap what a task has just raised."""
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("_IS_RUNTIME_FRAME"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        cause = error.cause if isinstance(error, RayTaskError) else error
        return RayTaskError(function_name, text, cause)

    def as_instanceof_cause(self) -> "RayTaskError":
        """Return the same error as an instance of its cause's class too, where that can be."""
        # An `except Exception` that catches a remote SystemExit must not be bypassed by it.
        if not isinstance(self.cause, Exception) or isinstance(self, type(self.cause)):
            return self
        try:
            original: type = type(self.cause)
            kind = _also(original)
            both: RayTaskError = kind.__new__(kind, *self.cause.args)
            both.args = self.cause.args
        except (TypeError, AttributeError):
            return self
        for name in ("errno", "strerror", "filename", "name", "value"):  # Kept outside __dict__.
            if getattr(self.cause, name, None) is not None and hasattr(type(self.cause), name):
                _set_if_possible(both, name, getattr(self.cause, name))
        vars(both).update(vars(self.cause) | vars(self))
        return both

    def __str__(self) -> str:
        return f"{self.function_name} raised:\n{self.traceback_str.rstrip()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_task_error, (self.function_name, self.traceback_str, *_dump(self.cause))


class WorkerCrashedError(RayError):
    """The process that ran a task died, and the task has no retries left."""


class TaskCancelledError(RayError):
    """The task was cancelled."""


class TaskUnschedulableError(RayError):
    """A task or actor asks for more resources than the machine has."""


class GetTimeoutError(RayError, TimeoutError):
    """``get`` ran out of time."""


class RayActorError(RayError):
    """An actor could not answer a call, which may or may not have run."""


class ActorDiedError(RayActorError):
    """The actor is gone for good."""


class ActorUnavailableError(RayActorError):
    """The actor died during the call and is restarting."""


class ObjectLostError(RayError):
    """An object's value no longer exists."""


class OwnerDiedError(ObjectLostError):
    """The process that created the object's ref has died."""


class ObjectFreedError(ObjectLostError):
    """The object was passed to ``free``."""


class OutOfDiskError(RayError):
    """An object fits neither in shared memory nor on the disk."""


@functools.cache
def _also(original: type) -> type[RayTaskError]:
    return type(f"RayTaskError({original.__name__})", (RayTaskError, original), {})


def _set_if_possible(error: BaseException, name: str, value: Any) -> None:
    try:
        setattr(error, name, value)
    except AttributeError:
        return


def _dump(cause: BaseException) -> tuple[str, list[bytes]]:
    """Return a description of an exception, and the ways of pickling it that worked."""
    ways, description = [], traceback.format_exception_only(cause)[0].strip()
    # The second way serves the common class whose constructor does not take its own `args`.
    for form in (cause, (type(cause), cause.args, vars(cause)), (type(cause), (description,), {})):
        try:
            ways.append(cloudpickle.dumps(form))
        except Exception:
            continue
    return description, ways[:2]


def _load_task_error(name: str, text: str, description: str, ways: list[bytes]) -> RayTaskError:
    for way in ways:
        try:
            cause = pickle.loads(way)
            if isinstance(cause, tuple):
                kind, args, attributes = cause
                cause = kind.__new__(kind, *args)
                cause.args = args
                vars(cause).update(attributes)
        except Exception:
            continue
        return RayTaskError(name, text, cause).as_instanceof_cause()
    return RayTaskError(name, text, RayError(description))
