"""Actors: objects that live in a process of their own."""

import copy
import inspect
from typing import Any, Self

from rollick.runtime import _backend
from rollick.runtime._backend import Definition, Methods, current
from rollick.runtime._options import Options, checked
from rollick.runtime._signatures import CallChecker, is_async, yields

__all__ = ["ActorClass", "ActorHandle", "ActorMethod", "exit_actor"]

_ASYNC_CONCURRENCY = 1000


class ActorClass:
    """A class whose instances are actors. :func:`~rollick.runtime.remote` makes these.

    Args:
        cls: The class.
        **options: Its default options.
    """

    def __init__(self, cls: type, **options: Any) -> None:
        self.__name__, self.__doc__ = cls.__name__, cls.__doc__
        self._definition, self._given = Definition(cls), checked("actor", options)
        self._checker = CallChecker(cls, cls.__name__)
        self._is_async = is_async(cls)
        self._methods = {}
        for name, function in inspect.getmembers_static(cls):
            is_plain = inspect.isfunction(function)
            if name != "__init__" and (
                is_plain or isinstance(function, staticmethod | classmethod)
            ):
                bound = getattr(cls, name)
                checker = CallChecker(bound, f"{cls.__name__}.{name}", skip_self=is_plain)
                self._methods[name] = yields(bound), getattr(bound, "_remote_options", {}), checker

    def remote(self, /, *args: Any, **kwargs: Any) -> "ActorHandle":
        """Start an actor and return at once. It lives while a handle to it, and its creator, do.

        Raises:
            TypeError: If the arguments do not fit, or one cannot be pickled.
            ValueError: If its name is taken.
        """
        self._checker.check(args, kwargs)
        given = {"max_concurrency": _ASYNC_CONCURRENCY if self._is_async else 1} | self._given
        shared = {"max_task_retries": given.get("max_task_retries", 0)}
        methods = {
            name: (is_generator, shared | own, checker)
            for name, (is_generator, own, checker) in self._methods.items()
        }
        if given.get("get_if_exists") and "name" not in given:
            raise ValueError("get_if_exists needs a name.")
        options = Options("actor", self.__name__, given)
        actor = current().create_actor(self._definition, args, kwargs, options, methods)
        return ActorHandle(actor, self.__name__, methods)

    def options(self, **options: Any) -> Self:
        """Return the same class with some options changed."""
        changed = copy.copy(self)
        changed._given = self._given | checked("actor", options)
        return changed

    def __getattr__(self, name: str) -> Any:
        # The class's own methods know it by this object's name, as in `Counter.LIMIT`.
        if name.startswith("__") or "_definition" not in vars(self):
            raise AttributeError(name)
        return getattr(self._definition.code, name)

    def __mro_entries__(self, _: object) -> tuple[type, ...]:
        raise TypeError(f"{self.__name__} is an actor class. Subclass the plain class instead.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: an actor is made with :meth:`remote`."""
        raise TypeError(f"{self.__name__} is an actor class. Call {self.__name__}.remote(...).")


class ActorMethod:
    """One of an actor's methods, as ``handle.name`` gives it."""

    def __init__(self, actor: Any, name: str, options: Options, checker: CallChecker) -> None:
        self._actor, self._name, self._options, self._checker = actor, name, options, checker

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queue a call and return at once, as a task does.

        A plain actor runs each caller's calls in the order they were made.
        """
        self._checker.check(args, kwargs)
        backend = _backend.active or current()
        return backend.call(self._actor, self._name, args, kwargs, self._options)

    def options(self, **options: Any) -> "ActorMethod":
        """Return the same method with some options changed."""
        old = self._options
        new = Options(
            "method", old.label, old.given | checked("method", options), yields=old.yields
        )
        return ActorMethod(self._actor, self._name, new, self._checker)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: the method is called with :meth:`remote`."""
        raise TypeError(f"{self._name} is an actor's method. Call {self._name}.remote(...).")


class ActorHandle:
    """An actor, with an :class:`ActorMethod` for each method. It can be passed to any task."""

    def __init__(self, actor: Any, class_name: str, methods: Methods) -> None:
        self._actor, self._class_name, self._methods = actor, class_name, methods

    def __getattr__(self, name: str) -> ActorMethod:
        if name not in self._methods:
            raise AttributeError(f"The actor {self._class_name} has no method '{name}'.")
        is_generator, given, checker = self._methods[name]
        options = Options("method", f"{self._class_name}.{name}", given, yields=is_generator)
        found = vars(self)[name] = ActorMethod(self._actor, name, options, checker)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, (self._actor, self._class_name, self._methods)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and bool(self._actor == other._actor)

    def __hash__(self) -> int:
        return hash(self._actor)

    def __repr__(self) -> str:
        return f"ActorHandle({self._class_name})"


def exit_actor() -> None:
    """End the actor that calls this, for good. The current call fails with its death."""
    current().exit_actor()
