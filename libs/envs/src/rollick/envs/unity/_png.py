"""PNG files laid end to end, as Unity's sensors send them."""

import io
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

try:
    from pyspng import load as _load_fast
except ImportError:  # It has no wheels for the newest Pythons, and Pillow takes twice as long.
    _load_fast = None

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBB")
_GREY_RGB_RGBA = (0, 2, 6)


def decode_pngs(data: bytes, height: int, width: int) -> NDArray[np.uint8]:
    """Return the channels of all the files, as (height, width, channels).

    Raises:
        ValueError: If a file is damaged, or is of another size.
    """
    try:
        files = [(_load_fast or _load)(file) for file in _files(data, height, width)]
    except (RuntimeError, OSError, SyntaxError) as error:
        raise ValueError(f"a PNG file is damaged ({error})") from None
    images = [one.reshape(height, width, -1) for one in files]
    return images[0] if len(images) == 1 else np.concatenate(images, axis=2)


def _load(file: bytes) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(file)))


def _files(data: bytes, height: int, width: int) -> Iterator[bytes]:
    """Yield each file, whose end is found by walking its chunks."""
    at = 0
    while data.startswith(_SIGNATURE, at):
        start, at = at, at + len(_SIGNATURE)
        try:
            columns, rows, depth, color = _HEADER.unpack_from(data, at + 8)
            kind = b""
            while kind != b"IEND":
                size, kind = _CHUNK.unpack_from(data, at)
                at += size + 12
        except struct.error:
            raise ValueError("a PNG file is cut off") from None
        if (rows, columns) != (height, width):
            raise ValueError(f"a PNG file is {rows} high and {columns} wide")
        if depth != 8 or color not in _GREY_RGB_RGBA:
            raise ValueError("a PNG file is not 8-bit grey, RGB or RGBA")
        yield data[start:at]
    if not at:
        raise ValueError("its compressed data is not a PNG file")
