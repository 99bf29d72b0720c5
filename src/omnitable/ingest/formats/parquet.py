"""Parquet files, split by row groups."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq

from omnitable.ingest.formats.base import BLOCK_BYTES, STRETCH_BYTES, Block, Format, Input, Stretch, whole_file
from omnitable.ingest.formats.streams import open_raw


@contextmanager
def _open(file: Input) -> Iterator[pq.ParquetFile]:
    with open_raw(file.location) as raw:
        # Spark's INT96 times reach beyond what nanoseconds can hold.
        yield pq.ParquetFile(
            raw,
            pre_buffer=False,
            buffer_size=BLOCK_BYTES,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )


def split(file: Input) -> list[Stretch]:
    if file.source.size <= STRETCH_BYTES // 2:
        return whole_file(file)
    with _open(file) as parquet:
        sizes = [parquet.metadata.row_group(group).total_byte_size for group in range(parquet.num_row_groups)]
    stretches, start, size, total = [], 0, 0, max(1, sum(sizes))
    for group, group_size in enumerate(sizes, 1):
        size += group_size
        if size >= STRETCH_BYTES or group == len(sizes):
            stretches.append(Stretch(file, start, group, file.source.size * size // total))
            start, size = group, 0
    return stretches or whole_file(file)


def read(stretch: Stretch) -> Iterator[Block]:
    position = 1
    with _open(stretch.file) as parquet:
        for group in range(stretch.start, parquet.num_row_groups if stretch.stop is None else stretch.stop):
            metadata = parquet.metadata.row_group(group)
            rows = min(16_384, max(1, metadata.num_rows * 2 * BLOCK_BYTES // max(1, metadata.total_byte_size)))
            for batch in parquet.iter_batches(rows, row_groups=[group], use_threads=False):
                yield Block.of_arrow(batch, position)
                position += len(batch)


FORMAT = Format(read, split)
