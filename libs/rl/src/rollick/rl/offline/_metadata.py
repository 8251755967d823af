"""What our files say about themselves: in Parquet's metadata, or beside a run of JSON files."""

import json
from collections.abc import Mapping
from typing import Any

from rollick.envs.spaces import space_from_json, space_to_json
from rollick.rl.offline._errors import Unreadable, located
from rollick.rl.offline._paths import SIDECAR, File
from rollick.rl.offline._reader import Description

PARQUET_KEY = b"rollick"
FILE_PREFIX = "rollick-"
_VERSION = 1
_SPACES = ("observation_space", "action_space")


def encode_descriptions(described: Mapping[str, Description]) -> bytes:
    """Return each policy's description as JSON."""
    policies = {
        policy_id: {
            name: space_to_json(value) if name in _SPACES and value is not None else value
            for name, value in vars(description).items()
        }
        for policy_id, description in described.items()
    }
    return json.dumps({"version": _VERSION, "policies": policies}).encode()


def decode_descriptions(text: bytes) -> dict[str, Description]:
    """Undo :func:`encode_descriptions`."""
    try:
        saved = json.loads(text)
        if saved["version"] > _VERSION:
            raise Unreadable(f"a later Rollick wrote this, in format {saved['version']}. Upgrade")
        return {name: _description(one) for name, one in saved["policies"].items()}
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise Unreadable(f"the description of the spaces is damaged ({error!r:.80})") from None


def sidecar_of(path: str) -> str:
    """Return the path of the file that would describe a JSON file of ours."""
    return path.rpartition("-")[0] + SIDECAR


def read_sidecar(file: File) -> dict[str, Description]:
    """Return what the writer of a JSON file said of it. RLlib would trip on that in a line."""
    path = sidecar_of(file.path)
    if not file.path.rpartition("/")[2].startswith(FILE_PREFIX) or not file.system.exists(path):
        return {}
    with located(path, OSError):
        return decode_descriptions(file.system.cat_file(path))


def _description(saved: Mapping[str, Any]) -> Description:
    spaces = {name: space_from_json(saved[name]) for name in _SPACES if saved[name]}
    return Description(**{**saved, **spaces})
