"""Finding many phrases at once, whatever their letter case and the space between their words.

A text is a row of units: words, and single characters of the scripts that use no spaces. A run of units is known by a
64-bit hash, and runs with the same hash are taken to be equal.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import decode
from omnitable.ops.kernels.jit import Array, inline, kernel, scratch
from omnitable.ops.kernels.spans import Texts, combine, unpack

# What a character is. From ALPHABETIC on, it is a unit by itself.
_UNKNOWN, BLANK, INVISIBLE, IN_WORD, ALPHABETIC, SYLLABIC, PUNCTUATION = range(7)
#: How much of a word each kind of unit is, in quarters. A Thai word has about four letters, a Chinese word two.
WORD = 4
WEIGHTS = np.array([0, 0, 0, WORD, 1, 2, WORD], np.uint8)

# Thai, Lao, Tibetan, Myanmar and Khmer; then kana and Han.
_ALPHABETIC = re.compile("[\u0e00-\u109f\u1780-\u17ff]")
_SYLLABIC = re.compile("[\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_BASE = 0x2545F4914F6CDD1D
_PAGE = 128
_KIND_BITS = 3
#: By code point: its folded form, then its kind. Filled a page at a time, as texts need it.
_characters = np.zeros(1 << 21, np.int32)


def describe(character: str) -> tuple[str, int]:
    """A character's folded form and its kind."""
    if len(plain := unicodedata.normalize("NFKC", character)) == 1:
        character = "'" if plain in "‘’" else plain
    category, folded = unicodedata.category(character), character.casefold()
    if character.isspace() or category == "Cc" or character == "\u200b":
        return character, BLANK
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return character, INVISIBLE
    if category[0] not in "LMN":
        return character, PUNCTUATION
    kind = ALPHABETIC if _ALPHABETIC.match(character) else SYLLABIC if _SYLLABIC.match(character) else IN_WORD
    return folded if len(folded) == 1 else character.lower()[0], kind


class Units(NamedTuple):
    """Text `n` has the units from `offsets[n]` to `offsets[n + 1]`."""

    offsets: Array
    #: A running hash of all the units before each place.
    sums: Array
    kinds: Array
    #: Where each unit is in the texts' bytes.
    starts: Array
    stops: Array


def split(texts: Texts, punctuation: bool) -> Units:
    """With `punctuation`, each mark and symbol is a unit. Without, it only separates words."""
    size = len(texts.data)
    units = Units(
        np.zeros_like(texts.offsets), *(scratch(size, kind) for kind in (np.int64, np.uint8, np.int32, np.int32))
    )
    while True:
        unknown = np.zeros(len(_characters) // _PAGE, np.bool_)
        _split(*texts, _characters, unknown, PUNCTUATION if punctuation else SYLLABIC, *units)
        if not unknown.any():
            return units
        for first in np.flatnonzero(unknown) * _PAGE:
            page = (describe(chr(min(code, 0x10FFFF))) for code in range(first, first + _PAGE))
            _characters[first : first + _PAGE] = [ord(folded) << _KIND_BITS | kind for folded, kind in page]


class Hits(NamedTuple):
    """In the order of the texts: the longest phrase that starts at each place where any does."""

    rows: Array
    phrases: Array
    starts: Array
    stops: Array
    data: Array

    def quotes(self, chosen: Array) -> list[str]:
        spans = zip(self.starts[chosen].tolist(), self.stops[chosen].tolist(), strict=True)
        return [self.data[start:stop].tobytes().decode() for start, stop in spans]


class Phrases:
    """Phrase `n` is `lengths[n]` of `units`, from `starts[n]`. Of equal phrases, the first is the one found."""

    def __init__(self, units: Units, starts: Array, lengths: Array, punctuation: bool) -> None:
        self._punctuation = punctuation
        self._lead = min(int(lengths.min()), 8)
        powers = np.cumprod(np.r_[1, np.full(lengths.max(), _BASE)])
        size = 1 << max(len(starts).bit_length() + 1, 14)
        # Most places in a text are ruled out by `lengths_by_lead`: a bit for each length, modulo 16, that may follow.
        lengths_by_lead, keys, slots = np.zeros(4 * size, np.uint16), np.zeros(size, np.int64), np.zeros(size, np.int32)
        self._index = powers, self._lead, lengths_by_lead, keys, slots
        #: For each phrase, the first one that equals it.
        self.first = np.zeros(len(starts), np.int64)
        _insert(units.sums, starts, lengths, self.first, *self._index)
        self.find(pa.array([""]))

    def find(self, column: pa.Array) -> Hits:
        texts = unpack(column)
        units = split(texts, self._punctuation)
        found = scratch(3 * (units.offsets[-1] + 1), np.int32)
        count = _search(units.offsets, units.sums, found, *self._index)
        phrases, starts, stops = found[: 3 * count].reshape(-1, 3).T
        rows = np.searchsorted(units.offsets, starts, side="right") - 1
        return Hits(rows, phrases, units.starts[starts], units.stops[stops - 1], texts.data)


@kernel
def _split(
    data: Array,
    offsets: Array,
    characters: Array,
    unknown: Array,
    last_kind: int,
    unit_offsets: Array,
    sums: Array,
    kinds: Array,
    starts: Array,
    stops: Array,
) -> None:
    count = total = sums[0] = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            start = at
            code, at = decode(data, at)
            state = characters[np.uint32(code)] + 0
            kind = state & 7
            if kind < IN_WORD or kind > last_kind:
                if kind == _UNKNOWN:
                    unknown[code // _PAGE] = True
                continue
            while kind == IN_WORD and at < end:
                code, after = decode(data, at)
                entry = characters[np.uint32(code)]
                if entry & 7 == IN_WORD:
                    state = state * _BASE ^ entry
                elif entry & 7 != INVISIBLE:
                    break
                at = after
            total = total * _BASE + combine(state, 0)
            sums[count + 1], kinds[count], starts[count], stops[count] = total, kind, start, at
            count += 1
        unit_offsets[row + 1] = count


@inline
def _hash(sums: Array, powers: Array, start: int, length: int) -> int:
    return int(sums[start + length] - sums[start] * powers[length])


@inline
def _slot(keys: Array, slots: Array, key: int) -> int:
    """Where the key is, or the free slot where it would be."""
    at = key >> 20 & len(keys) - 1
    while slots[at] and keys[at] != key:
        at = at + 1 & len(keys) - 1
    return at


@kernel
def _insert(
    sums: Array,
    starts: Array,
    lengths: Array,
    first: Array,
    powers: Array,
    lead: int,
    lengths_by_lead: Array,
    keys: Array,
    slots: Array,
) -> None:
    for phrase in range(len(starts)):
        start, length = starts[phrase], lengths[phrase]
        lengths_by_lead[_hash(sums, powers, start, lead) >> 20 & len(lengths_by_lead) - 1] |= 1 << (length & 15)
        key = _hash(sums, powers, start, length)
        at = _slot(keys, slots, key)
        if not slots[at]:
            keys[at], slots[at] = key, phrase + 1
        first[phrase] = slots[at] - 1


@kernel
def _search(
    offsets: Array,
    sums: Array,
    found: Array,
    powers: Array,
    lead: int,
    lengths_by_lead: Array,
    keys: Array,
    slots: Array,
) -> int:
    count = 0
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        for start in range(offsets[row], end - lead + 1):
            lengths = lengths_by_lead[_hash(sums, powers, start, lead) >> 20 & len(lengths_by_lead) - 1]
            if not lengths:
                continue
            for length in range(min(len(powers) - 1, end - start), lead - 1, -1):
                if lengths >> (length & 15) & 1:
                    phrase = slots[_slot(keys, slots, _hash(sums, powers, start, length))]
                    if phrase:
                        found[3 * count], found[3 * count + 1], found[3 * count + 2] = phrase - 1, start, start + length
                        count += 1
                        break
    return count
