"""RLlib's records as pieces: a batch stored by column, single steps, or a whole episode."""

import json
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgpack
import numpy as np
import simdjson
from numpy.typing import NDArray

from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.offline._errors import DataError, Unreadable
from rollick.rl.offline._packed import Unpacker
from rollick.rl.offline._pieces import (
    IDS,
    UNDESCRIBED,
    Naming,
    Piece,
    as_column,
    policy_name,
)
from rollick.rl.offline._reader import Description

_LISTS = (simdjson.Array, list)
_OBJECTS = (simdjson.Object, dict)
# A recurrent policy's columns have one entry for each sequence.
_PER_SEQUENCE = ("seq_lens", "state_in")


class Records:
    """Decodes the records of one file.

    Args:
        file: Its name, for messages.
        unit: What holds one record: a line or a row.
        naming: Finds the columns.
        unpacker: Decodes packed values.
        described: What is known of each policy's steps.
    """

    def __init__(
        self,
        file: str,
        unit: str,
        naming: Naming,
        unpacker: Unpacker,
        described: Mapping[str, Description] | None = None,
    ) -> None:
        self.file, self._unit = file, unit
        self._naming, self._unpacker, self._described = naming, unpacker, described or {}

    def error(self, place: int, cause: object) -> DataError:
        """Return the error for a cause in one record."""
        return DataError(f"{self.file}, {self._unit} {place:,}: {cause}.")

    def shape(self, stored: bytes) -> tuple[int, ...]:
        """Decode a tensor's shape, which some versions of Ray Data pickle."""
        is_pickle = stored.startswith(pickle.PROTO)
        return tuple(self._unpacker.unpickle(stored) if is_pickle else json.loads(stored))

    def is_batch(self, record: Any) -> bool:
        """Tell a batch of steps from a single one."""
        if not isinstance(record, _OBJECTS):
            raise Unreadable("this should be a JSON object, of one step or of a batch's columns")
        if "type" in record and record["type"] in ("SampleBatch", "MultiAgentBatch"):
            return True
        return isinstance(record.get(self._naming.match(record)["rewards"]), (*_LISTS, str))

    def batch(self, record: Any, place: int) -> list[Piece]:
        """Decode a ``SampleBatch`` or a ``MultiAgentBatch``."""
        if "policy_batches" not in record:
            return self._piece(self._columns(record), place).by_policy()
        batches, pieces = record["policy_batches"], []
        if not isinstance(batches, _OBJECTS):
            raise Unreadable("policy_batches should hold each policy's columns, by its id")
        for policy_id in batches:
            if not isinstance(batches[policy_id], _OBJECTS):
                raise Unreadable(f"the batch of the policy '{policy_id}' should hold columns")
            columns = self._columns(batches[policy_id])
            # With several agents, t counts the env's steps, in which an agent need not act.
            if not self._described:
                columns.pop("t", None)
            pieces.append(self._piece(columns, place, policy_name(policy_id)))
        return pieces

    def short_batches(self, records: Sequence[Any], places: Sequence[int]) -> list[Piece]:
        """Decode batches of a few steps each as one, since most of a batch's cost is fixed."""
        with suppress(Unreadable, TypeError, ValueError, KeyError):
            return self._joined(records, places).by_policy()
        # They differ, or one is at fault.
        pieces = []
        for record, place in zip(records, places, strict=True):
            try:
                pieces += self.batch(record, place)
            except Unreadable as error:
                raise self.error(place, error) from None
        return pieces

    def _joined(self, records: Sequence[Any], places: Sequence[int]) -> Piece:
        first = records[0]
        if "policy_batches" in first or any(one.keys() != first.keys() for one in records):
            raise ValueError
        wanted = {theirs: ours for ours, theirs in self._naming.match(first).items()}
        columns, lengths = {}, set()
        for name, example in first.items():
            values = [record[name] for record in records]
            if type(example) is list and set(map(type, values)) == {list}:
                if name in wanted:
                    columns[wanted[name]] = as_column([*chain.from_iterable(values)], wanted[name])
                lengths.add(tuple(map(len, values)))
            elif name in wanted:
                column, sizes = self._unpacked(values)
                columns[wanted[name]] = as_column(column, wanted[name])
                lengths.add(sizes)
        (sizes,) = lengths
        return self._piece(columns, np.repeat(places, sizes).tolist())

    def _unpacked(self, texts: list[str]) -> tuple[NDArray[Any], tuple[int, ...]]:
        """Return packed columns end to end, and the length of each."""
        with suppress(ValueError):
            stacked = self._unpacker.unpack_alike(texts)
            count, size, *shape = stacked.shape
            return stacked.reshape(count * size, *shape), (size,) * count
        values = [*map(self._unpacker.unpack, texts)]
        return np.concatenate(values), tuple(map(len, values))

    def steps(self, rows: Sequence[Mapping[str, Any]], places: Sequence[int]) -> Iterator[Piece]:
        """Decode records of one step each."""
        groups: dict[Any, list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(str(row.get("module_id")), []).append(index)
        for policy_id, indices in groups.items():
            chosen, at = [rows[index] for index in indices], [places[index] for index in indices]
            try:
                names = self._naming.match(dict.fromkeys(chain.from_iterable(chosen)))
                columns = {
                    ours: self.cells([row.get(theirs) for row in chosen], ours)
                    for ours, theirs in names.items()
                    if ours != "policies"
                }
            except Unreadable as error:
                raise self.error(at[error.row], error) from None
            yield self._piece(columns, at, policy_name(policy_id))

    def cells(self, cells: list[Any], name: str) -> NDArray[Any]:
        """Join one value from each step, packed or not."""
        if name not in IDS:
            for row, cell in enumerate(cells):
                if cell is None:
                    raise Unreadable(f"{name} is missing", row)
                if isinstance(cell, str | bytes):
                    try:
                        cells[row] = self._unpacker.unpack(cell)
                    except Unreadable as error:
                        raise Unreadable(f"in {name}, {error}", row) from None
        return as_column(cells, name)

    def episode(self, packed: bytes, place: int) -> Piece:
        """Decode the state of a ``SingleAgentEpisode``, which is packed with msgpack."""
        try:
            state = msgpack.unpackb(packed, object_hook=_numpy_value, strict_map_key=False)
            obs = _series(state["observations"], "obs")
            columns = {name: _series(state[name], name) for name in ("actions", "rewards")}
            outputs = state.get("extra_model_outputs") or {}
            if "action_logp" in outputs:
                columns["log_probs"] = _series(outputs["action_logp"], "log_probs")
            steps = np.arange(len(columns["rewards"]))
            columns |= {
                "obs": obs[:-1],
                "next_obs": obs[1:],
                "terminated": (steps == len(steps) - 1) & bool(state["is_terminated"]),
                "truncated": (steps == len(steps) - 1) & bool(state["is_truncated"]),
                "t": steps + state["t_started"],
                "episodes": np.full(len(steps), str(state["id_"])),
            }
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise Unreadable(f"this is not one of RLlib's episodes ({error!r:.100})") from None
        _check_lengths({name: len(column) for name, column in columns.items()})
        return self._piece(columns, place, policy_name(state.get("module_id")))

    def _piece(
        self, columns: dict[str, Any], places: int | Sequence[int], policy_id: str = DEFAULT_POLICY
    ) -> Piece:
        description = self._described.get(policy_id, UNDESCRIBED)
        return Piece(columns, self.file, self._unit, places, policy_id, description)

    def _columns(self, record: Any) -> dict[str, NDArray[Any]]:
        names = tuple(record)
        columns, lengths = {}, {}
        for ours, theirs in self._naming.match(names).items():
            value = record[theirs]
            if isinstance(value, simdjson.Array):
                column = _numbers(value, ours)
            elif isinstance(value, str):
                try:
                    column = as_column(self._unpacker.unpack(value), ours)
                except Unreadable as error:
                    raise Unreadable(f"in {theirs}, {error}") from None
            else:
                plain = value.as_dict() if isinstance(value, simdjson.Object) else value
                column = self.cells(plain, ours) if type(plain) is list else as_column(plain, ours)
            columns[ours], lengths[theirs] = column, len(column)
        for name in names:
            if name not in lengths and not name.startswith(_PER_SEQUENCE):
                value = record[name]
                if isinstance(value, _LISTS):
                    lengths[name] = len(value)
        _check_lengths(lengths)
        return columns


def _check_lengths(lengths: Mapping[str, int]) -> None:
    counts = list(lengths.values())
    if len(set(counts)) > 1:
        usual = max(counts, key=counts.count)
        odd = ", ".join(f"{name} has {n:,}" for name, n in lengths.items() if n != usual)
        raise Unreadable(f"columns are of unequal length: most have {usual:,} entries, but {odd}")


def _numbers(array: Any, name: str) -> NDArray[Any]:
    """Copy a JSON array's numbers straight out of the parser, with no Python object for each."""
    shape, first = [len(array)], array
    while shape[-1] and isinstance(first := first[0], simdjson.Array):
        shape.append(len(first))
    if type(first) in (int, float) and (len(shape) == 1 or _is_even(array, shape[1:])):
        for code, dtype in (("i", np.int64), ("d", np.float64))[type(first) is float :]:
            try:
                flat = np.frombuffer(array.as_buffer(of_type=code), dtype)
            except (TypeError, ValueError):
                continue
            if len(flat) == math.prod(shape):
                return flat.reshape(shape)
    return as_column(array.as_list(), name)


def _is_even(array: Any, shape: list[int]) -> bool:
    try:
        return set(map(len, array)) == {shape[0]}
    except TypeError:
        return False


def _numpy_value(value: dict[Any, Any]) -> Any:
    """Decode msgpack-numpy's arrays. Those of objects are pickles, and are left as they are."""
    if b"nd" not in value or value.get(b"kind"):
        return value
    flat = np.frombuffer(value[b"data"], np.dtype(value[b"type"]))
    return flat.reshape(value[b"shape"]) if value[b"nd"] else flat[0]


def _series(buffer: Mapping[str, Any], name: str) -> NDArray[Any]:
    return as_column(buffer["data"], name)[buffer["lookback"] :]
