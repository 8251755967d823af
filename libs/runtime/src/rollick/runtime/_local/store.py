"""Shared memory for large values, with a file on disk for what does not fit."""

import bisect
import errno
import mmap
import os
from typing import Any, NamedTuple

from rollick.runtime._platform import discard, nameless_file, reserve
from rollick.runtime.exceptions import OutOfDiskError

_ALIGNMENT = mmap.ALLOCATIONGRANULARITY


class Block(NamedTuple):
    """Where a value lies. The hub owns ``id``, and reuses the place once nobody holds it."""

    id: int
    on_disk: bool
    offset: int
    size: int


class Store:
    """A node's view of the two files, which every node has open."""

    def __init__(self, memory: int, disk: int, capacity: int) -> None:
        self.files, self.capacity = (memory, disk), capacity
        self._mappings: dict[bool, Any] = {}

    @classmethod
    def create(cls, capacity: int) -> "Store":
        """Make the files, which take no room until they are used."""
        memory = nameless_file(in_memory=True)
        os.ftruncate(memory, capacity)
        return cls(memory, nameless_file(in_memory=False), capacity)

    def view(self, block: Block, keepsake: object) -> memoryview:
        """Return a block's bytes. ``keepsake`` lives as long as any view of them."""
        kind: Any
        mapping, kind = self._mappings.get(block.on_disk) or (b"", None)
        if len(mapping) < block.offset + block.size:
            import ctypes

            # Mapped whole: each new mapping takes a descriptor, and faults on every page again.
            file = self.files[block.on_disk]
            mapping = mmap.mmap(file, os.fstat(file).st_size)
            kind = type("Window", (ctypes.c_ubyte * len(mapping),), {})
            self._mappings[block.on_disk] = mapping, kind
        window = kind.from_buffer(mapping)
        window.keepsake = keepsake
        return memoryview(window).cast("B")[block.offset : block.offset + block.size]

    def close(self) -> None:
        """Close the files. Views that are still in use keep their part."""
        self._mappings.clear()
        for fd in self.files:
            os.close(fd)


class FreeSpace:
    """The unused ranges of a file. The lowest that fits is taken, so warm pages are reused."""

    def __init__(self, size: int) -> None:
        self._ranges = [(0, size)]

    def take(self, size: int) -> int | None:
        """Return the offset of ``size`` bytes, or ``None`` if no range is long enough."""
        for index, (start, end) in enumerate(self._ranges):
            if end - start >= size:
                self._ranges[index : index + 1] = (
                    [(start + size, end)] if end - start > size else []
                )
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        """Free a range, joining it to its neighbours."""
        ranges, end = self._ranges, start + size
        first = last = bisect.bisect(ranges, (start, end))
        if last < len(ranges) and ranges[last][0] == end:
            end, last = ranges[last][1], last + 1
        if first and ranges[first - 1][1] == start:
            start, first = ranges[first - 1][0], first - 1
        ranges[first:last] = [(start, end)]


class Allocator:
    """The hub's record of which parts of the store are in use."""

    def __init__(self, store: Store) -> None:
        self.blocks: dict[int, Block] = {}
        self._store, self._reserved, self._disk_length = store, 0, 0
        self._memory, self._disk = FreeSpace(store.capacity), FreeSpace(1 << 62)

    def allocate(self, block_id: int, size: int) -> Block:
        """Find room in memory or else on disk.

        Raises:
            OutOfDiskError: If there is none.
        """
        size += -size % _ALIGNMENT
        offset = self._in_memory(size)
        place = (False, offset) if offset is not None else (True, self._on_disk(size))
        block = self.blocks[block_id] = Block(block_id, *place, size)
        return block

    def free(self, block_id: int) -> None:
        """Make a block's place available again."""
        _, on_disk, offset, size = self.blocks.pop(block_id)
        (self._disk if on_disk else self._memory).give_back(offset, size)
        if on_disk:
            discard(self._store.files[1], offset, size)

    def _in_memory(self, size: int) -> int | None:
        offset = self._memory.take(size)
        if offset is not None and offset + size > self._reserved:
            try:
                reserve(self._store.files[0], self._reserved, offset + size - self._reserved)
            except OSError:
                self._memory.give_back(offset, size)
                return None
            self._reserved = offset + size
        return offset

    def _on_disk(self, size: int) -> int:
        offset = self._disk.take(size) or 0
        try:
            reserve(self._store.files[1], offset, size)
            if offset + size > self._disk_length:
                # Doubled, with a hole that takes no room, so that nodes seldom map it anew.
                os.ftruncate(self._store.files[1], 2 * (offset + size))
                self._disk_length = 2 * (offset + size)
        except OSError as error:
            self._disk.give_back(offset, size)
            discard(self._store.files[1], offset, size)
            raise OutOfDiskError(
                f"An object of {size:,} bytes fits neither in the store's {self._store.capacity:,} "
                f"nor in the temporary folder ({os.strerror(error.errno or errno.ENOSPC)}). "
                "Drop some refs, raise object_store_memory, or point TMPDIR at a larger disk."
            ) from None
        return offset
