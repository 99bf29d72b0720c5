"""Hashes of lines, which of them earlier rows have, and texts without those."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from omnitable.model.types import from_numpy, to_mask
from omnitable.ops.kernels.characters import flags_for, strip
from omnitable.ops.kernels.jit import Array, inline, kernel, scratch
from omnitable.ops.kernels.key_index import find_keys, index_keys
from omnitable.ops.kernels.spans import NEWLINE, count_characters, find, hash_span, unpack
from omnitable.ops.kernels.vectors import WIDTH, copy_vector

if TYPE_CHECKING:
    from omnitable import Corpus


def hash_lines(column: pa.Array, min_chars: int) -> pa.Array:
    """For each text, eight bytes for each of its lines that is long enough to be compared."""
    data, offsets = unpack(column)
    hashes, ends = scratch(len(data) // 2 + len(column), np.int64), np.zeros(len(offsets), np.int64)
    _hash_lines(data, offsets, flags_for(data), min_chars, hashes, ends)
    return _cells(pa.binary(), hashes[: ends[-1]].copy(), 8 * ends)


def mark_repeats(corpus: "Corpus", column: str) -> tuple[pa.Array, pa.Array]:
    """For each row of the call: a byte a line, which is 1 if an earlier row has that line, and the number of those."""
    [cells] = corpus.take(corpus.rows, column)
    hashes, ends = _hashes_of(cells)
    marks, counts = np.zeros(len(hashes), np.uint8), np.zeros(len(cells), np.int64)
    if len(hashes):
        index = index_keys(hashes, scratch(len(hashes), np.int32))
        for _, [earlier] in corpus.earlier(column):
            marks[find_keys(index, _hashes_of(earlier)[0])[1]] = 1
        _spread_marks(index.firsts, ends, marks, counts)
    valid = to_mask(cells.is_valid())
    return _cells(pa.binary(), marks, ends, valid), from_numpy(counts, valid)


def remove_lines(column: pa.Array, marks: pa.Array, min_chars: int) -> pa.Array:
    data, offsets = unpack(column)
    kept, ends = scratch(len(data), np.uint8), np.zeros(len(offsets), np.int64)
    _remove_lines(data, offsets, flags_for(data), min_chars, *_bytes_of(marks), kept, ends)
    return _cells(pa.string(), kept[: ends[-1]], ends)


def _bytes_of(cells: pa.Array) -> tuple[Array, Array]:
    """A binary column's bytes, and where each cell's start. NULL reads as empty."""
    if cells.null_count:
        cells = cells.fill_null(b"")
    _, offset_buffer, data = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset).astype(np.int64)
    values = np.frombuffer(data or b"", np.uint8, offsets[-1] - offsets[0], offsets[0])
    values.flags.writeable = False  # Or there would be one compilation for each kind.
    return values, offsets - offsets[0]


def _hashes_of(cells: pa.Array) -> tuple[Array, Array]:
    values, offsets = _bytes_of(cells)
    return values.view(np.int64), offsets // 8


def _cells(kind: pa.DataType, values: Array, offsets: Array, valid: Array | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    narrow = from_numpy(offsets).cast(pa.int32())  # Refuses what does not fit.
    return pa.Array.from_buffers(kind, len(offsets) - 1, [validity, narrow.buffers()[1], pa.py_buffer(values)])


@inline
def _is_long(data: Array, start: int, stop: int, min_chars: int) -> bool:
    return (stop - start) // 4 >= min_chars or count_characters(data, start, stop) >= min_chars


@kernel
def _hash_lines(data: Array, offsets: Array, flags: Array, min_chars: int, hashes: Array, ends: Array) -> None:
    count = 0
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        while at < stop:
            end = find(data, at, stop, NEWLINE)
            first, last = strip(data, flags, at, end)
            if _is_long(data, first, last, min_chars):
                hashes[count] = hash_span(data, first, last)
                count += 1
            at = end + 1
        ends[text + 1] = count


@kernel
def _spread_marks(firsts: Array, ends: Array, marks: Array, counts: Array) -> None:
    """On entry, only a line's first place in the call is marked, and only if an earlier call has the line."""
    for row in range(len(counts)):
        for line in range(ends[row], ends[row + 1]):
            if firsts[line] < ends[row] or marks[firsts[line]]:
                marks[line] = 1
                counts[row] += 1


@kernel
def _remove_lines(
    data: Array, offsets: Array, flags: Array, min_chars: int, marks: Array, mark_ends: Array, kept: Array, ends: Array
) -> None:
    size = 0
    for text in range(len(offsets) - 1):
        at, stop, mark = offsets[text], offsets[text + 1], mark_ends[text]
        while at <= stop:
            end = find(data, at, stop, NEWLINE)
            first, last = strip(data, flags, at, end)
            compared = mark < mark_ends[text + 1] and _is_long(data, first, last, min_chars)
            if not (compared and marks[mark]):
                for step in range(0, end - at, WIDTH):
                    copy_vector(kept, size + step, data, at + step)
                kept[size + end - at] = NEWLINE
                size += end - at + 1
            at, mark = end + 1, mark + compared
        ends[text + 1] = size = max(size - 1, ends[text])  # Without the break after the last line.
