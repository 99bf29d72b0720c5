"""Arrow's IPC formats: the file, also called Feather, and the stream that Hugging Face datasets are cached in."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

import pyarrow as pa

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, Format, Input, Stretch, whole_file
from omnitable.ingest.formats.columnar import blocks_of
from omnitable.ingest.formats.streams import open_raw, open_seekable

_FILE_MARK = b"ARROW1"
_END_OF_STREAM = bytes(4)
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def split(file: Input) -> list[Stretch]:
    """Ranges of record batches. A stream has no list of them."""
    size = file.source.size
    with open_raw(file) as raw:
        if size <= limits.STRETCH_BYTES or raw.read(len(_FILE_MARK)) != _FILE_MARK:
            return whole_file(file)
        batches = pa.ipc.open_file(raw).num_record_batches
    parts = max(1, min(batches, -(-size // limits.STRETCH_BYTES)))
    edges = [batches * part // parts for part in range(parts + 1)]
    return [Stretch(file, start, stop, size // parts) for start, stop in pairwise(edges)]


def read(stretch: Stretch) -> Iterator[Block]:
    position = 1
    with open_seekable(stretch.file) as stream:
        for batch in _batches(stream, stretch):
            for block in blocks_of(batch, position):
                block.progress = block.size
                yield block
            position += len(batch)


def _batches(stream: IO[bytes], stretch: Stretch) -> Iterator[pa.RecordBatch]:
    is_file = stream.read(len(_FILE_MARK)) == _FILE_MARK
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream, options=_OPTIONS)
        yield from map(reader.get_batch, range(stretch.start, stretch.stop or reader.num_record_batches))
        return
    yield from pa.ipc.open_stream(stream, options=_OPTIONS)
    # Arrow takes the end of the file for the end of the stream, and does not look past the stream's end.
    if stream.read(1):
        raise BadFile("there is more in it after the end of its Arrow stream")
    stream.seek(-8, os.SEEK_END)
    if stream.read() != b"\xff" * 4 + _END_OF_STREAM:
        raise BadFile("it is cut short: its Arrow stream has no end marker")


FORMAT = Format(read, split)
