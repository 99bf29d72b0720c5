"""Parquet files, split by row groups."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, Format, Input, Stretch, whole_file
from omnitable.ingest.formats.columnar import blocks_of, rows_in_block
from omnitable.ingest.formats.streams import compression_of, open_raw, open_seekable
from omnitable.model.types import to_mask, whole

#: A dictionary hides how large rows are, so a few are read first to find out.
FIRST_ROWS = 32


@contextmanager
def _open(file: Input, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    with open_seekable(file) as stream:
        yield pq.ParquetFile(
            pa.PythonFile(stream, "r"),
            pre_buffer=False,
            buffer_size=max(limits.BLOCK_BYTES, 4096),
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )


def split(file: Input) -> list[Stretch]:
    if file.source.size <= limits.STRETCH_BYTES // 4:
        return whole_file(file)
    with open_raw(file) as raw:
        if compression_of(raw):
            return whole_file(file)
    with _open(file) as parquet:
        sizes = [parquet.metadata.row_group(group).total_byte_size for group in range(parquet.num_row_groups)]
    stretches, start, size, total = [], 0, 0, max(1, sum(sizes))
    for group, group_size in enumerate(sizes, 1):
        size += group_size
        if size >= limits.STRETCH_BYTES or group == len(sizes):
            stretches.append(Stretch(file, start, group, file.source.size * size // total))
            start, size = group, 0
    return stretches or whole_file(file)


def read(stretch: Stretch) -> Iterator[Block]:
    position = 1
    with _open(stretch.file) as parquet:
        groups = range(stretch.start, parquet.num_row_groups if stretch.stop is None else stretch.stop)
        rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
        for batch in _batches(stretch.file, parquet, groups) if rows else ():
            for block in blocks_of(batch, position):
                block.progress = stretch.size * len(block.positions) // rows
                yield block
            position += len(batch)


def _batches(file: Input, parquet: pq.ParquetFile, groups: range) -> Iterator[pa.RecordBatch]:
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    old_times = [leaf.name for leaf in leaves if leaf.physical_type == "INT96" and leaf.path == leaf.name]
    nanoseconds, rows, size = pa.table({}), 0, 0
    if old_times:
        with _open(file, "ns") as again:
            nanoseconds = again.read_row_groups(groups, old_times, use_threads=False)
    for batch in parquet.iter_batches(FIRST_ROWS, row_groups=groups, use_threads=False):
        for name in old_times:
            exact = _exact_times(batch[name], whole(nanoseconds[name].slice(rows, len(batch))))
            batch = batch.set_column(batch.schema.get_field_index(name), name, exact)
        yield batch
        rows, size = rows + len(batch), size + batch.nbytes
        parquet.reader.set_batch_size(min(rows_in_block(len(batch), batch.nbytes), rows_in_block(rows, size)))


def _exact_times(micros: pa.Array, nanos: pa.Array) -> pa.Array:
    """An INT96 time may need the precision of nanoseconds or the range of microseconds. Arrow picks blindly."""
    coarse, fine = (times.cast(pa.int64()).fill_null(0).to_numpy() for times in (micros, nanos))
    rest, is_far = fine - coarse * 1000, np.abs(coarse) > (1 << 63) // 1000
    if rest[~is_far].any() and not is_far.any():
        return nanos
    if rest[~is_far].any():
        raise BadFile("a column of INT96 times needs both nanoseconds and years beyond 2262, and no type has both")
    # Spark lets its largest times overflow to a negative day and time of day, which Arrow reads as unsigned.
    excess = np.uint64(((1 << 32) * 86_400_000_000 + (1 << 64) // 1000) % (1 << 64)).astype(np.int64)
    mended = np.where(is_far & (rest == (1 << 64) % 1000), coarse - excess, coarse)
    return pa.array(mended, micros.type, mask=to_mask(micros.is_null()))


FORMAT = Format(read, split)
