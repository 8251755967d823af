"""Wrong arguments, caught at the call instead of in a worker."""

import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from rollick.runtime._refs import ObjectRef


class CallChecker:
    """Checks calls against a function's parameters, remembering the shapes that passed."""

    def __init__(
        self, function: Callable[..., Any], label: str, *, skip_self: bool = False
    ) -> None:
        self._label, self._passed = label, set[Any]()
        try:
            parameters = [*inspect.signature(function).parameters.values()]
        except ValueError:  # Some built-in functions state none.
            parameters = [*inspect.signature(lambda *args, **kwargs: None).parameters.values()]
        if skip_self and parameters and parameters[0].kind is not parameters[0].VAR_POSITIONAL:
            del parameters[0]
        # Defaults and annotations are dropped, as they might not survive pickling.
        self._signature = inspect.Signature(
            [
                one.replace(
                    annotation=one.empty, default=one.empty if one.default is one.empty else 0
                )
                for one in parameters
            ]
        )

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raise ``TypeError`` if the function cannot take these arguments."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape not in self._passed:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._label}: {error}") from None
            self._passed.add(shape)


def is_async(cls: type) -> bool:
    """Tell whether a class has any async method."""
    members = [member for _, member in inspect.getmembers_static(cls)]
    return any(map(inspect.iscoroutinefunction, members)) or any(
        map(inspect.isasyncgenfunction, members)
    )


def yields(function: Any) -> bool:
    """Tell whether calling ``function`` gives a generator."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


class _TrialPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        return "ref" if isinstance(value, ObjectRef) else None  # Pickling one would pin it.


def pickled_size(value: Any) -> int:
    """Return the bytes that a value takes when pickled, without copying its arrays."""
    file, buffers = io.BytesIO(), list[Any]()
    _TrialPickler(file, 5, buffer_callback=buffers.append).dump(value)
    return file.tell() + sum(len(buffer.raw()) for buffer in buffers)


def unpicklable(label: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TypeError | None:
    """Return the error that names the first argument that cannot be pickled, if there is one."""
    for key, value in (*enumerate(args, 1), *kwargs.items()):
        try:
            pickled_size(value)
        except Exception as error:
            kind = type(value).__name__
            return TypeError(f"{label}: argument {key!r} ({kind}) cannot be pickled: {error}")
    return None
