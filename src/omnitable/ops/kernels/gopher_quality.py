"""Gopher's quality signals."""

from functools import cache

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import LETTER, WORDY, decode, decode_before
from omnitable.ops.kernels.jit import Array, inline, kernel, ratio
from omnitable.ops.kernels.spans import DOT, count_byte, ends_in_dots, first_bits
from omnitable.ops.kernels.tokens import Tokens, shared_tokens
from omnitable.ops.kernels.vectors import WIDTH, count_bits, equal, lowest_bit
from omnitable.ops.kernels.words import hash_words

STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]

_HASH, _HYPHEN, _BULLET, _ELLIPSIS = map(ord, "#-•…")
_COUNTS = np.dtype(
    [
        (name, np.int64)
        for name in ("words", "word_chars", "lettered", "stop_words", "hashes", "ellipses", "bullets", "trailing")
    ]
)


def measure(column: pa.Array) -> dict[str, Array]:
    tokens = shared_tokens(column)
    counts = np.zeros(len(column), _COUNTS)
    _measure(tokens, _stop_word_hashes(), counts)
    token_counts = np.diff(tokens.first_tokens)
    return {
        "words": counts["words"].copy(),
        "mean_word_length": ratio(counts["word_chars"], counts["words"]),
        "hashes": ratio(counts["hashes"], token_counts),
        "ellipses": ratio(counts["ellipses"], token_counts),
        "bullet_lines": ratio(counts["bullets"], tokens.line_counts),
        "ellipsis_lines": ratio(counts["trailing"], tokens.line_counts),
        "letter_tokens": ratio(counts["lettered"], token_counts),
        "stop_words": counts["stop_words"].copy(),
    }


@cache
def _stop_word_hashes() -> Array:
    return hash_words(STOP_WORDS)


@inline
def _count_ellipses(data: Array, at: int, stop: int) -> int:
    total = 0
    while at < stop - 2:
        inside = first_bits(stop - 2 - at)
        dots = equal(data, at, DOT) & equal(data, at + 1, DOT) & equal(data, at + 2, DOT) & inside
        signs = equal(data, at, 0xE2) & equal(data, at + 1, 0x80) & equal(data, at + 2, 0xA6) & inside
        if dots:
            total += 1 + count_bits(signs & first_bits(lowest_bit(dots)))
            at += lowest_bit(dots) + 3
        else:
            total += count_bits(signs)
            at += WIDTH
    return total


@kernel
def _measure(tokens: Tokens, stop_words: Array, counts: Array) -> None:
    data = tokens.data
    for text in range(len(counts)):
        out, first, last = counts[text], tokens.first_tokens[text], tokens.first_tokens[text + 1]
        hashes, lengths, kinds = tokens.hashes[first:last], tokens.lengths[first:last], tokens.kinds[first:last]
        words = word_chars = lettered = 0
        for token in range(len(kinds)):
            is_word = kinds[token] & WORDY != 0
            words += is_word
            word_chars += is_word * lengths[token]
            lettered += kinds[token] & LETTER != 0
        out["words"], out["word_chars"], out["lettered"] = words, word_chars, lettered
        for word in range(len(stop_words)):
            found, wanted = False, stop_words[word]
            for token in range(len(hashes)):  # With no early exit, this loop is vectorized.
                found |= hashes[token] == wanted
            out["stop_words"] += found
        out["hashes"] = count_byte(data, tokens.offsets[text], tokens.offsets[text + 1], _HASH)
        out["ellipses"] = _count_ellipses(data, tokens.offsets[text], tokens.offsets[text + 1])
        for number in range(tokens.first_lines[text], tokens.first_lines[text + 1]):
            start, stop = tokens.lines[number]["start"] + 0, tokens.lines[number]["stop"] + 0
            out["bullets"] += decode(data, start)[0] in (_HYPHEN, _BULLET)
            out["trailing"] += ends_in_dots(data, start, stop) or decode_before(data, start, stop)[0] == _ELLIPSIS
