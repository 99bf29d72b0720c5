"""JSON that is not one record a line: an array, or objects one after another. It is turned into lines as it streams."""

import codecs
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

import numpy as np

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, too_large
from omnitable.ingest.formats.json_values import is_value
from omnitable.model.rows import Indices

_QUOTE, _NEWLINE, _COMMA, _OPEN, _CLOSE = range(1, 6)
_MARKS = {b'"': _QUOTE, b"\n": _NEWLINE, b",": _COMMA, b"[": _OPEN, b"{": _OPEN, b"]": _CLOSE, b"}": _CLOSE}
_KINDS = bytes(_MARKS.get(bytes([code]), 0) for code in range(256))
_ONLY_OPENS = re.compile(rb"[\[{\s]+")


def is_document(head: bytes, format: str) -> bool:
    """Whether a file that begins with `head` is something other than lines. Both kinds are found under both names."""
    lines = [line.rstrip() for line in head.lstrip().split(b"\n", 8)[:8] if line.strip()]
    if not lines or not lines[0].startswith((b"[", b"{")):
        return False
    if lines[0].startswith(b"["):
        if _ONLY_OPENS.fullmatch(lines[0]) or (len(lines) > 1 and lines[0].endswith(b",")):
            return True
        return format == "json" and not (len(lines) > 1 and is_value(lines[0]))
    # A whole object on a line may also be the last item of an array in a larger one.
    is_wrapped = any(line.endswith(b"[") for line in lines) and not is_value(lines[0])
    if not is_wrapped and any(line.startswith(b"{") and is_value(line) for line in lines):
        return False
    return format == "json" or lines[0] == b"{" or b"}\r{" in lines[0]


def as_lines(stream: IO[bytes], is_array: bool) -> Iterator[bytes]:
    """The array's items, or the objects, one a line, in chunks of whole lines."""
    scanner, waiting, size = _Scanner(is_array), [], 0
    data = stream.read(max(limits.BLOCK_BYTES, 3)).removeprefix(codecs.BOM_UTF8) or stream.read(1)
    while data:
        cuts = scanner.cuts(data).tolist()
        data = data.replace(b"\n", b" ")
        # An array is cut at its own brackets and commas, which go. An object ends with its brace, which stays.
        parts = [data[start + 1 : stop + (not is_array)] for start, stop in pairwise([-1, *cuts, len(data)])]
        waiting.append(parts[0])
        size += len(parts[0])
        if size > limits.RECORD_BYTES:
            raise BadFile(too_large("it has a value of") + ". Split it, or write it as an array or as JSON Lines")
        if cuts:
            parts[0], waiting, size = b"".join(waiting), [parts[-1]], len(parts[-1])
            if lines := [line for part in parts[:-1] if (line := part.strip(b" \t\r,"))]:
                yield b"\n".join([*lines, b""])
        data = stream.read(limits.BLOCK_BYTES)
    if scanner.depth or scanner.in_string:
        raise BadFile("it is cut short, or a bracket or a quote in it is never closed")
    if rest := b"".join(waiting).strip(b" \t\r,;\x1a"):
        yield rest + b"\n"


class _Scanner:
    """Follows strings and brackets through a stream, a chunk at a time."""

    def __init__(self, is_array: bool) -> None:
        self.is_array = is_array
        self.depth, self.in_string, self._escaping, self._line = 0, False, False, 1

    def cuts(self, data: bytes) -> Indices:
        kinds = np.frombuffer(self._without_escapes(data).translate(_KINDS), dtype=np.uint8)
        places = np.flatnonzero(kinds != 0)
        if not len(places):
            return places
        kinds = kinds[places]
        inside = np.logical_xor.accumulate(kinds == _QUOTE) ^ self.in_string
        breaks = kinds == _NEWLINE
        steps = ((kinds == _OPEN).view(np.int8) - (kinds == _CLOSE).view(np.int8)) * ~inside
        depths = np.cumsum(steps, dtype=np.int32) + self.depth
        # After either fault there is no telling where records begin, so it cannot cost just one of them.
        if (faults := np.flatnonzero((breaks & inside) | (depths < 0))).size:
            fault = "a string is not closed" if inside[faults[0]] else "a bracket closes nothing"
            raise BadFile(f"it is not valid JSON: {fault} on line {self._line + breaks[: faults[0]].sum():,}")
        self.depth, self.in_string = int(depths[-1]), bool(inside[-1])
        self._line += int(np.count_nonzero(breaks))
        ends = (steps < 0) & (depths == 0)
        if self.is_array:
            ends |= (depths == 1) & ((steps > 0) | ((kinds == _COMMA) & ~inside))
        found: Indices = places[ends]
        return found

    def _without_escapes(self, data: bytes) -> bytes:
        if self._escaping:
            data = b"_" + data[1:]
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        return data
