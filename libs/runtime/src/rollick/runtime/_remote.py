"""The ``remote`` decorator, and remote functions."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar

from rollick.runtime import _backend
from rollick.runtime._backend import Definition, current
from rollick.runtime._options import Options, checked
from rollick.runtime._signatures import CallChecker, yields
from rollick.runtime.actor import ActorClass

_Method = TypeVar("_Method", bound=Callable[..., Any])


class RemoteFunction:
    """A function that runs in a worker process. :func:`remote` makes these.

    Args:
        function: The function.
        **options: Its default options.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.__name__: str = getattr(function, "__name__", type(function).__name__)
        self.__doc__ = function.__doc__
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError(f"{self.__name__} is async, which only an actor's method can be.")
        self._definition, self._yields = Definition(function), yields(function)
        self._checker = CallChecker(function, self.__name__)
        self._options = Options(
            "task", self.__name__, checked("task", options), yields=self._yields
        )

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start a task and return at once: a ref, a list of ``num_returns`` refs, or a generator.

        Raises:
            TypeError: If the arguments do not fit, or one cannot be pickled.
        """
        self._checker.check(args, kwargs)
        return (_backend.active or current()).submit(self._definition, args, kwargs, self._options)

    def options(self, **options: Any) -> Self:
        """Return the same function with some options changed."""
        changed, given = copy.copy(self), self._options.given | checked("task", options)
        changed._options = Options("task", self.__name__, given, yields=self._yields)
        return changed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: the function is called with :meth:`remote`."""
        raise TypeError(f"{self.__name__} is a remote function. Call {self.__name__}.remote(...).")


def remote(target: Any = None, /, **options: Any) -> Any:
    """Make a function run as tasks, or a class as actors. Use it bare or with options.

    Tasks take ``num_cpus`` (1), ``num_gpus``, ``resources``, ``num_returns``, ``max_retries`` (3),
    ``retry_exceptions``, ``max_calls`` and ``name``. Actors take ``num_cpus`` (0), ``num_gpus``,
    ``resources``, ``max_restarts``, ``max_task_retries``, ``max_concurrency``, ``name``,
    ``namespace``, ``get_if_exists`` and ``lifetime``. Each means what it does in Ray.

    Raises:
        ValueError: For any other option.
    """
    if target is None:
        return lambda target: remote(target, **options)
    if inspect.isclass(target):
        return ActorClass(target, **options)
    if not callable(target):
        raise TypeError(f"remote takes a function or a class, not {type(target).__name__}.")
    return RemoteFunction(target, **options)


def method(**options: Any) -> Callable[[_Method], _Method]:
    """Give an actor's method options of its own, such as ``num_returns``."""
    given = checked("method", options)

    def mark(function: _Method) -> _Method:
        function._remote_options = given  # type: ignore[attr-defined]
        return function

    return mark
