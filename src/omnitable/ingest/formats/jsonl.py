"""JSON Lines, and other JSON once it has been turned into lines.

Python's parser decides what a record means and what its types are. Arrow's, which is much faster, gets a block only
with those types spelled out, and is trusted only where it cannot have changed a value.
"""

import codecs
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from omnitable.ingest import limits
from omnitable.ingest.convert import to_json
from omnitable.ingest.formats.base import BadFile, Block, BlockBuilder, Chunk, Format, Input, Stretch, whole_file
from omnitable.ingest.formats.json_documents import as_lines, is_document
from omnitable.ingest.formats.json_values import is_unfinished, parse_value
from omnitable.ingest.formats.streams import compression_of, open_raw, open_text, rest_of_line, text_head
from omnitable.ingest.shape import EXACT_IN_FLOAT, Shape
from omnitable.model.types import whole
from omnitable.model.units import KB

_HEAD_BYTES = 256 * KB
_ARRAY_HINT = ". If it is one JSON array, pass --format json"


def split(file: Input) -> list[Stretch]:
    """Byte ranges. A line belongs to the range in which it starts."""
    size = file.source.size
    if size <= limits.STRETCH_BYTES or file.reading.encoding or file.reading.records or _document_start(file):
        return whole_file(file)
    with open_raw(file) as raw:
        if compression_of(raw):
            return whole_file(file)
    parts = -(-size // limits.STRETCH_BYTES)
    edges = [size * part // parts for part in range(parts + 1)]
    return [Stretch(file, start, stop, stop - start) for start, stop in pairwise(edges)]


def chunks(stretch: Stretch) -> Iterator[Chunk]:
    opening = _document_start(stretch.file) if stretch.stop is None else None
    with open_text(stretch.file) as (stream, tell):
        for data in as_lines(stream, opening == b"[") if opening else _whole_lines(stream, stretch):
            yield Chunk(data, tell())


def read(stretch: Stretch) -> Iterator[Block]:
    parser, offset = _Parser(_records_field(stretch.file)), stretch.start
    for chunk in stretch.chunks or chunks(stretch):
        for block in parser.parse(chunk.data):
            if not stretch.chunks:
                block.progress, offset = chunk.offset - offset, chunk.offset
            yield block
        if not chunk.data.endswith(b"\n") and is_unfinished(chunk.data.rpartition(b"\n")[2]):
            raise BadFile(
                "it is cut short, in the middle of its last record. Copy it again or, to take the rest and reject "
                "that record, end the file with a line break"
            )


def _records_field(file: Input) -> str | None:
    """`--records .` asks for the items of the whole, which is how an array is read in any case."""
    field = file.reading.records
    return None if field == "." and _document_start(file) == b"[" else field


def _document_start(file: Input) -> bytes | None:
    """The first bracket, unless the file is lines."""
    head = text_head(file, _HEAD_BYTES)
    if len(head) >= _HEAD_BYTES - 3 and head.startswith(b"{") and b"\n" not in head and b"\r" not in head:
        return None  # Only a long first record.
    return head.lstrip()[:1] if is_document(head, file.format) else None


def _whole_lines(stream: IO[bytes], stretch: Stretch) -> Iterator[bytes]:
    offset = stretch.start
    if offset:
        stream.seek(offset - 1)
        offset += len(rest_of_line(stream, _ARRAY_HINT)) - 1
    while stretch.stop is None or offset < stretch.stop:
        data = stream.read(min(limits.BLOCK_BYTES, stretch.stop - offset) if stretch.stop else limits.BLOCK_BYTES)
        if not data:
            return
        if not data.endswith(b"\n"):
            data += rest_of_line(stream, _ARRAY_HINT)
        yield data if offset else data.removeprefix(codecs.BOM_UTF8)
        offset += len(data)


class _Parser:
    """Parses a stretch's chunks in order, and learns their types on the way."""

    def __init__(self, records_field: str | None) -> None:
        self._records_field = records_field
        self._shape = Shape()
        self._schema: pa.Schema | None = None
        self._unlearnt: Block | None = None
        self._needs_python = False
        self._lines = 0

    def parse(self, data: bytes) -> Iterator[Block]:
        if self._records_field is not None:
            items = _parse_items(data, self._lines, self._records_field)
            self._lines = items.end
            yield items
            return
        self._learn()
        block = _parse_known(data, self._schema, self._lines) if self._schema else None
        if block is None:
            middle = data.find(b"\n", len(data) // 2) + 1
            if not self._needs_python and len(data) > limits.LEAST_BLOCK_BYTES and 0 < middle < len(data):
                # Halving leaves only the lines near a new field or a fault to Python.
                yield from self.parse(data[:middle])
                yield from self.parse(data[middle:])
                return
            block = self._unlearnt = _parse_exactly(data, self._lines)
        self._lines = block.end
        yield block

    def _learn(self) -> None:
        """Put off until there is more to parse, which in a small file there is not."""
        block, self._unlearnt = self._unlearnt, None
        if block and not self._needs_python and len(block.positions):
            self._shape.add_values(block.records())
            kind = self._shape.exact_type()
            self._schema, self._needs_python = None if kind is None else pa.schema(kind), kind is None


def _filled_lines(data: bytes, lines_before: int) -> Iterator[tuple[int, bytes, bytes]]:
    """Each line that is not blank: its number, its bytes and its JSON."""
    for position, line in enumerate(() if data.isspace() else data.split(b"\n"), lines_before + 1):
        line = line.removesuffix(b"\r")
        # Files that were joined with `cat` have a byte order mark in the middle.
        text = line.removeprefix(codecs.BOM_UTF8)
        if text and not text.isspace() and text != b"\x1a":
            yield position, line, text


def _parse_exactly(data: bytes, lines_before: int) -> Block:
    block = BlockBuilder()
    for position, line, text in _filled_lines(data, lines_before):
        try:
            value = parse_value(text, block.notes)
            block.add(position, value if type(value) is dict else {"value": value}, line)
        except ValueError as error:
            block.reject(position, str(error), line)
    return block.finish(lines_before + data.count(b"\n") + (not data.endswith(b"\n")))


def _parse_items(data: bytes, position: int, field: str) -> Block:
    """Positions count items and not lines, since `--keep-duplicates` needs every record to have its own."""
    block = BlockBuilder()
    for _, line, text in _filled_lines(data, 0):
        try:
            for record in _records_in(parse_value(text, block.notes), field):
                block.add(position := position + 1, record, to_json(record).encode())
        except ValueError as error:
            block.reject(position := position + 1, str(error), line)
    return block.finish(position)


def _records_in(value: Any, field: str) -> list[dict[str, Any]]:
    """The items of the array at a dotted field, or the members of the object there, each with its `key`."""
    for step in filter(None, field.split(".")):
        value = value.get(step) if type(value) is dict else None
    if type(value) is list:
        return [item if type(item) is dict else {"value": item} for item in value]
    if type(value) is not dict:
        raise ValueError(f"it has no array or object at --records {field}")
    return [
        {"key": key, **item} if type(item) is dict and "key" not in item else {"key": key, "value": item}
        for key, item in value.items()
    ]


def _parse_known(data: bytes, schema: pa.Schema, lines_before: int) -> Block | None:
    codes = np.frombuffer(data, dtype=np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if not data.endswith(b"\n"):
        ends = np.append(ends, len(data))
    starts = np.concatenate([[0], ends[:-1] + 1])
    ends = ends - ((ends > starts) & (codes[ends - 1] == ord("\r")))
    filled = np.flatnonzero(ends > starts)
    # With braces at both ends of every line no object can span two, so as many rows as lines means one a line.
    if not len(filled) or (codes[starts[filled]] != ord("{")).any() or (codes[ends[filled] - 1] != ord("}")).any():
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
    columns = {name: whole(column) for name, column in zip(schema.names, table.columns, strict=True)}
    if len(table) != len(filled) or any(map(_may_be_rounded, columns.values())):
        return None
    return Block(
        filled + lines_before + 1,
        cache(lambda: _parse_exactly(data, lines_before).records()),
        columns,
        raw=lambda at: data[starts[filled[at]] : ends[filled[at]]],
        end=lines_before + len(ends),
        size=len(data),
    )


def _may_be_rounded(array: pa.Array) -> bool:
    """A large float may have been written as an integer."""
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= EXACT_IN_FLOAT


FORMAT = Format(read, split, chunks)
