"""The lengths of a source file's lines, and how much of it is letters and digits."""

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import DECIMAL, LETTER, decode, flags_for
from omnitable.ops.kernels.jit import Array, kernel, ratio
from omnitable.ops.kernels.spans import NEWLINE, count_characters, find, first_bits, unpack
from omnitable.ops.kernels.vectors import WIDTH, at_least, count_bits, letters, lowest_bit

_RETURN, _ZERO, _AFTER_NINE = b"\r0:"


def measure(column: pa.Array) -> dict[str, Array]:
    data, offsets = unpack(column)
    counts = np.zeros((len(column), 5), np.int64)
    _count(data, offsets, flags_for(data), counts)
    lines, longest, in_lines, alphanumeric, characters = counts.T
    return {
        "lines": lines,
        "longest_line": longest,
        "mean_line": ratio(in_lines, lines),
        "alphanumeric": ratio(alphanumeric, characters),
    }


@kernel
def _count(data: Array, offsets: Array, flags: Array, counts: Array) -> None:
    for row in range(len(counts)):
        start, stop = offsets[row], offsets[row + 1]
        lines = longest = in_lines = alphanumeric = 0
        at = start
        while at < stop:
            end = find(data, at, stop, NEWLINE)
            length = count_characters(data, at, end) - (end > at and data[end - 1] == _RETURN)
            lines, longest, in_lines, at = lines + 1, max(longest, length), in_lines + length, end + 1
        for at in range(start, stop, WIDTH):
            inside = first_bits(stop - at)
            digits = at_least(data, at, _ZERO) & ~at_least(data, at, _AFTER_NINE)
            alphanumeric += count_bits((letters(data, at) | digits) & inside)
            leads = at_least(data, at, 0xC0) & inside
            while leads:
                alphanumeric += flags[decode(data, at + lowest_bit(leads))[0]] & (LETTER | DECIMAL) != 0
                leads &= leads - 1
        counts[row, 0], counts[row, 1], counts[row, 2], counts[row, 3] = lines, longest, in_lines, alphanumeric
        counts[row, 4] = count_characters(data, start, stop)
