"""Splitting a run of non-blank characters into tokens, as spaCy's English tokenizer nearly always would.

Marks are peeled off both ends until a special word or nothing more to peel is left. The rest, unless it is a web
address, is split at inner marks. Every step either consumes what it scanned or scans a bounded length.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels import english
from omnitable.ops.kernels.characters import (
    BEFORE_STOP,
    CURRENCY,
    DIGIT,
    LOWER,
    PREFIX,
    QUOTE,
    SUFFIX,
    SYMBOL,
    UPPER,
    decode,
    decode_before,
)
from omnitable.ops.kernels.jit import Array, inline, kernel
from omnitable.ops.kernels.spans import DOT, hash_span, unpack
from omnitable.ops.kernels.vectors import letters, lowest_bit

_PLUS, _HYPHEN, _STAR, _CARET, _COMMA, _COLON, _SLASH, _AT, _DOLLAR, _APOSTROPHE, _UNDERSCORE = b"+-*^,:/@$'_"
_LESS, _MORE, _TILDE, _QUESTION, _HASH, _ZERO, _NINE, _A, _C, _S, _U, _SMALL_S = b"<>~?#09ACSUs"
_EN_DASH, _EM_DASH, _CURLY_APOSTROPHE = map(ord, "–—’")
_CASED = LOWER | UPPER

# The lexicon is a hash table. An entry is a word's hash with its low bits replaced by the length of the first
# token. A unit is filed under the complement of its hash.
_SLOTS = 1 << 15
_LENGTH = 31
_LONGEST_ENTRY = 16
_LONGEST_UNIT = 5


@cache
def lexicon() -> Array:
    special, units = english.special_words(), english.UNITS.split()
    keys = hash_words([*special, *units])
    keys[len(special) :] ^= -1
    lengths = [len(tokens[0].encode()) for tokens in special.values()] + [1] * len(units)
    table = np.zeros(_SLOTS, np.int64)
    for key, length in zip(keys.tolist(), lengths, strict=True):
        slot = key % _SLOTS
        while table[slot]:
            slot = (slot + 1) % _SLOTS
        table[slot] = key & ~_LENGTH | length
    return table


def hash_words(words: list[str]) -> Array:
    hashes = np.empty(len(words), np.int64)
    _hash_each(*unpack(pa.array(words)), hashes)
    return hashes


@kernel
def _hash_each(data: Array, offsets: Array, hashes: Array) -> None:
    for n in range(len(hashes)):
        hashes[n] = hash_span(data, offsets[n], offsets[n + 1])


@inline
def look_up(known: Array, key: int) -> int:
    """The bytes in a special word's first token, or 0 for any other word."""
    slot = key & _SLOTS - 1
    while known[slot]:
        if (known[slot] ^ key) & ~_LENGTH == 0:
            return int(known[slot] & _LENGTH)
        slot = slot + 1 & _SLOTS - 1
    return 0


@inline
def _special(data: Array, known: Array, start: int, stop: int) -> int:
    if not 0 < stop - start <= _LONGEST_ENTRY:
        return 0
    return look_up(known, hash_span(data, start, stop))


@inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@inline
def _skip(data: Array, at: int, stop: int, byte: int) -> int:
    while at < stop and data[at] == byte:
        at += 1
    return at


@inline
def _prefix_end(data: Array, flags: Array, start: int, stop: int) -> int:
    code, after = decode(data, start)
    if flags[code] & PREFIX:
        return after
    following = data[after] if after < stop else 0
    if code == DOT and following == DOT:
        return _skip(data, after, stop, DOT)
    if code == _PLUS and not _is_digit(following):
        return after
    if following == _DOLLAR and (code == _A or code == _C):  # noqa: SIM109
        return after + 1
    if code == _U and following == _S and after + 1 < stop and data[after + 1] == _DOLLAR:
        return after + 2
    return start


@inline
def _suffix_start(data: Array, flags: Array, known: Array, start: int, stop: int) -> int:
    if start >= stop:
        return stop
    code, last = decode_before(data, start, stop)
    if flags[code] & SUFFIX:
        return last
    if last == start:
        return stop
    previous, before = decode_before(data, start, last)
    if code == DOT:
        if previous == DOT:
            while before > start and data[before - 1] == DOT:
                before -= 1
            return before
        capitals = before > start and flags[previous] & flags[decode_before(data, start, before)[0]] & UPPER != 0
        return last if capitals or flags[previous] & BEFORE_STOP else stop
    if code | 0x20 == _SMALL_S and (previous == _APOSTROPHE or previous == _CURLY_APOSTROPHE):  # noqa: SIM109
        return before
    if _is_digit(previous) and (code == _PLUS or flags[code] & CURRENCY):
        return last
    unit = last
    while unit > start and stop - unit <= _LONGEST_UNIT:
        if _is_digit(data[unit - 1]):
            return unit if look_up(known, ~hash_span(data, unit, stop)) else stop
        unit -= 1
    return stop


@inline
def _infix_end(data: Array, flags: Array, behind: int, at: int, stop: int) -> int:
    """Where the inner mark at `at` ends, or `at` if there is none. `behind` has the flags of the character before."""
    code, after = decode(data, at)
    if flags[code] & SYMBOL:
        return after
    if after >= stop:
        return at
    following = decode(data, after)[0]
    ahead = flags[following]
    if code == DOT:
        if following == DOT:
            return _skip(data, after, stop, DOT)
        return after if behind & (LOWER | QUOTE) and ahead & (UPPER | QUOTE) else at
    if code == _COMMA:
        return after if behind & _CASED and ahead & _CASED else at
    if code in (_PLUS, _HYPHEN, _STAR, _CARET) and behind & DIGIT and (ahead & DIGIT or following == _HYPHEN):
        return after
    if not behind & (_CASED | DIGIT):
        return at
    if code == _HYPHEN:
        after = _skip(data, after, min(stop, at + 3), _HYPHEN)
    elif code == _EM_DASH and following == _EM_DASH:
        after = decode(data, after)[1]
    elif not (_LESS <= code <= _MORE or code in (_COLON, _SLASH, _TILDE, _EN_DASH, _EM_DASH)):
        return at
    return after if after < stop and flags[decode(data, after)[0]] & _CASED else at


@inline
def _is_address(data: Array, flags: Array, start: int, stop: int) -> bool:
    """Whether a host name, such as example.org, stands at the start or after "://" or "@", before a port or path."""
    in_host, dotted, label, lower = True, False, 0, True
    at = start
    while at < stop:
        code, after = decode(data, at)
        if code == DOT:
            in_host, dotted, label, lower = in_host and label > 0, True, 0, True
        elif code > 0xA0 or flags[code] & (_CASED | DIGIT) or code in (_HYPHEN, _UNDERSCORE):
            label, lower = label + 1, lower and flags[code] & LOWER != 0
        else:
            port = code == _COLON and after < stop and _is_digit(data[after])
            if in_host and dotted and lower and label > 1 and (port or code in (_SLASH, _QUESTION, _HASH)):
                return True
            scheme = code == _SLASH and at - start > 3 and data[at - 1] == _SLASH and data[at - 2] == _COLON
            in_host, dotted, label, lower = scheme or code == _AT, False, 0, True
        at = after
    return in_host and dotted and lower and label > 1


@inline
def _split_inside(data: Array, flags: Array, start: int, stop: int, ends: Array, count: int) -> int:
    first, piece, at, behind = count, start, start, 0
    while at < stop:
        run = lowest_bit(~letters(data, at))
        if run:
            at += run
            behind = flags[data[at - 1]] + 0
            if at >= stop:
                break
        code, after = decode(data, at)
        if not flags[code] & (_CASED | DIGIT):
            end = _infix_end(data, flags, behind, at, stop)
            if end > at:
                if at > piece:
                    ends[count] = at
                    count += 1
                ends[count] = piece = after = end
                count += 1
        behind, at = flags[code] + 0, after
    if count > first and _is_address(data, flags, start, stop):
        count, piece = first, start
    if piece < stop:
        ends[count] = stop
        count += 1
    return count


@inline
def split_word(data: Array, flags: Array, known: Array, start: int, stop: int, ends: Array) -> int:
    """Write where each token ends, and return their number. `ends` has room for one a byte."""
    count, room = 0, stop - start
    suffixes = room  # They are found last first, so they wait at the far end.
    first_token = _special(data, known, start, stop)
    while start < stop and not first_token:
        left = _prefix_end(data, flags, start, stop)
        right = stop
        if left > start:
            first_token = _special(data, known, left, stop)
        if not first_token:
            right = _suffix_start(data, flags, known, left, stop)
        if right < stop:
            suffixes -= 1
            ends[suffixes] = stop
            first_token = _special(data, known, start, right)
            if first_token:
                left = start
        if left > start:
            ends[count] = left
            count += 1
            if right < stop:
                first_token = _special(data, known, left, right)
        elif right == stop:
            break
        start, stop = left, right
    if not first_token:
        count = _split_inside(data, flags, start, stop, ends, count)
    else:
        if start + first_token < stop:
            ends[count] = start + first_token
            count += 1
        ends[count] = stop
        count += 1
    while suffixes < room:
        ends[count] = ends[suffixes]
        count, suffixes = count + 1, suffixes + 1
    return count
