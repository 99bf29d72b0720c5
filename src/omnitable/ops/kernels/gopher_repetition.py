"""Gopher's repetition signals."""

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import strip
from omnitable.ops.kernels.jit import Array, inline, kernel, ratio, scratch, unsigned
from omnitable.ops.kernels.repeats import Seen, clear, first_with, make_seen
from omnitable.ops.kernels.spans import NEWLINE, combine, count_byte, count_characters, find, hash_span
from omnitable.ops.kernels.tokens import Tokens, shared_tokens

_LAST_TOP, _LAST = 4, 10


def measure(column: pa.Array) -> dict[str, Array]:
    tokens = shared_tokens(column)
    most = int(np.diff(tokens.offsets).max(initial=0)) + 1
    pieces, grams = np.zeros((len(column), 2, 3), np.int64), np.zeros((len(column), _LAST + 1), np.int64)
    _measure(tokens, make_seen(most), scratch(3 * most, np.uint32).reshape(3, most), pieces, grams)
    characters = tokens.character_counts
    signals = {"tokens": np.diff(tokens.first_tokens)}
    for name, (count, repeats, repeated_characters) in zip(
        ("line", "paragraph"), pieces.transpose(1, 2, 0), strict=True
    ):
        signals[f"{name}s"] = ratio(repeats, count)
        signals[f"{name}_chars"] = ratio(repeated_characters, characters)
    for n in range(2, _LAST + 1):
        signals[f"top_{n}gram" if n <= _LAST_TOP else f"{n}grams"] = ratio(grams[:, n], characters)
    return signals


@inline
def _count_pieces(data: Array, start: int, stop: int, newlines: int, seen: Seen, out: Array) -> None:
    """Split at runs of at least `newlines` newlines. Counts the pieces, the repeats and the repeats' characters."""
    mask = clear(seen, count_byte(data, start, stop, NEWLINE) + 1)
    at = start
    while True:
        at = end = find(data, at, stop, NEWLINE)
        while at < stop and data[at] == NEWLINE:
            at += 1
        if at - end >= newlines or end == stop:
            if first_with(seen, mask, hash_span(data, start, end), out[0]) != out[0]:
                out[1] += 1
                out[2] += count_characters(data, start, end)
            out[0] += 1
            if end == stop:
                return
            start = at


@inline
def _characters(lengths: Array, start: int, n: int) -> int:
    total = 0
    for token in range(n):
        total += lengths[start + token]
    return total


@inline
def _count_ngrams(hashes: Array, lengths: Array, seen: Seen, work: Array, out: Array) -> None:
    """An n-gram can only repeat where its first n - 1 tokens do, so each round keeps just the places that repeat.

    For the candidate numbered c, `places[c]` is its first token, `groups[c]` the first candidate that equals it,
    and `seen.keys[c]` the hash of its tokens so far.
    """
    places, groups, counts, keys = work[0], work[1], work[2], seen.keys
    total = candidates = len(hashes)
    for c in range(total):
        places[c], keys[c] = c, hashes[c]
    for n in range(2, min(_LAST, total) + 1):
        if candidates and places[candidates - 1] + n > total:
            candidates -= 1
        mask, last_tokens = clear(seen, candidates), hashes[n - 1 :]
        for c in range(candidates):
            counts[c] = 0
            groups[c] = group = first_with(seen, mask, combine(keys[c], last_tokens[places[c]]), c)
            counts[unsigned(group)] += 1
        kept, top_count, top_place = 0, 1, 0
        for c in range(candidates):
            count = counts[groups[c]]
            if count > top_count:
                top_count, top_place = count, places[c]
            to = unsigned(kept)
            places[to], keys[to], groups[to] = places[c], keys[c], groups[c]
            kept += count > 1
        candidates = kept
        if n <= _LAST_TOP:
            out[n] = top_count * (_characters(lengths, top_place, n) + n - 1)
            continue
        resume = 0
        for c in range(candidates):
            if places[c] >= resume:
                if counts[groups[c]] == 0:
                    out[n] += _characters(lengths, places[c], n)
                    resume = places[c] + n
                counts[groups[c]] = 0  # From here on it marks the n-gram as met.


@kernel
def _measure(tokens: Tokens, seen: Seen, work: Array, pieces: Array, grams: Array) -> None:
    for text in range(len(grams)):
        start, stop = tokens.offsets[text], tokens.offsets[text + 1]
        for kind in range(2):  # Lines, then the paragraphs of the stripped text.
            _count_pieces(tokens.data, start, stop, kind + 1, seen, pieces[text, kind])
            start, stop = strip(tokens.data, tokens.flags, start, stop)
        first, last = tokens.first_tokens[text], tokens.first_tokens[text + 1]
        _count_ngrams(tokens.hashes[first:last], tokens.lengths[first:last], seen, work, grams[text])
