"""``--set KEY=VALUE``."""

from collections.abc import Sequence
from typing import Any

from rollick.envs import UsageError
from rollick.rl.trainer import parse_yaml


def parse_settings(pairs: Sequence[str]) -> list[dict[str, Any]]:
    """Return a config source for each pair. Values are read as YAML."""
    sources = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, such as epochs=4, not '{pair}'.")
        sources.append({key.strip(): parse_yaml(value, f"The value in --set {pair}")})
    return sources
