"""PNG files laid end to end, as Unity's sensors send them."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBBBB")
_MODES = {0: "L", 2: "RGB", 6: "RGBA"}


def decode_pngs(data: bytes, height: int, width: int) -> NDArray[np.uint8]:
    """Return the channels of all the files, as (height, width, channels).

    Raises:
        ValueError: If a file is damaged, or is of another size.
    """
    images = []
    for mode, pixels in _files(data, height, width):
        # Image.open would take longer to parse the file than Pillow's decoder takes to run.
        image = Image.frombytes(mode, (width, height), pixels, "zip", mode)
        images.append(np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1))
    return images[0] if len(images) == 1 else np.concatenate(images, axis=2)


def _files(data: bytes, height: int, width: int) -> Iterator[tuple[str, bytes]]:
    """Yield each file's mode and compressed pixels."""
    at = 0
    while data.startswith(_SIGNATURE, at):
        at += len(_SIGNATURE)
        try:
            columns, rows, depth, color, _, _, interlaced = _HEADER.unpack_from(data, at + 8)
            parts, kind = [], b""
            while kind != b"IEND":
                size, kind = _CHUNK.unpack_from(data, at)
                if kind == b"IDAT":
                    parts.append(data[at + 8 : at + 8 + size])
                at += size + 12
        except struct.error:
            raise ValueError("a PNG file is cut off") from None
        if (rows, columns) != (height, width):
            raise ValueError(f"a PNG file is {rows} high and {columns} wide")
        if depth != 8 or interlaced or color not in _MODES:
            raise ValueError("a PNG file is not plain 8-bit grey, RGB or RGBA")
        yield _MODES[color], b"".join(parts)
    if not at:
        raise ValueError("its compressed data is not a PNG file")
