"""FineWeb's signals."""

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import TERMINAL, WIDE, decode, decode_before, flags_for, strip
from omnitable.ops.kernels.jit import Array, inline, kernel, ratio
from omnitable.ops.kernels.repeats import Seen, clear, first_with, make_seen
from omnitable.ops.kernels.spans import NEWLINE, count_byte, count_characters, find, hash_span, unpack
from omnitable.ops.kernels.tokens import count_tokens

_COUNTS = np.dtype([(name, np.int64) for name in ("lines", "punctuated", "short", "repeated", "chars", "newlines")])


def measure(column: pa.Array, short_line_length: int) -> dict[str, Array]:
    data, offsets = unpack(column)
    counts, seen = np.zeros(len(column), _COUNTS), make_seen(int(np.diff(offsets).max(initial=0)) + 1)
    _measure(data, offsets, flags_for(data), short_line_length, seen, counts)
    return {
        "lines": counts["lines"].copy(),
        "punctuated_lines": ratio(counts["punctuated"], counts["lines"]),
        "short_lines": ratio(counts["short"], counts["lines"]),
        "duplicate_chars": ratio(counts["repeated"], counts["chars"]),
        "newlines": ratio(counts["newlines"], count_tokens(column)),
    }


@inline
def _count_wide(data: Array, flags: Array, at: int, stop: int) -> int:
    total = 0
    while at < stop:
        code, at = decode(data, at)
        total += flags[code] & WIDE != 0
    return total


@kernel
def _measure(data: Array, offsets: Array, flags: Array, short: int, seen: Seen, counts: Array) -> None:
    for text in range(len(counts)):
        out, start, stop = counts[text], offsets[text], offsets[text + 1]
        out["newlines"] = count_byte(data, start, stop, NEWLINE)
        mask = clear(seen, out["newlines"] + 1)
        while start < stop:
            end = find(data, start, stop, NEWLINE)
            length = count_characters(data, start, end)
            out["chars"] += length
            if strip(data, flags, start, end)[0] < end:
                out["punctuated"] += flags[decode_before(data, start, end)[0]] & TERMINAL != 0
                out["short"] += length <= short and length + _count_wide(data, flags, start, end) <= short
                if first_with(seen, mask, hash_span(data, start, end), out["lines"]) != out["lines"]:
                    out["repeated"] += length
                out["lines"] += 1
            start = end + 1
