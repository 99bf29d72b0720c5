"""JSON Lines.

Python's parser decides what a record means and what its types are. Arrow's, which is much faster, gets a block only
with those types spelled out, and is trusted only where it cannot have changed a value.
"""

import codecs
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from omnitable.ingest.formats.base import (
    BLOCK_BYTES,
    MOST_RECORD_BYTES,
    STRETCH_BYTES,
    BadFile,
    Block,
    Format,
    Input,
    Reject,
    Stretch,
    whole_file,
)
from omnitable.ingest.formats.json_values import parse_record
from omnitable.ingest.formats.streams import compression_of, open_bytes, open_raw
from omnitable.ingest.shape import EXACT_IN_FLOAT, Shape, type_at
from omnitable.model.types import whole

#: The first block is small: it is there to learn the types.
FIRST_BLOCK_BYTES = 32 * 1024
_EXACT = (pa.null(), pa.bool_(), pa.int64(), pa.float64())


def split(file: Input) -> list[Stretch]:
    """Byte ranges. A line belongs to the range in which it starts."""
    size = file.source.size
    if size <= STRETCH_BYTES or file.encoding:
        return whole_file(file)
    with open_raw(file.location) as raw:
        if compression_of(raw):
            return whole_file(file)
    parts = -(-size // STRETCH_BYTES)
    edges = [size * part // parts for part in range(parts + 1)]
    return [Stretch(file, start, stop, stop - start) for start, stop in pairwise(edges)]


def read(stretch: Stretch) -> Iterator[Block]:
    shape, schema, lines = Shape(), None, 0
    with open_bytes(stretch.file) as (stream, tell):
        for data in _whole_lines(stream, stretch):
            block = _parse_known(data, schema, lines) if schema else None
            if block is None:
                block = _parse_exactly(data, lines)
                shape.add_values(block.records())
                schema = _exact_schema(shape)
            lines, block.offset = block.end, tell() - stretch.start
            yield block


def _whole_lines(stream: IO[bytes], stretch: Stretch) -> Iterator[bytes]:
    offset, size = stretch.start, FIRST_BLOCK_BYTES
    if offset:
        stream.seek(offset - 1)
        offset += len(_rest_of_line(stream)) - 1
    while stretch.stop is None or offset < stretch.stop:
        data = stream.read(size if stretch.stop is None else min(size, stretch.stop - offset))
        if not data:
            return
        if not data.endswith(b"\n"):
            data += _rest_of_line(stream)
        yield data if offset else data.removeprefix(codecs.BOM_UTF8)
        offset, size = offset + len(data), BLOCK_BYTES


def _rest_of_line(stream: IO[bytes]) -> bytes:
    line = stream.readline(MOST_RECORD_BYTES + 1)
    if len(line) > MOST_RECORD_BYTES:
        raise BadFile(f"it has a line of more than {MOST_RECORD_BYTES >> 20} MiB, which is the limit for one record")
    return line


def _parse_exactly(data: bytes, lines_before: int) -> Block:
    records, positions, kept, rejects = [], [], [], []
    notes: Counter[str] = Counter()
    lines = data.removesuffix(b"\n").split(b"\n")
    for position, line in enumerate(lines, lines_before + 1):
        line = line.removesuffix(b"\r")
        if not line or line.isspace():
            continue
        try:
            # Files that were joined with `cat` have a byte order mark in the middle.
            records.append(parse_record(line.removeprefix(codecs.BOM_UTF8), notes))
            positions.append(position)
            kept.append(line)
        except ValueError as error:
            rejects.append(Reject(position, str(error), line))
    end = lines_before + len(lines)
    return Block.of_records(records, positions, raw=kept.__getitem__, rejects=rejects, end=end, notes=notes)


def _exact_schema(shape: Shape) -> pa.Schema | None:
    """The types seen so far, if Arrow can parse into them without changing a value."""
    record = pa.struct({name: field.resolve((name,)) for name, field in (shape.fields or {}).items()})
    for path, part in shape.walk():
        kind = type_at(record, path)
        if kind is None or not (kind in _EXACT or kind.num_fields or (kind == pa.string() and part.is_plain_text())):
            return None
    return pa.schema(record)


def _parse_known(data: bytes, schema: pa.Schema, lines_before: int) -> Block | None:
    codes = np.frombuffer(data, dtype=np.uint8)
    ends = np.flatnonzero(codes == 10)
    if not data.endswith(b"\n"):
        ends = np.append(ends, len(data))
    starts = np.concatenate([[0], ends[:-1] + 1])
    ends = ends - ((ends > starts) & (codes[ends - 1] == 13))
    filled = np.flatnonzero(ends > starts)
    # With braces at both ends of every line no object can span two, so as many rows as lines means one a line.
    if not len(filled) or (codes[starts[filled]] != 123).any() or (codes[ends[filled] - 1] != 125).any():
        return None
    try:
        table = pa.json.read_json(
            pa.BufferReader(data),
            pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    columns = {name: whole(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    if len(table) != len(filled) or any(map(_may_be_rounded, columns.values())):
        return None
    return Block(
        filled + lines_before + 1,
        cache(lambda: _parse_exactly(data, lines_before).records()),
        columns,
        raw=lambda at: data[starts[filled[at]] : ends[filled[at]]],
        end=lines_before + len(ends),
    )


def _may_be_rounded(array: pa.Array) -> bool:
    """A large float may have been written as an integer."""
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= EXACT_IN_FLOAT


FORMAT = Format(read, split)
