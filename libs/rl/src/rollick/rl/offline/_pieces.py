"""What each format hands on: named columns, and where they came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.offline._config import InputConfig
from rollick.rl.offline._errors import Unreadable
from rollick.rl.offline._reader import Description

UNDESCRIBED = Description()

# What files call each column. RLlib's name comes first, and is the one that we write.
NAMES = {
    "obs": ("obs", "observations"),
    "next_obs": ("new_obs", "next_obs", "next_observations"),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "terminated": ("terminateds", "terminated", "terminations", "terminals"),
    "truncated": ("truncateds", "truncated", "truncations", "timeouts"),
    "dones": ("dones",),
    "episodes": ("eps_id", "episode_id"),
    "agents": ("agent_index", "agent_id"),
    "policies": ("module_id",),
    "t": ("t",),
    "log_probs": ("action_logp", "log_probs"),
    "probs": ("action_prob",),
    "masks": ("action_mask", "masks"),
    "next_masks": ("new_action_mask", "next_masks"),
    "overshoot": ("action_overshoot",),
}
IDS = ("episodes", "agents", "policies")
_REQUIRED = ("obs", "actions", "rewards", "next_obs")


@dataclass(slots=True)
class Piece:
    """Rows of one policy from one file.

    Attributes:
        columns: Arrays of one length, by our names.
        file: The file, for messages.
        unit: What the file is made of: lines, rows or episodes.
        places: The number of the unit that holds all the rows, or one number for each row.
        policy_id: Whose steps they are.
        description: What the file says of them.
    """

    columns: dict[str, NDArray[Any]]
    file: str
    unit: str
    places: int | Sequence[int]
    policy_id: str = DEFAULT_POLICY
    description: Description = UNDESCRIBED

    def __len__(self) -> int:
        return len(self.columns["rewards"])

    def where(self, row: int) -> str:
        """Say where a row is."""
        place = self.places if isinstance(self.places, int) else self.places[row]
        return f"{self.file}, {self.unit} {place:,}"

    def by_policy(self) -> list["Piece"]:
        """Split rows that each name their policy."""
        ids = self.columns.pop("policies", None)
        if ids is None:
            return [self]
        places = np.broadcast_to(self.places, len(ids))
        return [
            Piece(
                {name: column[ids == one] for name, column in self.columns.items()},
                self.file,
                self.unit,
                places[ids == one].tolist(),
                policy_name(one),
                self.description,
            )
            for one in dict.fromkeys(ids.tolist())
        ]


@dataclass
class Naming:
    """Finds our columns among a file's.

    Attributes:
        config: The user's own names, and limits.
        unused: The names seen so far that mean nothing here.
    """

    config: InputConfig
    unused: set[str] = field(default_factory=set)
    _known: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict)

    def match(self, present: Iterable[str]) -> dict[str, str]:
        """Return the file's name for each of our columns that it has."""
        names = tuple(present)
        if names not in self._known:
            self._known[names] = self._match(names)
        return self._known[names]

    def _match(self, present: tuple[str, ...]) -> dict[str, str]:
        found = {
            ours: theirs
            for ours, options in NAMES.items()
            for theirs in reversed(options)
            if theirs in present
        }
        listed = f"It has: {', '.join(present):.300}" if present else "It has none"
        for ours, theirs in self.config.columns.items():
            if theirs not in present:
                raise Unreadable(f"there is no column '{theirs}' to read {ours} from. {listed}")
            found = {key: name for key, name in found.items() if name != theirs} | {ours: theirs}
        for name in found.values():
            if present.count(name) > 1:
                raise Unreadable(f"two columns are named '{name}'")
        missing = [name for name in _REQUIRED if name not in found]
        if not found.keys() & {"terminated", "dones", "episodes"}:
            missing.append("terminated")
        if missing:
            raise Unreadable(
                f"there is no column '{NAMES[missing[0]][0]}'. {listed}. If one of these is it, "
                f"set input_config.columns.{missing[0]} to its name"
            )
        for better, worse in (("log_probs", "probs"), ("terminated", "dones")):
            if worse in self.config.columns and better not in self.config.columns:
                found.pop(better, None)
            elif better in found:
                found.pop(worse, None)
        self.unused |= set(present) - set(found.values()) - {"type", "action_prob", "dones"}
        return found


def policy_name(theirs: Any) -> str:
    """Return our name for a policy, which differs from RLlib's only for the default one."""
    return DEFAULT_POLICY if theirs in (None, "None", "default_policy") else str(theirs)


def as_column(value: Any, name: str) -> NDArray[Any]:
    """Return lists, dicts and tuples of numbers as one array, structured if they are nested.

    A dict or tuple holds a column for each of its parts. A list holds one entry for each row.
    """
    if name in IDS:
        ids = np.asarray(value)
        if ids.ndim != 1:
            raise Unreadable(f"the {name} should be one id for each step")
        return ids if ids.dtype.kind in "iuU" else ids.astype(str)
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        return structured({str(key): as_column(one, name) for key, one in value.items()}, name)
    if isinstance(value, list) and value and isinstance(value[0], Mapping | tuple):
        return as_column(_transposed(value, name), name)
    try:
        array = np.asarray(value)
    except ValueError:
        return _as_uneven_column(value, name)
    if array.dtype.kind not in "biuf":
        cells = value if isinstance(value, list) else [value]
        row = next((i for i, one in enumerate(cells) if _kind(one) not in "biuf"), 0)
        raise Unreadable(f"{name} holds {cells[row]!r:.40} where numbers should be", row)
    if not array.ndim:
        raise Unreadable(f"{name} is one number, but should hold one entry for each step")
    return array


def structured(parts: Mapping[str, NDArray[Any]], name: str) -> NDArray[Any]:
    """Join columns as the fields of one."""
    lengths = {key: len(part) for key, part in parts.items()}
    if len(set(lengths.values())) != 1:
        raise Unreadable(f"the parts of {name} should have one length, but have {lengths}")
    fields = [(key, part.dtype, part.shape[1:]) for key, part in sorted(parts.items())]
    array = np.empty(max(lengths.values()), fields)
    for key, part in parts.items():
        array[key] = part
    return array


def _transposed(rows: list[Any], name: str) -> dict[Any, list[Any]]:
    dicts = [dict(enumerate(row)) if isinstance(row, tuple) else row for row in rows]
    for index, row in enumerate(dicts):
        if not isinstance(row, Mapping) or row.keys() != dicts[0].keys():
            raise Unreadable(f"{name} has other parts here than {list(dicts[0])}", index)
    return {key: [row[key] for row in dicts] for key in dicts[0]}


def _as_uneven_column(rows: list[Any], name: str) -> NDArray[Any]:
    """JSON writes a tuple as a list, so a row whose parts differ in shape is a tuple."""
    if isinstance(rows[0], list) and _shape(rows[0]) is None:
        return as_column([tuple(row) if isinstance(row, list) else row for row in rows], name)
    first = _shape(rows[0])
    row = next((i for i, one in enumerate(rows) if _shape(one) != first), 0)
    found = _shape(rows[row])
    what = "an uneven shape" if found is None else f"shape {found}"
    raise Unreadable(f"one step of {name} has {what}, where others have {first}", row)


def _shape(value: Any) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(value))
    except ValueError:
        return None


def _kind(value: Any) -> str:
    return "O" if _shape(value) is None else np.asarray(value).dtype.kind
