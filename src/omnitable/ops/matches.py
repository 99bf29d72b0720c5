"""Finding, judging and masking the matches of patterns. RE2 reads the text, so time is linear in its length."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from omnitable.ops.texts import as_strings

#: How many bytes before and after a match its judge sees.
CONTEXT = 48


class Match(NamedTuple):
    before: str
    text: str
    after: str


class Finder(NamedTuple):
    #: RE2, over bytes. It has to match only ASCII.
    pattern: str
    #: The kind of thing that a match is, and how many of its characters come before that thing. None if it is nothing.
    judge: Callable[[Match], tuple[str, int] | None]


class Finding(NamedTuple):
    start: int
    stop: int
    kind: str


def matches(texts: pa.Array, pattern: str) -> Iterator[tuple[int, int, int]]:
    """(row, start, stop) of every match, in bytes. Arrow finds only the first, but it can replace them all."""
    rows = pc.indices_nonzero(pc.match_substring_regex(texts, pattern))
    # UTF-8 never holds the byte FF.
    marked = pc.replace_substring_regex(texts.take(rows), pattern, b"\xff\\0\xff")
    for row, text in zip(rows.to_pylist(), marked.to_pylist(), strict=True):
        edges = np.cumsum([len(part) for part in text.split(b"\xff")]).tolist()
        for start, stop in zip(edges[:-1:2], edges[1::2], strict=True):
            yield row, start, stop


def find(column: pa.Array, finders: Iterable[Finder]) -> dict[int, list[Finding]]:
    """Findings in order, for each row that has any. Those that overlap become one, of the first one's kind."""
    texts = as_strings(column).view(pa.binary())
    loaded: dict[int, bytes] = {}
    found: list[tuple[int, int, int, str]] = []
    for pattern, judge in finders:
        for row, start, stop in matches(texts, pattern):
            if row not in loaded:
                loaded[row] = texts[row].as_py()
            text = loaded[row]
            parts = text[max(start - CONTEXT, 0) : start], text[start:stop], text[stop : stop + CONTEXT]
            if verdict := judge(Match(*(part.decode(errors="ignore") for part in parts))):
                found.append((row, start + verdict[1], stop, verdict[0]))
    findings: dict[int, list[Finding]] = {}
    for row, start, stop, kind in sorted(found, key=lambda finding: finding[:2]):
        earlier = findings.setdefault(row, [])
        if earlier and start < earlier[-1].stop:
            earlier[-1] = earlier[-1]._replace(stop=max(stop, earlier[-1].stop))
        else:
            earlier.append(Finding(start, stop, kind))
    return findings


def masked(column: pa.Array, findings: dict[int, list[Finding]], mask: Callable[[str], str]) -> pa.Array:
    """The texts with `mask(kind)` in place of each finding."""
    texts, changed, replacements = as_strings(column).view(pa.binary()), np.zeros(len(column), np.bool_), []
    for row, found in findings.items():
        text, parts, at = texts[row].as_py(), [], 0
        for start, stop, kind in found:
            parts += [text[at:start], mask(kind).encode()]
            at = stop
        replacements.append(b"".join([*parts, text[at:]]))
        changed[row] = True
    return pc.replace_with_mask(texts, pa.array(changed), pa.array(replacements, pa.binary())).view(pa.string())
