"""Where records come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rollick.streaming.dataflow._state import digest

_RECORDS_PER_BATCH = 1024
_BYTES_PER_BATCH = 64 << 10
_LONGEST_LINE = 64 << 20


class Source(ABC):
    """Records that can be read again from a saved position. Subclass it for your own."""

    @abstractmethod
    def read(self, part: int, parts: int, position: Any) -> Iterator[tuple[Iterable[Any], Any]]:
        """Yield batches of records, each with the position from which reading would go on.

        From the same position it must give the same records. No checkpoint can be taken while it
        waits for data, so it should then yield an empty batch now and then.

        Args:
            part: Which share of the records to read.
            parts: How many shares there are: the source's parallelism.
            position: One that was yielded before, or ``None`` to start at the beginning.
        """

    def identity(self) -> str:
        """Return something that changes when saved positions would no longer mean the same."""
        return type(self).__name__

    def _share(self, part: int, parts: int) -> "Source":
        """Return what one reader needs of this source."""
        return self


class Collection(Source):
    """The items of a sequence, in consecutive shares."""

    def __init__(self, items: Sequence[Any], *, is_share: bool = False) -> None:
        self._items, self._is_share = items, is_share

    def read(self, part: int, parts: int, position: Any) -> Iterator[tuple[Iterable[Any], Any]]:
        """Yield slices."""
        items = self._share(part, parts)._items
        for start in range(position or 0, len(items), _RECORDS_PER_BATCH):
            yield items[start : start + _RECORDS_PER_BATCH], start + _RECORDS_PER_BATCH

    def identity(self) -> str:
        """Return the length, and a digest of the items."""
        items = self._items
        return repr(items) if isinstance(items, range) else f"{len(items)} items {digest(items)}"

    def _share(self, part: int, parts: int) -> "Collection":
        if self._is_share or parts == 1:
            return self
        count = len(self._items)
        return Collection(
            self._items[count * part // parts : count * (part + 1) // parts], is_share=True
        )


class TextFiles(Source):
    """The lines of UTF-8 files. Each reader takes the lines that start in its part of each file."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = [(file, file.stat()) for file in files]

    def read(self, part: int, parts: int, position: Any) -> Iterator[tuple[Iterable[Any], Any]]:
        """Yield lines without their endings. A position is a file's index and an offset."""
        first, offset = position or (0, None)
        for index, (file, facts) in enumerate(self._files[first:], first):
            start, end = (facts.st_size * share // parts for share in (part, part + 1))
            with file.open("rb") as opened:
                if offset is None and start:
                    opened.seek(start - 1)
                    opened.readline(_LONGEST_LINE)
                else:
                    opened.seek(offset or 0)
                while (at := opened.tell()) < end:
                    block = opened.read(min(_BYTES_PER_BATCH, end - at) - 1)
                    yield (
                        _lines(block, opened.readline(_LONGEST_LINE), file, at),
                        (index, opened.tell()),
                    )
            offset = None

    def identity(self) -> str:
        """Return each file's path, size and time of change."""
        return repr([(str(file), facts.st_size, facts.st_mtime_ns) for file, facts in self._files])


def _lines(block: bytes, rest_of_line: bytes, file: Path, offset: int) -> list[str]:
    if len(rest_of_line) == _LONGEST_LINE:
        raise ValueError(f"{file} has a line of over {_LONGEST_LINE >> 20} MiB")
    if not block + rest_of_line:
        raise ValueError(f"{file} has become shorter")
    try:
        text = (block + rest_of_line).decode("utf-8" if offset else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8, at byte {offset + error.start}") from None
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
