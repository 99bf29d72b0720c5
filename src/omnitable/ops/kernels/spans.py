"""Texts as one buffer of UTF-8, and quick operations on a span of it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.jit import Array, inline, scratch
from omnitable.ops.kernels.vectors import WIDTH, at_least, count_bits, equal, load_bytes, lowest_bit, mix
from omnitable.ops.texts import as_strings

#: Vector loads and stores may run this far past the last text.
PADDING = 2 * WIDTH
NEWLINE, SPACE, DOT = b"\n ."

# Each holds a byte that UTF-8 never does, so that no text can cancel it and zero a product.
_SEED_A, _SEED_B = 0x2D35FFCCAA6C78A5, 0x4B33A6FE33D4A3C9


class Texts(NamedTuple):
    """Text `n` is `data[offsets[n]:offsets[n + 1]]`."""

    data: Array
    offsets: Array


def unpack(column: pa.Array) -> Texts:
    """A padded copy of a column's bytes. NULL reads as empty."""
    column = as_strings(column)
    if column.null_count:
        column = column.fill_null("")
    _, offset_buffer, data_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)
    first, size = offsets[0], offsets[-1] - offsets[0]
    data = scratch(size + PADDING, np.uint8)
    data[:size] = np.frombuffer(data_buffer or b"", np.uint8, size, first)
    data[size:] = 0
    return Texts(data, offsets - first)


@inline
def first_bits(count: int) -> int:
    """Cuts a mask off after `count` bytes."""
    return (1 << min(count, WIDTH)) - 1


@inline
def find(data: Array, start: int, stop: int, byte: int) -> int:
    """Where `byte` first is, or `stop`."""
    while start < stop:
        found = equal(data, start, byte)
        if found:
            return min(start + lowest_bit(found), stop)
        start += WIDTH
    return stop


@inline
def count_byte(data: Array, start: int, stop: int, byte: int) -> int:
    total = 0
    while start < stop:
        total += count_bits(equal(data, start, byte) & first_bits(stop - start))
        start += WIDTH
    return total


@inline
def count_characters(data: Array, start: int, stop: int) -> int:
    total = stop - start
    while start < stop:
        continuations = at_least(data, start, 0x80) & ~at_least(data, start, 0xC0)
        total -= count_bits(continuations & first_bits(stop - start))
        start += WIDTH
    return total


@inline
def ends_in_dots(data: Array, start: int, stop: int) -> bool:
    return bool(stop - start >= 3 and data[stop - 1] == DOT and data[stop - 2] == DOT and data[stop - 3] == DOT)


@inline
def combine(one: int, other: int) -> int:
    """A hash of two integers, in order."""
    return mix(one ^ _SEED_A, other ^ _SEED_B)


@inline
def hash_span(data: Array, start: int, stop: int) -> int:
    """64 bits that stand for the span. Spans with the same hash are taken to be equal."""
    state = stop - start
    while stop - start > 16:
        state = combine(combine(load_bytes(data, start, 8), load_bytes(data, start + 8, 8)), state)
        start += 16
    last = combine(load_bytes(data, start, stop - start), load_bytes(data, start + 8, stop - start - 8))
    return last + state * _SEED_A
