"""RLlib's packed values: base64 of an LZ4 frame of a pickle.

Unpickling can call anything, and even NumPy's own constructors can be made to follow pointers that
a file supplies. So the few names that an array's pickle uses resolve to stand-ins here, which only
ever view bytes as numbers.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
import pybase64
from numpy.typing import NDArray

from rollick.rl.offline._errors import Unreadable, too_large

_NUMERIC = re.compile(r"b1|[iu][1248]|f[248]")
_MOST_TEMPLATES = 4096
_MOST_IN_A_TUPLE = 10_000
_SMALL = 4096


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def view(self, data: bytes, shape: tuple[int, ...], order: Any = "C") -> NDArray[Any]:
        if not _NUMERIC.fullmatch(self.code) or self.order not in ("<", ">", "|", "="):
            raise Unreadable(f"a packed array has the type {self.code!r:.20}, not one of numbers")
        return np.frombuffer(data, self.order + self.code).reshape(shape, order=order)


class _Array:
    """Stands for an array while a pickle runs, so that the pickle never holds a real one."""

    def __init__(self, *_: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.state = data, dtype, shape, "F" if fortran else "C"


class _FromBuffer(_Array):
    def __init__(self, data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str) -> None:
        self.state = data, dtype, shape, order


class _Scalar(_Array):
    def __init__(self, dtype: _Dtype, data: bytes) -> None:
        self.state = data, dtype, (), "C"


class _Dict(dict[Any, Any]):
    __slots__ = ()

    def __init__(self) -> None:
        super().__init__()


_ALLOWED: dict[tuple[str, str], type] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _Scalar,
    ("numpy.core.numeric", "_frombuffer"): _FromBuffer,
    ("collections", "OrderedDict"): _Dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = _ALLOWED.get((module.replace("._core.", ".core."), name))
        if allowed is None:
            raise Unreadable(
                f"a packed value names {module:.60}.{name:.60}, which could run code. "
                "Only arrays of numbers are unpacked"
            )
        # A new function each time, since a pickle can set attributes of whatever it is given.
        return lambda *arguments: allowed(*arguments)


class _Template(NamedTuple):
    """The bytes around an array's numbers. A pickle that has the same ones need not be run."""

    head: bytes
    tail: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


_templates: dict[int, _Template] = {}


class Unpacker:
    """Turns packed values into arrays, or into lists and dicts of them.

    Args:
        limit: The most bytes that one value may inflate to.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._context: Any = None
        self._nodes_left = self._bytes_left = 0

    def unpack(self, text: str | bytes) -> Any:
        """Decode one value."""
        # A context that fails is left in mid frame, so it is put back only after a success.
        context, self._context = self._context or lz4.frame.create_decompression_context(), None
        try:
            frame = pybase64.b64decode(text, validate=True)
            # LZ4 inflates at most 255 times, and this much memory is set aside.
            room = min(256 * len(frame), self.limit)
            if len(frame) > _SMALL:
                stated = lz4.frame.get_frame_info(frame)["content_size"]
                if stated > self.limit:
                    raise too_large("a packed value inflates past", self.limit)
                room = min(stated or room, room)
            data, _, ended = lz4.frame.decompress_chunk(context, frame, room + 1)
        except (ValueError, RuntimeError):
            raise Unreadable(f"{text[:20]!r} is neither numbers nor a whole packed value") from None
        if len(data) > self.limit:
            raise too_large("a packed value inflates past", self.limit)
        if not ended:
            raise Unreadable("a packed value is cut off")
        self._context = context
        return self.unpickle(data)

    def unpack_alike(self, texts: Sequence[str]) -> NDArray[Any]:
        """Decode small arrays, and stack them.

        Raises:
            ValueError: Unless they differ only in their numbers.
        """
        self.unpack(texts[0])
        context, decompress = lz4.frame.create_decompression_context(), lz4.frame.decompress_chunk
        room = min(16 * _SMALL, self.limit)
        try:
            frames = [pybase64.b64decode(text, None, True) for text in texts]
            room = len(decompress(lz4.frame.create_decompression_context(), frames[0], room)[0])
            pickles, _, ended = zip(
                *[decompress(context, f, room + 1) for f in frames], strict=True
            )
        except RuntimeError:
            raise ValueError from None
        known = _templates.get(room)
        if not known or not all(ended) or set(map(len, pickles)) != {room}:
            raise ValueError
        table = np.frombuffer(b"".join(pickles), np.uint8).reshape(len(texts), room)
        start, stop = len(known.head), room - len(known.tail)
        around = np.hstack([table[:, :start], table[:, stop:]])
        if around.tobytes() != (known.head + known.tail) * len(texts):
            raise ValueError
        return table[:, start:stop].copy().view(known.dtype).reshape(len(texts), *known.shape)

    def unpickle(self, data: bytes) -> Any:
        """Decode a pickle of arrays, numbers, lists and dicts."""
        known = _templates.get(len(data))
        if known and data.startswith(known.head) and data.endswith(known.tail):
            return np.ndarray(known.shape, known.dtype, data, len(known.head))
        try:
            spans = _scan(data)
            # A pickle can refer to one list many times over, and so describe a vast tree.
            self._nodes_left, self._bytes_left = 4 * len(data), self.limit
            value = self._resolve(_Unpickler(io.BytesIO(data)).load())
        except Unreadable:
            raise
        except Exception as error:
            raise Unreadable(f"a packed value is damaged ({error})") from None
        if isinstance(value, np.ndarray) and len(spans) == 1:
            self._remember(data, *spans[0], value)
        return value

    def _remember(self, data: bytes, start: int, stop: int, array: NDArray[Any]) -> None:
        if len(data) - (stop - start) < _SMALL and data[start:stop] == array.tobytes():
            if len(_templates) >= _MOST_TEMPLATES:
                _templates.clear()
            if array.flags.c_contiguous:
                template = _Template(data[:start], data[stop:], array.dtype, array.shape)
                _templates[len(data)] = template

    def _resolve(self, value: Any) -> Any:
        self._nodes_left -= 1
        if self._nodes_left < 0 or self._bytes_left < 0:
            raise too_large("a packed value repeats itself, and may inflate past", self.limit)
        if isinstance(value, _Array):
            data, dtype, shape, order = value.state
            if isinstance(data, list):  # An array of objects, such as dicts.
                return self._resolve(data)
            self._bytes_left -= len(data)
            return _Dtype.view(dtype, data, shape, order)
        if isinstance(value, dict):
            return {key: self._resolve(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._resolve, value))
        if isinstance(value, str | bytes | bytearray):
            self._bytes_left -= len(value)
        return value


def pack(value: Any) -> str:
    """Encode arrays as RLlib does."""
    return pybase64.b64encode_as_string(lz4.frame.compress(pickle.dumps(value, protocol=5)))


class _TupleSizes:
    """Follows a pickle's stack. Hashing a tuple that holds another twice, and so on, never ends."""

    def __init__(self) -> None:
        self._stack: list[int] = []
        self._marks: list[int] = []
        self._memo: dict[int, int] = {}

    def follow(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        name, stack, taken = opcode.name, self._stack, opcode.stack_before
        if name in ("DUP", "POP", "POP_MARK"):
            raise ValueError("it refers to itself")
        if name == "MARK":
            self._marks.append(len(stack))
        elif name.endswith("GET"):
            stack.append(self._memo[argument])
        elif name.endswith(("PUT", "MEMOIZE")):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        else:
            cut = len(stack) - len(taken)
            if pickletools.markobject in taken:
                cut = self._marks.pop() - taken.index(pickletools.markobject)
            sizes = stack[cut:]
            size = 1 + sum(sizes) if "TUPLE" in name else (sizes or [1])[0]
            if size > _MOST_IN_A_TUPLE:
                raise Unreadable(f"a packed tuple has over {_MOST_IN_A_TUPLE:,} parts")
            stack[cut:] = [size] * len(opcode.stack_after)


def _scan(data: bytes) -> list[tuple[int, int]]:
    """Return where a pickle's byte strings lie, having checked the sizes that it states."""
    spans, stream, tuples = [], io.BytesIO(data), _TupleSizes()
    for index, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        tuples.follow(opcode, argument)
        if isinstance(argument, bytes | bytearray):
            spans.append((stream.tell() - len(argument), stream.tell()))
        # The unpickler sets memory aside for as many memo entries or frame bytes as it is told.
        elif (opcode.name.endswith("PUT") and int(argument or 0) > index) or (
            opcode.name == "FRAME" and int(argument or 0) > len(data)
        ):
            raise ValueError("it states a size that it cannot have")
    return spans
