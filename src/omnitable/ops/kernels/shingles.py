"""The words of a text, with case, accents and punctuation folded away, and the hashes of their runs."""

import re
import unicodedata

import numpy as np

from omnitable.ops.kernels.characters import decode
from omnitable.ops.kernels.jit import Array, helper, inline, unsigned
from omnitable.ops.kernels.spans import combine, first_bits
from omnitable.ops.kernels.vectors import WIDTH, at_least, copy_vector, count_bits, letters, load_bytes, lowest_bit

#: A folded text takes at most this many bytes for each of the original's.
GROWTH = 4
PAGE_BITS = 7
PAGES = 1 << 21 - PAGE_BITS

# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese, kana, Han, Yi and Javanese put no space between words.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\u3005-\u312f\u31a0-\ua4cf\ua980-\ua9df"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_ZERO_WIDTH_SPACE = "\u200b"
_ZERO, _AFTER_NINE = b"0:"
_BASE = 0x5851F42D4C957F2D
_LOW_BITS = 0x0101010101010101
# For -8 to 8 bytes. Looking a mask up is quicker than making it.
_MASKS = np.array([0] * 8 + [(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)

#: Eight bytes a code point: up to seven that replace it, then their number plus one, which is 0 until filled in.
#: There is room for any 21 bits, and pages never written take no memory.
replacements = np.zeros((8 << 21) + WIDTH, np.uint8)


def fill_pages(pages: Array) -> None:
    for page in pages.tolist():
        codes = range(page << PAGE_BITS, (page + 1) << PAGE_BITS)
        folded = [fold(chr(min(code, 0x10FFFF))).encode() for code in codes]
        packed = b"".join(text.ljust(7) + bytes([len(text) + 1]) for text in folded)
        replacements[8 * codes.start : 8 * codes.stop] = np.frombuffer(packed, np.uint8)


def fold(character: str) -> str:
    """What stands for a character: letters, digits and spaces. One with a space on each side is a word by itself."""
    if "\u4e00" <= character <= "\u9fff":
        return f" {character} "
    if unicodedata.category(character) == "Cf" and character != _ZERO_WIDTH_SPACE:
        return ""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()))
    folded = "".join(map(_spaced, unicodedata.normalize("NFC", plain)))
    return folded if len(folded.encode()) <= 7 else _spaced(character)


def _spaced(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LMN":
        return f" {character} " if _UNSPACED.match(character) else character
    # Emoji carry meaning, and so may characters that are newer than this Python or belong to a private font.
    return f" {character} " if category in ("So", "Cn", "Co") else " "


@helper
def fold_text(data: Array, at: int, stop: int, table: Array, missing_pages: Array, folded: Array) -> int:
    """Replace every character that is not ASCII, and return the new size. Marks the pages that `table` lacks."""
    size = 0
    while at < stop:
        copy_vector(folded, size, data, at)
        others = at_least(data, at, 0x80)
        if not others and at + WIDTH <= stop:
            at, size = at + WIDTH, size + WIDTH
            continue
        plain = min(lowest_bit(others), stop - at)
        at, size = at + plain, size + plain
        while at < stop and data[unsigned(at)] >= 0x80:
            if data[unsigned(at)] >> 4 == 14:
                # A run of three-byte characters, such as Chinese, goes faster if no step waits to learn its length.
                code, at = decode(data, at)[0], at + 3
            else:
                code, at = decode(data, at)
            length = table[unsigned(8 * code + 7)] - 1
            if length >= 0:
                copy_vector(folded, size, table, 8 * code)
                size += length
            else:
                missing_pages[code >> PAGE_BITS] = True
    return size


@inline
def _word_bytes(folded: Array, at: int, size: int) -> int:
    digits = at_least(folded, at, _ZERO) & ~at_least(folded, at, _AFTER_NINE)
    return (letters(folded, at) | digits | at_least(folded, at, 0x80)) & first_bits(max(size - at, 0))


@helper
def find_words(folded: Array, size: int, edges: Array) -> int:
    """Write where each word starts and stops, and return the number of words."""
    count = carry = 0
    for at in range(0, size + 1, 2 * WIDTH):
        inside = _word_bytes(folded, at, size) | _word_bytes(folded, at + WIDTH, size) << WIDTH
        changes, carry = inside ^ (inside << 1 | carry), inside >> 63 & 1
        place, count = count, count + count_bits(changes)
        while place < count:
            # A fixed number at a time, spare ones too, which saves a wrong guess at where the loop ends.
            for step in range(14):
                edges[unsigned(place + step)] = at + lowest_bit(changes)
                changes &= changes - 1
            place += 14
    return count // 2


@inline
def _lowered(folded: Array, at: int, stop: int) -> int:
    """Up to eight bytes of a word. Bit 5 is set in the ASCII ones, which lowers letters and leaves digits alone."""
    eight: int = load_bytes(folded, at, 8) & _MASKS[unsigned(min(stop - at, 8) + 8)]
    return eight | ~eight >> 2 & _LOW_BITS << 5


@helper
def hash_shingles(folded: Array, edges: Array, words: int, width: int, hashes: Array) -> int:
    """Write a hash for each run of `width` words, and return their number. `hashes` has room for `words` + 1."""
    # A polynomial over all the words so far. That of a run is then the difference of two.
    total = hashes[0] = 0
    for word in range(words):
        at, stop = edges[unsigned(2 * word)] + 0, edges[unsigned(2 * word + 1)] + 0
        value = combine(_lowered(folded, at, stop), _lowered(folded, at + 8, stop))
        while stop - at > 16:
            value, at = combine(value, _lowered(folded, at + 16, stop)), at + 8
        total = total * _BASE + value
        hashes[unsigned(word + 1)] = total
    shift = 1
    for _ in range(width):
        shift *= _BASE
    for word in range(words - width + 1):
        hashes[unsigned(word)] = hashes[unsigned(word + width)] - hashes[unsigned(word)] * shift
    return words - width + 1
