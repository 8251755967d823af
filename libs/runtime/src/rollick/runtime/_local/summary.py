"""The table that ``memory_summary`` returns."""

import gc
from collections import defaultdict
from contextlib import suppress
from typing import TypeAlias

from rollick.runtime._local.ids import HUB, owner_of
from rollick.runtime._local.node import Node
from rollick.runtime._local.packing import size_of
from rollick.runtime._local.store import Block

# An id, its uses on one node, and if that node has the value, its size and where it lies.
_Row: TypeAlias = tuple[int, int, int | None, str]

_MOST_ROWS = 1000
_SECONDS_TO_ANSWER = 2


def objects_of(node: Node) -> list[_Row]:
    """Return what one node holds."""
    rows: list[_Row] = []
    for object_id, uses in node.ledger.uses.items():
        payload = node.values.get(object_id)
        block = payload[1] if type(payload) is tuple and type(payload[1]) is Block else None
        place = "inline" if block is None else "disk" if block.on_disk else "shared memory"
        rows.append(
            (object_id, uses, size_of(payload) if object_id in node.values else None, place)
        )
    return rows


def describe(node: Node) -> str:
    """Ask every node what it holds, and lay that out, largest first."""
    gc.collect()
    names, blocks, actors, capacity = node.ask(HUB, "census")
    holders: dict[int, list[str]] = defaultdict(list)
    values: dict[int, tuple[int, str]] = {}
    for number, name in names.items():
        # One that has died, or is stuck in native code, is left out.
        with suppress(TimeoutError):
            for object_id, uses, size, place in node.ask(
                number, "objects", timeout=_SECONDS_TO_ANSWER
            ):
                holders[object_id] += [name] if uses else []
                if size is not None:
                    values[object_id] = size, place

    def row(object_id: int) -> list[str]:
        size, place = values.get(object_id, (0, "pending"))
        if block := blocks.get(object_id):
            size, place = block.size, "block on disk" if block.on_disk else "block in memory"
        owner = names.get(owner_of(object_id), "dead")
        place = f"actor {actors[object_id]}" if object_id in actors else place
        return [f"{object_id:016x}", f"{size:,}", place, owner, ", ".join(holders[object_id])]

    rows = sorted(map(row, holders), key=lambda cells: -int(cells[1].replace(",", "")))
    table = [["ID", "BYTES", "KIND", "OWNER", "HELD BY"], *rows[:_MOST_ROWS]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    in_memory, on_disk = (
        sum(block.size for block in blocks.values() if block.on_disk == disk)
        for disk in (False, True)
    )
    total = (
        f"{len(holders.keys() - blocks.keys() - actors.keys()):,} objects. Shared memory: "
        f"{in_memory:,} of {capacity:,} bytes. Disk: {on_disk:,} bytes."
    )
    return "\n".join([*lines, total])
