"""CSV and TSV. Every value is a string.

Python's reader decides what a row means. Arrow's gets a chunk first, and is trusted where every row is regular.
"""

import codecs
import csv
from collections.abc import Iterator
from functools import cache, reduce
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, BlockBuilder, Chunk, Format, Stretch, too_large
from omnitable.ingest.formats.dialect import Dialect, find_layout, unclosed_quote
from omnitable.ingest.formats.headers import Header, is_blank
from omnitable.ingest.formats.streams import not_utf8, open_text, rest_of_line
from omnitable.model.types import whole
from omnitable.model.units import counted

#: Arrow's reader costs more than it saves below this.
LEAST_FAST_BYTES = 4096


def chunks(stretch: Stretch) -> Iterator[Chunk]:
    return _body(stretch, *find_layout(stretch.file))


def read(stretch: Stretch) -> Iterator[Block]:
    dialect, header = find_layout(stretch.file)
    lines, offset = 0, 0
    if stretch.start == 0:
        start = BlockBuilder()
        start.notes += header.notes
        start.skipped.update(["title row"] * header.titles)
        lines = header.body_line - 1
        yield start.finish(lines)
    for chunk in stretch.chunks or _body(stretch, dialect, header):
        is_slow = chunk.irregular or dialect.spaced or dialect.padded or len(chunk.data) < LEAST_FAST_BYTES
        block = None if is_slow else _parse_regular(chunk.data, dialect, header, lines)
        block = block or _parse_exactly(chunk.data, dialect, header, lines)
        if not stretch.chunks:
            block.progress, offset = chunk.offset - offset, chunk.offset
        lines = block.end
        yield block


def _body(stretch: Stretch, dialect: Dialect, header: Header) -> Iterator[Chunk]:
    """Whole rows from below the header."""
    with open_text(stretch.file, dialect.mac_lines) as (stream, tell):
        for _ in range(header.body_line - 1):
            rest_of_line(stream)
        data = stream.read(max(limits.BLOCK_BYTES, 4))
        data = data.removeprefix(codecs.BOM_UTF8) if header.body_line == 1 else data
        while data:
            data, irregular = _to_end_of_row(stream, data, dialect)
            yield Chunk(data, tell(), irregular)
            data = stream.read(limits.BLOCK_BYTES)


def _to_end_of_row(stream: IO[bytes], data: bytes, dialect: Dialect) -> tuple[bytes, bool]:
    parts = [data if data.endswith(b"\n") else data + rest_of_line(stream)]
    is_open, irregular = dialect.scan_quotes(parts[0])
    rest = bytearray()
    while is_open:
        if not (line := rest_of_line(stream)):
            raise unclosed_quote()
        rest += line
        if len(rest) > limits.RECORD_BYTES:
            raise BadFile(too_large("it has a quoted cell of") + ". If its quotes are just text, pass --no-quotes")
        if b'"' in line:
            is_open, odd = dialect.scan_quotes(b'"' + line)
            irregular |= odd
    return parts[0] + rest if rest else parts[0], irregular


def _parse_exactly(data: bytes, dialect: Dialect, header: Header, lines_before: int) -> Block:
    block, names = BlockBuilder(), header.names
    lines = data.removesuffix(b"\n").split(b"\n")
    at = 0
    while at < len(lines):
        first, is_open = at, dialect.scan_quotes(lines[at])[0]
        while is_open:
            at += 1
            is_open = b'"' not in lines[at] or dialect.scan_quotes(b'"' + lines[at])[0]
        at += 1
        position, raw = lines_before + first + 1, b"\n".join(lines[first:at]).rstrip(b"\r")
        try:
            cells: list[str] = next(dialect.reader(raw.decode()), [])
        except UnicodeDecodeError as error:
            block.reject(position, not_utf8(error), raw)
            continue
        except csv.Error:
            block.reject(position, "a quote or a line break is out of place (see --no-quotes)", raw)
            continue
        if is_blank(cells) or raw == b"\x1a":
            continue
        if len(cells) != len(names) and not (
            is_blank(cells[len(names) :]) and header.unnamed >= {*names[len(cells) :]}
        ):
            reason = f"it has {counted(len(cells), 'cell')} for {counted(len(names), 'column')}"
            block.reject(position, f"{reason} (see --delimiter and --header-line)", raw)
            continue
        if dialect.spaced:
            cells[1:] = [cell.removeprefix(" ") for cell in cells[1:]]
        pairs = zip(names, cells, strict=False)
        block.add(position, {name: cell for name, cell in pairs if cell or name not in header.unnamed}, raw)
    return block.finish(lines_before + len(lines))


def _parse_regular(data: bytes, dialect: Dialect, header: Header, lines_before: int) -> Block | None:
    codes = np.frombuffer(data, dtype=np.uint8)
    labels = [str(at) for at in range(len(header.names))]
    if data.startswith(codecs.BOM_UTF8):  # Arrow would drop it from the cell.
        return None
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=labels),
            pa.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string()), null_values=[]),
        )
    except pa.ArrowException:
        return None
    cells = [whole(column) for column in table.columns]
    lines = int(np.count_nonzero(codes == ord("\n"))) + (not data.endswith(b"\n"))
    heights = np.ones(len(table), dtype=np.int64)
    for column in cells if lines != len(table) else ():
        heights += _line_breaks(column)
    if heights.sum() != lines:  # Arrow also ends a row at a carriage return alone.
        return None
    positions = lines_before + 1 + np.cumsum(heights) - heights
    if (blank := _blank_rows(cells)) is not None:
        cells, positions = [column.filter(~blank) for column in cells], positions[~blank]
    columns = dict(zip(header.names, cells, strict=True))
    for name in header.unnamed:
        columns[name] = pc.if_else(pc.equal(columns[name], ""), None, columns[name])
        if columns[name].null_count == len(positions):
            del columns[name]
    exact = cache(lambda: _parse_exactly(data, dialect, header, lines_before))
    return Block(
        positions,
        lambda: exact().records(),
        columns,
        raw=lambda at: exact().raw_bytes(at),
        end=lines_before + lines,
        size=len(data),
    )


def _line_breaks(column: pa.Array) -> np.ndarray:
    offsets = np.frombuffer(column.buffers()[1], dtype=np.int32)[column.offset :][: len(column) + 1]
    breaks = np.flatnonzero(np.frombuffer(column.buffers()[2] or b"", dtype=np.uint8) == ord("\n"))
    return np.diff(np.searchsorted(breaks, offsets))


def _blank_rows(cells: list[pa.Array]) -> np.ndarray | None:
    """Which rows hold nothing but spaces. None if no row does."""

    def blank(column: pa.Array) -> np.ndarray:
        is_empty = pc.or_(pc.utf8_is_space(column), pc.equal(pc.binary_length(column), 0))
        return np.asarray(is_empty.to_numpy(zero_copy_only=False))

    narrowest = min(cells, key=lambda column: column.nbytes)
    return reduce(np.logical_and, map(blank, cells)) if blank(narrowest).any() else None


FORMAT = Format(read, chunks=chunks)
