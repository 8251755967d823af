"""Env parameters: numbers, or samplers that give each episode a number of its own."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rollick.envs._errors import UsageError, did_you_mean

Parameter: TypeAlias = float | Mapping[str, Any]
"""A number, or a ``sampler_type`` with its ``sampler_parameters`` as in an ML-Agents config."""

_METHOD = "set_parameters"
_SAMPLERS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": [(0.0, 1.0)]},
}


class Sampler(NamedTuple):
    """A parameter that has been checked.

    Attributes:
        kind: ``constant``, ``uniform``, ``gaussian`` or ``multirangeuniform``.
        settings: Its ``sampler_parameters`` with their defaults, but for the seed.
        seed: Its own seed, or -1.

    Example:
        >>> Sampler.of("mass", {"sampler_type": "uniform", "sampler_parameters": {"max_value": 3}})
        Sampler(kind='uniform', settings={'min_value': 0.0, 'max_value': 3}, seed=-1)
    """

    kind: str
    settings: dict[str, Any]
    seed: int

    @classmethod
    def of(cls, key: str, value: Parameter) -> "Sampler":
        """Read the parameter called ``key``.

        Raises:
            UsageError: If it is wrong.
        """
        if _is_number(value):
            return cls("constant", {"value": value}, -1)
        if not isinstance(value, Mapping):
            raise UsageError(f"The parameter '{key}' must be a number or a sampler, not {value!r}.")
        check_keys(value, ("sampler_type", "sampler_parameters"), f"key of the parameter '{key}'")
        kind, given = str(value.get("sampler_type")), value.get("sampler_parameters") or {}
        check_keys([kind], _SAMPLERS, f"sampler_type for '{key}'")
        if not isinstance(given, Mapping):
            raise UsageError(f"The sampler_parameters of '{key}' must be keys and values.")
        check_keys(given, [*_SAMPLERS[kind], "seed"], f"setting of the {kind} sampler for '{key}'")
        settings = {**_SAMPLERS[kind], **given}
        sampler = cls(kind, settings, settings.pop("seed", -1))
        if problem := sampler._problem():
            raise UsageError(f"The parameter '{key}' is wrong: {problem}.")
        return sampler

    def draw(self, rng: np.random.Generator) -> float:
        """Return a value. An interval's chance goes with its length."""
        if self.kind == "constant":
            return self.settings["value"]  # type: ignore[no-any-return]
        if self.kind == "gaussian":
            return float(rng.normal(*self.settings.values()))
        intervals = np.array(self._intervals(), float)
        lengths = intervals[:, 1] - intervals[:, 0]
        chances = lengths / lengths.sum() if lengths.any() else None
        return float(rng.uniform(*intervals[rng.choice(len(lengths), p=chances)]))

    def _intervals(self) -> Any:
        own = [[*self.settings.values()]] if self.kind == "uniform" else [(0, 0)]
        return self.settings.get("intervals", own)

    def _problem(self) -> str | None:
        for name, value in self.settings.items():
            if name != "intervals" and not _is_number(value):
                return f"{name} is {value!r}, but should be a number"
        if type(self.seed) is not int or self.seed < -1:
            return f"seed is {self.seed!r}, but should be a whole number from -1"
        if self.settings.get("st_dev", 0) < 0:
            return "st_dev should not be negative"
        pairs = self._intervals()
        if not isinstance(pairs, list | tuple) or not pairs or not all(map(_is_interval, pairs)):
            return "each interval must run from low to high"
        return None


class Dials:
    """Gives one Gymnasium or PettingZoo env its parameters, before each of its episodes."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._samplers: dict[str, Sampler] = {}
        self._rngs: dict[str, np.random.Generator] = {}
        self._seed: int | None = None

    def set(self, parameters: Mapping[str, Parameter]) -> None:
        """Take on parameters, or raise and take on none."""
        samplers = {key: Sampler.of(key, value) for key, value in parameters.items()}
        if self._owner(_METHOD) is None:
            for key in samplers:
                if self._owner(key) is None:
                    core = self._layers()[-1]
                    raise UsageError(
                        f"{type(core).__name__} has neither an attribute '{key}' nor a method "
                        f"{_METHOD}, so it cannot take that parameter."
                        f"{did_you_mean(key, [one for one in dir(core) if one[0] != '_'])}"
                    )
        self._samplers |= samplers

    def turn(self, seed: int | None) -> None:
        """Draw and apply the values for an episode that is about to start with ``seed``."""
        if seed is not None:
            self._seed, self._rngs = seed, {}
        if not self._samplers:
            return
        values = {key: one.draw(self._rng(key, one)) for key, one in self._samplers.items()}
        if (owner := self._owner(_METHOD)) is not None:
            getattr(owner, _METHOD)(values)
            return
        for key, value in values.items():
            setattr(self._owner(key), key, value)

    def _rng(self, key: str, sampler: Sampler) -> np.random.Generator:
        if key not in self._rngs:
            # Unlike the env's own stream, and unlike any other key's.
            entropy = [self._seed or 0, sampler.seed + 1, *key.encode()]
            self._rngs[key] = np.random.default_rng(None if self._seed is None else entropy)
        return self._rngs[key]

    def _layers(self) -> list[Any]:
        layers = [self._env]
        while (core := getattr(layers[-1], "unwrapped", layers[-1])) is not layers[-1]:
            inside = vars(layers[-1])
            layers.append(inside.get("env", inside.get("aec_env", core)))
        return layers

    def _owner(self, name: str) -> Any:
        # The innermost, since a wrapper may only forward what is read.
        return next((layer for layer in self._layers()[::-1] if hasattr(layer, name)), None)


def check_keys(keys: Any, known: Any, what: str) -> None:
    """Refuse any key that is not known."""
    for key in keys:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" Choose from {', '.join(known)}."
            raise UsageError(f"'{key}' is not a known {what}.{hint}")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < np.inf


def _is_interval(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_is_number, pair))
    return is_pair and pair[0] <= pair[1]
