"""Gives each file to the code for its format."""

from collections.abc import Iterable, Iterator

from rollick.rl.offline._errors import load_format, located
from rollick.rl.offline._json import JsonFormat
from rollick.rl.offline._packed import Unpacker
from rollick.rl.offline._paths import File
from rollick.rl.offline._pieces import Naming, Piece


def read_pieces(files: Iterable[File], naming: Naming, only_json: bool) -> Iterator[Piece]:
    """Read files in turn. Apart from Unity's, a file's first bytes tell its format."""
    unpacker = Unpacker(naming.config.max_bytes)
    json_format = JsonFormat(naming, unpacker)
    for file in files:
        if file.is_minari and not only_json:
            yield from load_format("_minari").minari_pieces(file, unpacker.limit)
            continue
        if file.path.lower().endswith(".demo") and not only_json:
            yield from load_format("_demos").demo_pieces(file, naming.config)
            continue
        with located(str(file), OSError), file.open() as stream:
            magic = stream.read(4)
            stream.seek(0)
            if (magic == b"PAR1" or file.path.lower().endswith(".parquet")) and not only_json:
                yield from load_format("_parquet").parquet_pieces(file, stream, naming, unpacker)
            else:
                yield from json_format.pieces(file, stream, magic)
