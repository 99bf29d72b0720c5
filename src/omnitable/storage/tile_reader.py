"""Reading chosen rows and columns of one tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from omnitable.model.entries import StoredFile, Tile
from omnitable.model.rows import Indices
from omnitable.storage.store import Store, checksum
from omnitable.storage.tile_writer import footer_length


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    #: The first row of each row group, then the number of rows.
    group_starts: Indices
    #: The first Parquet leaf of each column, then the number of leaves.
    leaf_starts: list[int]


@lru_cache(maxsize=1024)
def read_footer(store: Store, file: StoredFile, expected_checksum: str) -> Footer:
    # Pages carry their own checksums. The footer has none, so the catalog keeps one.
    with store.open(file.path) as stream:
        if stream.size() != file.size:
            raise ValueError(f"it has {stream.size():,} bytes instead of {file.size:,}")
        length = min(footer_length(stream.read_at(8, file.size - 8)), file.size)
        data = stream.read_at(length, file.size - length)
    if checksum(data) != expected_checksum:
        raise ValueError("its footer's checksum differs")
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(b"PAR1" + data), arrow_extensions_enabled=True)
    metadata = reader.metadata
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    leaves = list(accumulate(map(_count_leaves, reader.schema_arrow.types), initial=0))
    return Footer(metadata, np.cumsum([0, *sizes]), leaves)


def read_tile(store: Store, tile: Tile, columns: Sequence[int], rows: Indices) -> dict[int, pa.ChunkedArray]:
    """The cells of the ascending table-wide `rows`, by column id. Only row groups that hold one are decoded."""
    places = sorted(tile.columns.index(column) for column in columns)
    local = rows - tile.start
    contiguous = local[-1] - local[0] + 1 == len(local)
    with store.reading(tile.file.path):
        footer = read_footer(store, tile.file, tile.footer_checksum)
        starts = footer.group_starts
        counts = np.diff(np.searchsorted(local, starts))
        groups = np.flatnonzero(counts)
        sizes = starts[groups + 1] - starts[groups]
        leaves = [leaf for at in places for leaf in range(footer.leaf_starts[at], footer.leaf_starts[at + 1])]
        with store.open(tile.file.path) as stream:
            reader = pq.ParquetReader()
            reader.open(
                stream, metadata=footer.metadata, page_checksum_verification=True, arrow_extensions_enabled=True
            )
            table = reader.read_row_groups(groups.tolist(), column_indices=leaves, use_threads=False)
        if len(table) != sizes.sum():
            raise ValueError("a row group has the wrong number of rows")
    if contiguous:
        table = table.slice(local[0] - starts[groups[0]], len(local))
    else:
        skipped = starts[groups] - (np.cumsum(sizes) - sizes)
        wanted = np.zeros(len(table), dtype=bool)
        wanted[local - np.repeat(skipped, counts[groups])] = True
        table = table.filter(pa.array(wanted))
    return {tile.columns[at]: values for at, values in zip(places, table.columns, strict=True)}


def read_records(store: Store, file: StoredFile) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(store.read(file))).read(use_threads=False)


def _count_leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1
