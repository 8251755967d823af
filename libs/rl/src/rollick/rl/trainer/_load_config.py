"""One validated config from files, flags and Python values."""

import re
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from rollick.rl._arguments import is_tagged
from rollick.rl._settings import Settings
from rollick.rl.algorithms import ALGORITHMS, Config, find_algorithm
from rollick.rl.trainer._yaml import read_yaml

ConfigSource: TypeAlias = Config | Mapping[str, Any] | str | PathLike[str] | Callable[..., Any]
"""A config, a mapping of keys, the path of a YAML file, or just an env's name or factory."""


def load_config(*sources: ConfigSource, **overrides: Any) -> Config:
    """Merge sources, later ones winning, into the config of the algorithm that they name.

    A key with dots, such as ``model.hidden``, sets one nested value and keeps the rest.

    Raises:
        rollick.envs.UsageError: If a file cannot be read, or a key or value is wrong.

    Example:
        >>> config = load_config("CartPole-v1", {"model.hidden": [32]}, epochs=4)
        >>> config.algo, config.model.hidden, config.epochs
        ('ppo', (32,), 4)
    """
    values = merge_settings(*sources, overrides)
    algorithm = find_algorithm(values.setdefault("algo", "ppo"))
    names = {one: name for name, one in ALGORITHMS.items()}
    return algorithm.config_class.parse(values | {"algo": names.get(algorithm, values["algo"])})


def merge_settings(*sources: ConfigSource) -> dict[str, Any]:
    """Return the keys that the sources set, later ones winning, without validating them."""
    values: dict[str, Any] = {}
    for source in sources:
        for key, value in _values_of(source).items():
            outer, *inner = str(key).split(".")
            for name in reversed(inner):
                value = {name: value}
            values[outer] = _merged(values.get(outer), value)
    return values


def _values_of(source: ConfigSource) -> Mapping[str, Any]:
    if isinstance(source, Settings):
        return {key: getattr(source, key) for key in source.model_fields_set}
    if isinstance(source, Mapping):
        return source
    if isinstance(source, PathLike) or (
        isinstance(source, str) and source.lower().endswith((".yaml", ".yml"))
    ):
        file = Path(source).expanduser()
        values: dict[str, Any] = _with_neighbours(read_yaml(file), file.parent)
        return values
    return {"env": source}


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(new, Mapping) or not isinstance(old, Mapping | Settings):
        return new
    if is_tagged(old) or is_tagged(new):
        return new
    kept = _values_of(old)  # type: ignore[arg-type]
    return {**kept, **{key: _merged(kept.get(key), value) for key, value in new.items()}}


def _with_neighbours(value: Any, folder: Path) -> Any:
    """Make absolute each ``file.py:name`` that lies beside a config file."""
    if isinstance(value, dict):
        return {key: _with_neighbours(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_neighbours(item, folder) for item in value]
    match = re.fullmatch(r"(.{1,200}\.py):([\w.-]+)", value) if isinstance(value, str) else None
    if match and (folder / match[1]).is_file():
        return f"{(folder / match[1]).resolve()}:{match[2]}"
    return value
