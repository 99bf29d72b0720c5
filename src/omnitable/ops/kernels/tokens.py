"""One pass over a batch of texts that finds the tokens and lines on which all the rules work."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import (
    BLANK,
    COMBINING,
    LETTER,
    LINE_BREAK,
    OPENS_SENTENCE,
    TERMINAL,
    UNSPACED,
    WIDE,
    WORDY,
    decode,
    flags_for,
)
from omnitable.ops.kernels.jit import Array, inline, kernel, scratch, unsigned
from omnitable.ops.kernels.spans import DOT, NEWLINE, SPACE, count_characters, hash_span, unpack
from omnitable.ops.kernels.vectors import WIDTH, at_least, letters, lowest_bit
from omnitable.ops.kernels.words import lexicon, look_up, split_word

#: A line that is not blank: its bytes without white space at the ends, its tokens, and its words.
LINE = np.dtype([(name, np.int32) for name in ("start", "stop", "first_token", "stop_token", "words", "longest_word")])

_RETURN, _COMMA, _SMALL_A = b"\r,a"
_PLAIN_WORD = LETTER | WORDY | OPENS_SENTENCE
#: Out of 256, how many pairs of letters have a word's end between them. This makes words about as long as real ones.
WIDE_CUTS, NARROW_CUTS = 150, 80
PAIR_SCATTER = 0x9E3779B1


class Tokens(NamedTuple):
    data: Array
    flags: Array
    #: For each text, and once more for the end: where its bytes, tokens and lines start.
    offsets: Array
    first_tokens: Array
    first_lines: Array
    #: For each text. Blank lines count here.
    line_counts: Array
    character_counts: Array
    #: For each token: its hash, its number of characters, and its flags.
    hashes: Array
    lengths: Array
    kinds: Array
    lines: Array


class Memo:
    """A value that belongs to the latest batch. Fused features see equal batches in turn, and share work this way."""

    def __init__(self) -> None:
        self._latest: tuple[pa.Array, object] | None = None

    def get(self, column: pa.Array) -> object:
        latest = self._latest
        return latest[1] if latest and (latest[0] is column or latest[0].equals(column)) else None

    def set(self, column: pa.Array, value: object) -> None:
        self._latest = column, value


_shared = Memo()
known_token_counts = Memo()


def shared_tokens(column: pa.Array) -> Tokens:
    tokens = _shared.get(column)
    if not isinstance(tokens, Tokens):
        _shared.set(column, None)  # Frees the last batch's memory for this one.
        _shared.set(column, tokens := tokenize(column))
    return tokens


def count_tokens(column: pa.Array) -> Array:
    """The number of tokens in each text, without reading it if the step that made it left the answer."""
    counts = known_token_counts.get(column)
    return counts if isinstance(counts, np.ndarray) else np.diff(shared_tokens(column).first_tokens)


def tokenize(column: pa.Array) -> Tokens:
    data, offsets = unpack(column)
    count, size = len(column), len(data)
    tokens = Tokens(
        data,
        flags_for(data),
        offsets,
        first_tokens=np.zeros(count + 1, np.int64),
        first_lines=np.zeros(count + 1, np.int64),
        line_counts=np.zeros(count, np.int64),
        character_counts=np.zeros(count, np.int64),
        hashes=scratch(size, np.int64),
        lengths=scratch(size, np.int32),
        kinds=scratch(size, np.uint8),
        lines=scratch(size // 2 + count, LINE),
    )
    _tokenize(tokens, lexicon(), scratch(size, np.int32))
    return tokens


@inline
def _put(tokens: Tokens, token: int, key: int, length: int, kind: int) -> None:
    at = unsigned(token)
    tokens.hashes[at], tokens.lengths[at], tokens.kinds[at] = key, length, kind


@inline
def _add_word(tokens: Tokens, known: Array, ends: Array, start: int, stop: int, token: int) -> int:
    """Add the tokens of any run of non-blank characters. Returns the next token's number."""
    data, flags = tokens.data, tokens.flags
    for piece in range(split_word(data, flags, known, start, stop, ends)):
        end = ends[piece] + 0
        key = hash_span(data, start, end)
        length = min(lowest_bit(~letters(data, start)), end - start)
        kind, start = _PLAIN_WORD * (length > 0), start + length
        while start < end:
            code, start = decode(data, start)
            kind |= flags[code]
            length += 1
        _put(tokens, token, key, length, kind & (_PLAIN_WORD | TERMINAL if length == 1 else _PLAIN_WORD))
        token += 1
    return token


@inline
def _word_end(data: Array, flags: Array, at: int, stop: int) -> int:
    while True:
        at += min(lowest_bit(~at_least(data, at, SPACE + 1) | at_least(data, at, 0x80)), WIDTH)
        if at >= stop:
            return stop
        code, after = decode(data, at)
        if flags[code] & (BLANK | UNSPACED):
            return at
        at = after


@inline
def _add_unspaced(tokens: Tokens, at: int, stop: int, token: int) -> tuple[int, int, int]:
    """Add a run of letters of a script without spaces. Returns its end, the next token's number and its longest word.

    The rules need only the number of words, and that a repeated passage gives the same words. So no dictionary is
    used: a word ends between two letters that are equal, or whose hash says so.
    """
    data, flags = tokens.data, tokens.flags
    start, longest, length, kind = at, 0, 0, 0
    code, after = decode(data, at)
    while True:
        previous, at, length, kind = code, after, length + 1, kind | flags[code]
        code, after = decode(data, at)
        ends_run = at >= stop or not flags[code] & UNSPACED
        cuts = WIDE_CUTS if flags[code] & WIDE else NARROW_CUTS
        cut = code == previous or (previous * 31 + code) * PAIR_SCATTER >> 24 & 255 < cuts
        if ends_run or (cut and not flags[code] & COMBINING):
            _put(tokens, token, hash_span(data, start, at), length, kind & _PLAIN_WORD)
            start, token, longest, length, kind = at, token + 1, max(longest, length), 0, 0
            if ends_run:
                return at, token, longest


@inline
def _is_closing_mark(data: Array, known: Array, start: int, end: int) -> bool:
    """Whether the byte after a word of ASCII letters is a comma, or a dot that is sure to be split off."""
    if data[end] == DOT:
        return data[end - 1] >= _SMALL_A and not look_up(known, hash_span(data, start, end + 1))
    return bool(data[end] == _COMMA)


@inline
def _add_line(tokens: Tokens, known: Array, ends: Array, at: int, stop: int, token: int, number: int) -> int:
    """Fill in line `number`, which starts with a word at `at`. Returns where its line break is, or `stop`."""
    data, flags, line = tokens.data, tokens.flags, tokens.lines[number]
    line["start"], line["first_token"] = at, token
    words = longest = 0
    last = at
    while at < stop:
        length = lowest_bit(~letters(data, at))
        end = at + length
        key = hash_span(data, at, at + min(length, 16))
        # Most words are ASCII letters, with a comma or a full stop at most. They need no branch on their length.
        if 0 < length <= 16 and end < stop and not look_up(known, key):
            _put(tokens, token, key, length, _PLAIN_WORD)
            if data[unsigned(end)] == SPACE:
                token, words, longest, last, at = token + 1, words + 1, max(longest, length), end, end + 1
                continue
            if data[end] == NEWLINE:
                token, words, longest, last, at = token + 1, words + 1, max(longest, length), end, end
                break
            if _is_closing_mark(data, known, at, end) and data[end + 1] in (SPACE, NEWLINE):
                _put(tokens, token + 1, hash_span(data, end, end + 1), 1, flags[data[end]] & TERMINAL)
                token, words, longest, last = token + 2, words + 1, max(longest, length + 1), end + 1
                at = last + (data[last] == SPACE and last < stop)
                continue
        end = _word_end(data, flags, end, stop)
        if end > at:
            token = _add_word(tokens, known, ends, at, end, token)
            if end - at > longest:
                longest = max(longest, count_characters(data, at, end))
            words, last, at = words + 1, end, end
            if end == stop:
                break
        code, after = decode(data, at)
        if flags[code] & LINE_BREAK:
            break
        if flags[code] & UNSPACED:
            after, following, length = _add_unspaced(tokens, at, stop, token)
            # Two of these words say about as much as one English word, and a menu's item has three or four.
            token, words, longest, last = following, words + (following - token + 1) // 2, max(longest, length), after
        at = after
    line["stop"], line["stop_token"], line["words"], line["longest_word"] = last, token, words, longest
    return at


@kernel
def _tokenize(tokens: Tokens, known: Array, ends: Array) -> None:
    data, flags = tokens.data, tokens.flags
    token = number = tokens.first_tokens[0]
    for text in range(len(tokens.line_counts)):
        at, stop = tokens.offsets[text], tokens.offsets[text + 1]
        tokens.character_counts[text] = count_characters(data, at, stop)
        breaks, line_start = 0, at
        while at < stop:
            code, after = decode(data, at)
            if flags[code] & LINE_BREAK:
                at = line_start = after + (code == _RETURN and after < stop and data[after] == NEWLINE)
                breaks += 1
            elif flags[code] & BLANK:
                at = after
            else:
                at = _add_line(tokens, known, ends, at, stop, token, number)
                token, number = tokens.lines[number]["stop_token"] + 0, number + 1
        tokens.line_counts[text] = breaks + (line_start < stop)
        tokens.first_tokens[text + 1], tokens.first_lines[text + 1] = token, number
