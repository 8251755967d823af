"""The options of tasks, actors and method calls. One that we lack is refused, never ignored."""

from collections.abc import Callable, Mapping
from typing import Any

MAX_RETURNS = 65_535
STREAMING = -1

# Resources are counted in whole units of this size, so that fractions add up exactly.
UNITS = 10_000


def _amount(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and (value <= 1 or value == int(value))


def _count_from(least: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and value >= least


def _resources(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(name, str) and name not in ("CPU", "GPU") and _amount(amount)
        for name, amount in value.items()
    )


def _exception_classes(value: Any) -> bool:
    return isinstance(value, bool) or (
        isinstance(value, list | tuple)
        and all(isinstance(one, type) and issubclass(one, Exception) for one in value)
    )


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "get_if_exists": (lambda value: isinstance(value, bool), "True or False"),
    "lifetime": (lambda value: value in ("detached", "non_detached"), "detached or non_detached"),
    "max_calls": (_count_from(0), "a count, or 0 for no limit"),
    "max_concurrency": (_count_from(1), "at least 1"),
    "max_restarts": (_count_from(-1), "a count, or -1 for no limit"),
    "max_retries": (_count_from(-1), "a count, or -1 for no limit"),
    "max_task_retries": (_count_from(-1), "a count, or -1 for no limit"),
    "name": (lambda value: isinstance(value, str) and value != "", "a name"),
    "namespace": (lambda value: isinstance(value, str) and value != "", "a name"),
    "num_cpus": (_amount, "a whole number or a fraction of 1"),
    "num_gpus": (_amount, "a whole number or a fraction of 1"),
    "num_returns": (
        lambda value: value == "streaming" or (_count_from(0)(value) and value <= MAX_RETURNS),
        f"from 0 to {MAX_RETURNS}, or 'streaming'",
    ),
    "resources": (_resources, "a dict of amounts, with CPUs and GPUs in their own options"),
    "retry_exceptions": (_exception_classes, "True, False or a list of exception classes"),
}

_PLACEMENT = {"name", "num_cpus", "num_gpus", "resources"}
_ALLOWED = {
    "task": _PLACEMENT | {"max_calls", "max_retries", "num_returns", "retry_exceptions"},
    "actor": _PLACEMENT
    | {"get_if_exists", "lifetime", "max_concurrency", "max_restarts", "max_task_retries"}
    | {"namespace"},
    "method": {"max_task_retries", "name", "num_returns", "retry_exceptions"},
}


def checked(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set, for a ``task``, an ``actor`` or a ``method``.

    Raises:
        ValueError: If one is unknown or out of range.
    """
    for name, value in given.items():
        if name not in _ALLOWED[kind]:
            raise ValueError(
                f"'{name}' is not supported as a {kind} option. "
                f"These are: {', '.join(sorted(_ALLOWED[kind]))}."
            )
        is_valid, wanted = _RULES[name]
        if value is not None and not is_valid(value):
            raise ValueError(f"{name} is {value!r}, but should be {wanted}.")
    return {name: value for name, value in given.items() if value is not None}


class Options:
    """How to run a call, with defaults filled in.

    Attributes:
        given: The options as the user wrote them.
        label: What errors call it.
        demand: The resources that it holds, as sorted pairs of a name and a count of units.
        returns: How many refs it gives, or ``STREAMING``.
        retries: How often it may be run again, or -1 for no limit.
        prepared: Whatever the local back end has worked out from the above, for the next call.
    """

    __slots__ = (
        "demand",
        "given",
        "label",
        "prepared",
        "retries",
        "retry_exceptions",
        "returns",
        "yields",
    )

    def __init__(
        self, kind: str, label: str, given: dict[str, Any], *, yields: bool = False
    ) -> None:
        self.given, self.yields = given, yields
        self.label = label if kind == "actor" else given.get("name", label)
        amounts = {"CPU": given.get("num_cpus", kind == "task"), "GPU": given.get("num_gpus", 0)}
        amounts |= given.get("resources", {})
        self.demand = tuple(sorted((k, round(n * UNITS)) for k, n in amounts.items() if n))
        returns = given.get("num_returns", "streaming" if yields else 1)
        if returns == "streaming" and not yields:
            raise ValueError(f"num_returns is 'streaming', but {label} is not a generator.")
        self.returns: int = STREAMING if returns == "streaming" else returns
        retries = (
            given.get("max_retries", 3) if kind == "task" else given.get("max_task_retries", 0)
        )
        self.retries: int = retries
        self.prepared: Any = None
        self.retry_exceptions = given.get("retry_exceptions", False)
