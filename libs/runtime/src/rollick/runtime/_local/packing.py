"""Values as *payloads*, the form in which they are kept and sent.

A small immutable value is its own payload. Any other is a plain tuple, because named ones are slow
to pickle, of:

0. The pickle, or where the pickle and its buffers lie in a block.
1. The buffers, such as arrays' data, or the block.
2. The ids that it holds: its refs and its block.
3. Whether it is an exception to raise.
"""

import io
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import cloudpickle

from rollick.runtime._local.store import Block, Store

Payload: TypeAlias = Any

INLINE_LIMIT = 100 * 1024

_ATOMS = frozenset({type(None), bool, int, float})
_BUFFER_ALIGNMENT = 64


class _Noticed(threading.local):
    """The refs that this thread has pickled, while it is packing."""

    refs: list[Any] | None = None


noticed = _Noticed()


def is_plain(value: Any) -> bool:
    """Tell whether a value is its own payload."""
    kind = type(value)
    return kind in _ATOMS or ((kind is str or kind is bytes) and len(value) < 4096)


def ids_in(payload: Payload) -> Sequence[int]:
    """Return the ids that must stay in use for as long as a payload is."""
    return payload[2] if type(payload) is tuple else ()


def is_error(payload: Payload) -> bool:
    """Tell whether a payload holds an exception."""
    return type(payload) is tuple and payload[3]


def size_of(payload: Payload) -> int:
    """Return about how many bytes a payload takes."""
    if type(payload) is not tuple:
        return len(pickle.dumps(payload))
    data, buffers, _, _ = payload
    return buffers.size if type(buffers) is Block else len(data) + sum(map(len, buffers))


def pack_error(error: BaseException) -> Payload:
    """Return the payload of an exception."""
    return cloudpickle.dumps(error), (), (), True


def dumps(value: Any, take_buffer: Any = None) -> tuple[memoryview, list[Any]]:
    """Return a value's pickle, and the refs in it."""
    file, outer = io.BytesIO(), noticed.refs
    handles = noticed.refs = []
    try:
        cloudpickle.Pickler(file, 5, buffer_callback=take_buffer).dump(value)
    finally:
        noticed.refs = outer
    return file.getbuffer(), handles


def pack(
    value: Any, store: Store, allocate: Callable[[int], tuple[Block, Any]]
) -> tuple[Payload, list[Any]]:
    """Return a value's payload, and the handles that keep its ids in use until it is handed on."""
    buffers: list[pickle.PickleBuffer] = []
    pickled, handles = dumps(value, buffers.append)
    parts = [pickled, *map(pickle.PickleBuffer.raw, buffers)]
    if sum(map(len, parts)) < INLINE_LIMIT:
        data, *copies = map(bytes, parts)
        return (data, copies, [handle.id for handle in handles], False), handles

    ranges, end = [], 0
    for part in parts:
        start = end + -end % _BUFFER_ALIGNMENT
        ranges.append((start, end := start + len(part)))
    block, handle = allocate(end)
    handles.append(handle)
    view = store.view(block, handle)
    for part, (start, end) in zip(parts, ranges, strict=True):
        view[start:end] = part
    return (ranges, block, [handle.id for handle in handles], False), handles


def unpack(payload: Payload, store: Store, hold: Callable[[int], Any]) -> Any:
    """Return the value of a payload that is not plain, or raise its exception.

    Arrays are read-only views. ``hold`` gives the handle that keeps their block in use.
    """
    data, buffers, _, raises = payload
    if type(buffers) is Block:
        view = store.view(buffers, hold(buffers.id)).toreadonly()
        data, *buffers = (view[start:end] for start, end in data)
    if raises:
        raise pickle.loads(data)
    return pickle.loads(data, buffers=buffers)
