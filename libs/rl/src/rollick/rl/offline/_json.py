"""JSON lines, plain or in a zip or gzip file."""

import gzip
import io
import json
import logging
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import simdjson

from rollick.rl.offline._errors import Unreadable, check_inflation, located, too_large
from rollick.rl.offline._metadata import decode_descriptions, read_sidecar, sidecar_of
from rollick.rl.offline._packed import Unpacker
from rollick.rl.offline._paths import SIDECAR, File, is_clutter, natural_order
from rollick.rl.offline._pieces import Naming, Piece
from rollick.rl.offline._reader import Description
from rollick.rl.offline._records import Records

_log = logging.getLogger(__name__)

_BUFFER = 2**17
_SHORT_LINE = 4096
_BYTES_IN_BACKLOG = 2**17
_FAILURES = (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError)


class JsonFormat:
    """Reads files one after another, with one parser and its memory."""

    def __init__(self, naming: Naming, unpacker: Unpacker) -> None:
        self._naming, self._unpacker = naming, unpacker
        self._parser = simdjson.Parser()

    def pieces(self, file: File, stream: IO[bytes], magic: bytes) -> Iterator[Piece]:
        """Read a file that starts with ``magic``."""
        name = str(file)

        def lines(
            source: Any, label: str, stored: int, described: dict[str, Description]
        ) -> Iterator[Piece]:
            records = Records(label, "line", self._naming, self._unpacker, described)
            with located(label, *_FAILURES):
                yield from self._lines(io.BufferedReader(source, _BUFFER), records, stored)

        if not magic.startswith(b"PK"):
            source = gzip.GzipFile(fileobj=stream) if magic.startswith(b"\x1f\x8b") else stream
            yield from lines(source, name, file.size or self._unpacker.limit, read_sidecar(file))
            return
        with located(name, *_FAILURES), zipfile.ZipFile(stream) as archive:
            members = [one for one in archive.infolist() if not one.is_dir()]
            check_inflation(sum(one.file_size for one in members), file.size, self._unpacker.limit)
            names = {one.filename for one in members}
            for member in sorted(members, key=lambda one: natural_order(one.filename)):
                if is_clutter(path := member.filename) or path.endswith(SIDECAR):
                    continue
                sidecar = sidecar_of(path)
                described = decode_descriptions(archive.read(sidecar)) if sidecar in names else {}
                with archive.open(member) as inner:
                    yield from lines(inner, posixpath.join(name, path), file.size, described)

    def _lines(self, stream: IO[bytes], records: Records, stored: int) -> Iterator[Piece]:
        limit, number, total = self._unpacker.limit, 0, 0
        backlog = _Backlog(records)
        while line := stream.readline(limit + 1):
            number, total = number + 1, total + len(line)
            try:
                if total > limit:
                    check_inflation(total, stored, limit)
                    if len(line) > limit:
                        raise too_large("the line is longer than", limit)
                pieces = [] if line.isspace() else self._decode(line, number, records, backlog)
            except Unreadable as error:
                raise records.error(number, error) from None
            yield from pieces
        yield from backlog.flush()
        if not total:
            _log.warning("%s is empty", records.file)

    def _decode(
        self, line: bytes, number: int, records: Records, backlog: "_Backlog"
    ) -> list[Piece]:
        """Return the pieces that a line completes. None of them refers to the parser's memory."""
        is_short = len(line) < _SHORT_LINE
        try:
            parsed: Any = self._parser.parse(line, is_short)
        except (ValueError, RuntimeError):
            parsed = _parse_leniently(line)
        pieces = []
        listed = parsed if isinstance(parsed, simdjson.Array | list) else [parsed]
        for record in listed:
            is_batch = records.is_batch(record)
            if is_batch and not is_short:
                pieces += backlog.flush() + records.batch(record, number)
            else:
                plain = record if type(record) is dict else record.as_dict()
                pieces += backlog.add(plain, is_batch, number, len(line) // len(listed))
        return pieces


class _Backlog:
    """Single steps, or short batches, that wait to be decoded together."""

    def __init__(self, records: Records) -> None:
        self._records, self._are_batches, self._bytes = records, False, 0
        self._waiting: list[Any] = []
        self._places: list[int] = []

    def add(self, record: Any, is_batch: bool, place: int, size: int) -> list[Piece]:
        due = is_batch != self._are_batches or self._bytes > _BYTES_IN_BACKLOG
        pieces = self.flush() if due else []
        self._are_batches, self._bytes = is_batch, self._bytes + size
        self._waiting.append(record)
        self._places.append(place)
        return pieces

    def flush(self) -> list[Piece]:
        waiting, places = self._waiting, self._places
        self._waiting, self._places, self._bytes = [], [], 0
        decode = self._records.short_batches if self._are_batches else self._records.steps
        return list(decode(waiting, places)) if waiting else []


def _parse_leniently(line: bytes) -> Any:
    """Parse what Python writes and JSON forbids, such as ``-Infinity``, or say what is wrong."""
    try:
        return json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unreadable(
            "this is not UTF-8 text, Parquet, a zip or a Unity demonstration"
        ) from None
    except RecursionError:
        raise Unreadable("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        if text in ("{", "[") and line.endswith(b"\n"):
            cause = "the JSON is spread over lines, but each line should hold a whole object"
        elif error.msg != "Extra data" and (
            error.pos >= len(text) - 5 or error.msg.startswith("Unterminated")
        ):
            cause = "the line is cut off" if text[:1] in "{[" else "this is not JSON"
        else:
            cause = f"this is not JSON ({error.msg.lower()} at column {error.colno:,})"
        raise Unreadable(cause) from None
    except ValueError as error:
        raise Unreadable(f"this is not JSON ({error})") from None
