"""Columns to and from Arrow."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rollick.rl.offline._errors import Unreadable
from rollick.rl.offline._pieces import IDS, as_column, structured
from rollick.rl.offline._records import Records

# Parquet stores each byte of a list as an integer of its own, which is slow for images.
_BYTES_AS_BLOB = 64


def to_arrow(name: str, column: NDArray[Any]) -> tuple[pa.Field, pa.Array]:
    """Return a column as a flat list for each row, with its shape in the field's metadata."""
    if column.dtype.names:
        fields, arrays = zip(*(to_arrow(k, column[k]) for k in column.dtype.names), strict=True)
        array = pa.StructArray.from_arrays(arrays, fields=fields)
        return pa.field(name, array.type), array
    flat, width = np.ascontiguousarray(column).reshape(-1), math.prod(column.shape[1:])
    if column.ndim == 1:
        array = pa.array(flat)
    elif column.dtype == np.uint8 and width >= _BYTES_AS_BLOB:
        array = pa.Array.from_buffers(pa.binary(width), len(column), [None, pa.py_buffer(flat)])
    elif width:
        array = pa.FixedSizeListArray.from_arrays(pa.array(flat), width)
    else:
        array = pa.ListArray.from_arrays(np.zeros(len(column) + 1, np.int32), pa.array(flat))
    shape = {"shape": json.dumps(column.shape[1:])} if column.ndim > 1 else None
    return pa.field(name, array.type, metadata=shape), array


def from_arrow(field: pa.Field, array: pa.Array, name: str, records: Records) -> NDArray[Any]:
    """Return what we, Ray Data or pandas stored, without copying it where that can be."""
    shape = _stated_shape(field, records)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if name in IDS and (array.null_count or not pa.types.is_integer(array.type)):
        return as_column(array.to_pylist(), name)
    if array.null_count:
        raise Unreadable(f"{name} is missing", array.is_null().index(True).as_py())
    kind = array.type
    if pa.types.is_struct(kind):
        parts = zip(kind, array.flatten(), strict=True)
        return structured({f.name: from_arrow(f, one, name, records) for f, one in parts}, name)
    if pa.types.is_fixed_size_binary(kind):
        size, start = len(array) * kind.byte_width, array.offset * kind.byte_width
        column = np.frombuffer(array.buffers()[1], np.uint8, size, start).reshape(len(array), -1)
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        column = _from_lists(array, name, records)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        column = array.to_numpy(zero_copy_only=False)
    else:
        return records.cells(array.to_pylist(), name)
    if shape is not None and math.prod(shape) != math.prod(column.shape[1:]):
        raise Unreadable(f"{name} states the shape {shape}, but has {column.shape[1:]}")
    return column if shape is None else column.reshape(len(column), *shape)


def _from_lists(array: pa.Array, name: str, records: Records) -> NDArray[Any]:
    if isinstance(array, pa.FixedSizeListArray):
        width = array.type.list_size
    else:
        offsets = array.offsets.to_numpy()
        widths = offsets[1:] - offsets[:-1]
        width = int(widths[0])
        if (uneven := widths != width).any():
            row = int(uneven.argmax())
            raise Unreadable(f"{name} has {widths[row]} entries, where others have {width}", row)
    if not width:
        return np.zeros((len(array), 0), np.float32)
    try:
        values = from_arrow(array.type.value_field, array.flatten(), name, records)
    except Unreadable as error:
        raise Unreadable(str(error), error.row // width) from None
    return values.reshape(len(array), width, *values.shape[1:])


def _stated_shape(field: pa.Field, records: Records) -> tuple[int, ...] | None:
    if isinstance(field.type, pa.BaseExtensionType):
        shape = getattr(field.type, "shape", None)
        return None if shape is None or None in shape else tuple(shape)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        return records.shape(metadata[b"ARROW:extension:metadata"])
    return records.shape(metadata[b"shape"]) if b"shape" in metadata else None
