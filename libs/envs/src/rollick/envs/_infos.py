"""Sub-envs' infos, merged as Gymnasium merges them but without a Python loop over each number."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

# A shard's dicts or, if each holds the same kinds of number under the same keys, a tuple of their
# count, those keys and kinds, and each key's column as bytes.
Infos: TypeAlias = list[dict[str, Any]] | tuple[int, list[tuple[str, str]], list[bytes]]

_CODES = {
    kind: np.dtype(kind).str
    for kind in (bool, int, float, np.float32, np.float64, np.int32, np.int64)
}


def pack_infos(infos: Sequence[dict[str, Any]]) -> Infos:
    """Return infos in the form that is quickest to send and to merge."""
    keys = list(infos[0] or ())
    if any(list(info or ()) != keys for info in infos):
        return [info or {} for info in infos]
    layout, columns = [], []
    for key in keys:
        column = [info[key] for info in infos]
        kind, *others = set(map(type, column))
        if others or kind not in _CODES:
            return list(infos)
        layout.append((key, _CODES[kind]))
        columns.append(np.array(column, kind).tobytes())
    return len(infos), layout, columns


def merge_infos(
    shards: Sequence[Infos], add_info: Callable[..., Any], count: int
) -> dict[str, Any]:
    """Return a vector env's info. ``add_info`` is its method that adds one sub-env's."""
    merged: dict[str, Any] = {}
    if all(type(shard) is tuple and shard[1] == shards[0][1] for shard in shards):
        packed: Any = shards
        present = np.ones(count, np.bool_) if packed[0][1] else None
        for index, (key, code) in enumerate(packed[0][1]):
            merged[key] = np.frombuffer(
                bytearray().join([shard[2][index] for shard in packed]), code
            )
            merged[f"_{key}"] = present.copy()  # type: ignore[union-attr]
        return merged
    for index, info in enumerate(info for shard in shards for info in _unpacked(shard)):
        merged = add_info(merged, info, index)
    return merged


def _unpacked(infos: Infos) -> list[dict[str, Any]]:
    if isinstance(infos, list):
        return infos
    count, layout, columns = infos
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for (key, code), column in zip(layout, columns, strict=True):
        values = np.frombuffer(column, code)
        for row, value in zip(
            rows, values.tolist() if values.dtype == bool else values, strict=True
        ):
            row[key] = value
    return rows
