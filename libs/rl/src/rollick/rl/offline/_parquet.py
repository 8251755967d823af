"""Parquet: one step, one batch or one episode in each row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rollick.rl.checkpoint import DEFAULT_POLICY
from rollick.rl.offline._arrow import from_arrow, to_arrow
from rollick.rl.offline._errors import Unreadable, check_inflation, located, too_large
from rollick.rl.offline._metadata import PARQUET_KEY, decode_descriptions
from rollick.rl.offline._packed import Unpacker
from rollick.rl.offline._paths import File
from rollick.rl.offline._pieces import UNDESCRIBED, Naming, Piece
from rollick.rl.offline._records import Records

_READ_WHOLE = 2**20
_BYTES_AT_ONCE = 2**22
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}


def parquet_pieces(
    file: File, stream: IO[bytes], naming: Naming, unpacker: Unpacker
) -> Iterator[Piece]:
    """Read a file, a few megabytes at a time."""
    with located(str(file), pa.ArrowException, OSError, ValueError, TypeError):
        small = file.size <= _READ_WHOLE
        parquet = pq.ParquetFile(
            pa.BufferReader(stream.read()) if small else stream,
            buffer_size=0 if small else _READ_WHOLE,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        if not parquet.metadata.num_rows:
            return
        schema = parquet.schema_arrow
        ours = (schema.metadata or {}).get(PARQUET_KEY)
        described = decode_descriptions(ours) if ours else {DEFAULT_POLICY: UNDESCRIBED}
        policy_id, description = next(iter(described.items()))
        records = Records(str(file), "row", naming, unpacker)
        whole_records = schema.names == ["item"] or "type" in schema.names
        names = {} if whole_records else naming.match(schema.names)

        first = 1
        for batch in _batches(parquet, [*names.values()] or schema.names, unpacker.limit):
            places = range(first, first + batch.num_rows)
            first = places.stop
            if whole_records:
                yield from _whole_records(batch.to_pylist(), places, records)
                continue
            for part, at in _by_policy(batch, places, names.get("policies")):
                try:
                    columns = {
                        name: from_arrow(part.field(theirs), part.column(theirs), name, records)
                        for name, theirs in names.items()
                    }
                except Unreadable as error:
                    raise records.error(at[error.row], error) from None
                yield from Piece(columns, str(file), "row", at, policy_id, description).by_policy()


def encode_parquet(columns: Mapping[str, NDArray[Any]], described: bytes) -> Any:
    """Return a file's contents."""
    fields, arrays = zip(*(to_arrow(name, one) for name, one in columns.items()), strict=True)
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields, {PARQUET_KEY: described}))
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    return memoryview(sink.getvalue())


def _batches(parquet: Any, names: list[str], limit: int) -> Iterator[pa.RecordBatch]:
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        inflated = stored = 0
        for at in range(group.num_columns):
            chunk = group.column(at)
            width = _WIDTHS.get(chunk.physical_type, 8)
            if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
                width = parquet.schema.column(at).length
            inflated += max(chunk.total_uncompressed_size, chunk.num_values * width)
            stored += chunk.total_compressed_size
        check_inflation(inflated, stored, limit)
        if inflated > limit * max(group.num_rows, 1):
            raise too_large("a row inflates past", limit)
        rows = max(1, group.num_rows * _BYTES_AT_ONCE // max(inflated, 1))
        rows = min(rows, max(group.num_rows, 1))
        yield from parquet.iter_batches(rows, [index], names, use_threads=False)


def _by_policy(
    batch: pa.RecordBatch, places: range, column: str | None
) -> Iterator[tuple[pa.RecordBatch, Sequence[int]]]:
    """Split the rows before decoding them, since each policy has shapes of its own."""
    groups: dict[Any, list[int]] = {}
    for row, policy_id in enumerate(batch.column(column).to_pylist() if column else ()):
        groups.setdefault(policy_id, []).append(row)
    if len(groups) < 2:
        yield batch, places
        return
    for rows in groups.values():
        yield batch.take(rows), [places[row] for row in rows]


def _whole_records(rows: list[dict[str, Any]], places: range, records: Records) -> Iterator[Piece]:
    for row, place in zip(rows, places, strict=True):
        try:
            if "item" in row:
                yield records.episode(row["item"], place)
            elif records.is_batch(row):
                batches = row.get("policy_batches") or {}
                # Arrow gives every row a place for each policy that any row has.
                for absent in [name for name, batch in batches.items() if batch is None]:
                    del batches[absent]
                yield from records.batch(row, place)
            else:
                yield from records.steps([row], [place])
        except Unreadable as error:
            raise records.error(place, error) from None
