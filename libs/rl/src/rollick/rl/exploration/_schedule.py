"""Values that change over the course of a run."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_serializer, model_validator

from rollick.rl._settings import Integer, Real, Settings


class Schedule(Settings):
    """A value that moves from ``start`` to ``end`` over a run's total steps.

    Wherever a config takes a schedule, a plain number is a constant one.

    Example:
        >>> Schedule(start=1.0, end=0.0).value(0.25)
        0.75
        >>> Schedule(start=1.0, via=[(0.5, 0.2)], end=0.2).value(0.75)
        0.2
    """

    start: Real = Field(ge=0, description="The value at the first step.")
    end: Real | None = Field(
        default=None, ge=0, description="The value at the last. By default, `start`."
    )
    via: tuple[tuple[Real, Real], ...] = Field(
        default=(), description="Points on the way, each a fraction of the run and a value."
    )
    curve: Literal["linear", "exponential"] = Field(
        default="linear", description="How the value moves between points."
    )
    over: Integer | None = Field(
        default=None, gt=0, description="The steps that it spans, if not the run's total."
    )

    def value(self, progress: float, steps: int = 0) -> float:
        """Return the value after ``steps`` steps, which are a fraction ``progress`` of the run."""
        if self.end is None and not self.via:
            return self.start
        progress = progress if self.over is None else steps / self.over
        fractions, values = self._points()
        if self.curve == "exponential":
            return float(np.exp(np.interp(progress, fractions, np.log(values))))
        return float(np.interp(progress, fractions, values))

    def _points(self) -> tuple[list[float], list[float]]:
        points = [(0.0, self.start), *self.via, (1.0, self.start if self.end is None else self.end)]
        return [fraction for fraction, _ in points], [value for _, value in points]

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Schedule) else {"start": given}

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        fractions, values = self._points()
        if any(a >= b for a, b in pairwise(fractions)):
            raise ValueError("the fractions in `via` should rise, strictly between 0 and 1")
        if min(values) < 0 or (self.curve == "exponential" and min(values) == 0):
            raise ValueError("no value should be negative, nor zero on an exponential curve")
        return self

    @model_serializer(mode="wrap")
    def _to_number(self, serialize: Callable[[Self], Any]) -> Any:
        return self.start if self.end is None and not self.via else serialize(self)
