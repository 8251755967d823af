"""The keys under ``env_parameters``."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, PlainValidator, model_serializer, model_validator

from rollick.envs import Sampler
from rollick.rl._settings import Integer, Real, Settings


def _checked(given: Any) -> Any:
    given = _with_numbers(given)
    Sampler.of("value", given)
    return given


def _with_numbers(given: Any) -> Any:
    """Read numbers that are in quotes, as every other key does."""
    if isinstance(given, Mapping):
        return {key: _with_numbers(one) for key, one in given.items()}
    if isinstance(given, list | tuple):
        return [_with_numbers(one) for one in given]
    for kind in (int, float) if isinstance(given, str) else ():
        with suppress(ValueError):
            return kind(given)
    return given


_Value: TypeAlias = Annotated[int | float | dict[str, Any], PlainValidator(_checked)]


class Criteria(Settings):
    """When a lesson is over."""

    behavior: str | None = Field(
        default=None, description="The behaviour or policy to judge. By default, all that learn."
    )
    measure: Literal["reward", "progress"] = Field(
        default="reward",
        description="The mean return of its latest episodes, or the share of its steps done.",
    )
    threshold: Real = Field(default=0, description="What the measure must exceed.")
    min_lesson_length: Integer = Field(
        default=0,
        ge=0,
        le=1_000_000,
        description="Episodes to finish first. The largest for a behaviour is how many the mean "
        "return is of.",
    )
    signal_smoothing: bool = Field(
        default=True, description="Whether each episode moves the measure only 3/4 of the way."
    )
    require_reset: bool = Field(
        default=False, description="Whether running episodes are dropped when the lesson ends."
    )

    @model_validator(mode="after")
    def _check_share(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError("a threshold of progress should lie between 0 and 1")
        return self


class Lesson(Settings):
    """One stage of a curriculum."""

    name: str = Field(default="", coerce_numbers_to_str=True, description="What the log calls it.")
    value: _Value = Field(description="A number, or a `sampler_type` and `sampler_parameters`.")
    completion_criteria: Criteria | None = Field(
        default=None, description="When to go on to the next. The last lesson needs none."
    )


class ParameterConfig(Settings):
    """One parameter of the env. A number or a sampler stands for a single lesson."""

    curriculum: tuple[Lesson, ...] = Field(min_length=1, description="Its lessons, in order.")

    def value_in(self, lesson: int) -> Any:
        """Return its number or sampler in a lesson, or in the last if there are not so many."""
        return self.curriculum[min(lesson, len(self.curriculum) - 1)].value

    @model_validator(mode="before")
    @classmethod
    def _from_value(cls, given: Any) -> Any:
        is_sampler = isinstance(given, Mapping) and any("sampl" in str(key) for key in given)
        if is_sampler or not isinstance(given, Mapping | ParameterConfig):
            return {"curriculum": [{"value": _checked(given)}]}
        return given

    @model_validator(mode="after")
    def _check_chain(self) -> Self:
        for number, lesson in enumerate(self.curriculum[:-1]):
            if lesson.completion_criteria is None:
                raise ValueError(f"lesson {number} is not the last, so needs completion_criteria")
        return self

    @model_serializer(mode="wrap")
    def _to_value(self, serialize: Callable[[Self], Any]) -> Any:
        return self.curriculum[0].value if len(self.curriculum) == 1 else serialize(self)
