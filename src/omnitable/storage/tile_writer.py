"""Writing columns as tiles."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from omnitable.model import names
from omnitable.model.entries import StoredFile, Tile
from omnitable.model.units import KB
from omnitable.storage.store import Store, checksum

#: A column is wide from this many bytes a row.
WIDE_BYTES = 200
#: Wide columns get small row groups, so that a few rows can be read without their neighbours.
WIDE_GROUP_BYTES = 256 * KB
NARROW_GROUP_ROWS = 32_768
NARROW_TILE_COLUMNS = 128
#: Below this, a file of its own costs a column more than it saves.
SMALL_COLUMN_BYTES = 64 * KB


def write_tiles(store: Store, table: pa.Table, columns: Sequence[int], start: int) -> list[Tile]:
    """Store `table`, whose columns have the given ids, as the rows from `start` on."""
    sizes = [column.nbytes for column in table.columns]
    threshold = max(WIDE_BYTES * len(table), SMALL_COLUMN_BYTES)
    narrow = [at for at, size in enumerate(sizes) if size < threshold]
    groups = [
        ([at], max(1, len(table) * WIDE_GROUP_BYTES // size), True)
        for at, size in enumerate(sizes)
        if size >= threshold
    ]
    groups += [
        (narrow[first : first + NARROW_TILE_COLUMNS], NARROW_GROUP_ROWS, False)
        for first in range(0, len(narrow), NARROW_TILE_COLUMNS)
    ]
    tiles = []
    for members, group_rows, wide in groups:
        data = _encode(table.select(members), group_rows, wide)
        tiles.append(
            Tile(
                store.add("tiles", ".parquet", data),
                checksum(data[len(data) - footer_length(data[-8:].to_pybytes()) :]),
                start,
                start + len(table),
                tuple(columns[at] for at in members),
                sum(sizes[at] for at in members),
            )
        )
    return tiles


def write_records(store: Store, folder: str, table: pa.Table) -> StoredFile:
    """Store a small side table, such as errors or rejects, that is always read whole."""
    return store.add(folder, ".parquet", _encode(table, NARROW_GROUP_ROWS, wide=True))


def footer_length(last_eight: bytes) -> int:
    return int.from_bytes(last_eight[:4], "little") + 8


def _encode(table: pa.Table, group_rows: int, wide: bool) -> pa.Buffer:
    narrow = [] if wide else table.schema
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=group_rows,
        compression="zstd",
        compression_level=1,
        use_dictionary=[field.name for field in narrow if field.type == pa.string() and _repeats(table[field.name])],
        column_encoding={f.name: "DELTA_BINARY_PACKED" for f in narrow if f.name == names.SOURCE_POSITION},
        write_statistics=[field.name for field in narrow if pa.types.is_primitive(field.type)],
        write_page_checksum=True,
    )
    return sink.getvalue()


def _repeats(values: pa.ChunkedArray) -> bool:
    sample = values.slice(0, 256)
    return len(sample.unique()) * 2 <= len(sample)
