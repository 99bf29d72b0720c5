"""What each Unicode character is to the rules: one table of flags, filled in as texts need it."""

import re
import string
import unicodedata

import numpy as np

from omnitable.ops.kernels.jit import Array, inline, kernel, unsigned
from omnitable.ops.kernels.spans import PADDING
from omnitable.ops.kernels.vectors import WIDTH, at_least, load_bytes, lowest_bit

# A token has each of the first four flags if any of its characters has.
LETTER = 1 << 0
WORDY = 1 << 1  # Gopher counts the token as a word.
OPENS_SENTENCE = 1 << 2  # Not punctuation, by its Unicode category.
TERMINAL = 1 << 3  # Ends a sentence. A token must be this character alone.
BLANK = 1 << 4
LINE_BREAK = 1 << 5
LOWER = 1 << 6  # Scripts without case are both lower and upper.
UPPER = 1 << 7
DIGIT = 1 << 8  # 0 to 9.
DECIMAL = 1 << 9  # A digit of any script.
PREFIX = 1 << 10  # Split off the start of a word.
SUFFIX = 1 << 11  # Split off its end.
SYMBOL = 1 << 12  # Split off wherever it is.
QUOTE = 1 << 13
CURRENCY = 1 << 14
BEFORE_STOP = 1 << 15  # A dot after it is a full stop.
UNSPACED = 1 << 16  # A letter or mark of a script that has no spaces between words.
WIDE = 1 << 17  # A letter that stands for a syllable, and takes two columns.
COMBINING = 1 << 18

# Unicode's Sentence_Terminal property, with the Khmer signs that FineWeb adds.
_TERMINAL_RANGES = """
21 2E 3F 589 61D-61F 6D4 700-702 7F9 837 839 83D-83E 964-965 104A-104B 1362 1367-1368 166E 1735-1736 17D4-17D6
17D9-17DA 1803 1809 1944-1945 1AA8-1AAB 1B5A-1B5B 1B5E-1B5F 1B7D-1B7E 1C3B-1C3C 1C7E-1C7F 203C-203D 2047-2049 2E2E
2E3C 2E53-2E54 3002 A4FF A60E-A60F A6F3 A6F7 A876-A877 A8CE-A8CF A92F A9C8-A9C9 AA5D-AA5F AAF0-AAF1 ABEB FE52
FE56-FE57 FF01 FF0E FF1F FF61 10A56-10A57 10F55-10F59 10F86-10F89 11047-11048 110BE-110C1 11141-11143 111C5-111C6
111CD 111DE-111DF 11238-11239 1123B-1123C 112A9 1144B-1144C 115C2-115C3 115C9-115D7 11641-11642 1173C-1173E 11944
11946 11A42-11A43 11A9B-11A9C 11C41-11C42 11EF7-11EF8 11F43-11F44 16A6E-16A6F 16AF5 16B37-16B38 16B44 16E98 1BC9F
1DA88
"""
TERMINALS = "".join(
    chr(code)
    for ends in (item.split("-") for item in _TERMINAL_RANGES.split())
    for code in range(int(ends[0], 16), int(ends[-1], 16) + 1)
)
QUOTES = "'\"`´‘’‚“”„«»,「」『』（）〔〕【】《》〈〉\u2329\u232a⟦⟧"
MARKS = "()[]{}<>,:;!?_#*&…·¡¿。？！，、；：～।،؛؟۔٪"
CURRENCIES = "$£¥฿﷼" + "".join(map(chr, range(0x20A0, 0x20C0)))
#: With control characters, what datatrove does not count as part of a word. It does list the full-width 1.
NOT_WORDY = string.punctuation + TERMINALS + "«»´’“”„–—…∶━►、〈〉《》「」【】％（），：；～１"
LINE_BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
# Thai and Lao, Tibetan, Myanmar, Khmer, the repetition mark, kana, and the blocks of Han.
_UNSPACED_SCRIPTS = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_TIBETAN_SYLLABLE_MARK = "\u0f0b"

_PAGE_BITS = 7
# Room for any 21 bits, so that even broken UTF-8 stays inside. Pages never written take no memory.
_flags = np.zeros(1 << 21, np.uint32)
_filled = np.zeros(len(_flags) >> _PAGE_BITS, np.bool_)


def flags_for(data: Array) -> Array:
    """The table of flags by code point, good for every character of `data`. Filling it all would take a second."""
    used = np.zeros_like(_filled)
    _mark_pages(data, used)
    for page in np.flatnonzero(used & ~_filled).tolist():
        codes = range(page << _PAGE_BITS, (page + 1) << _PAGE_BITS)
        _flags[codes.start : codes.stop] = [_describe(chr(min(code, 0x10FFFF))) for code in codes]
        _filled[page] = True
    return _flags


def is_unspaced(character: str) -> bool:
    if _UNSPACED_SCRIPTS.match(character):
        return unicodedata.category(character)[0] in "LM" or character == _TIBETAN_SYLLABLE_MARK
    return False


def is_wide(character: str) -> bool:
    return character.isalpha() and unicodedata.east_asian_width(character) == "W"


def _describe(character: str) -> int:
    category = unicodedata.category(character)
    script = UNSPACED * is_unspaced(character) | WIDE * is_wide(character)
    if category == "Lo":
        return script | LETTER | WORDY | OPENS_SENTENCE | LOWER | UPPER | BEFORE_STOP
    lower = category in ("Ll", "Lm") or category[0] == "M"
    digit, symbol = character in string.digits, category == "So"
    splits = character in QUOTES or character in MARKS
    return (
        script
        | COMBINING * (category[0] == "M")
        | LETTER * character.isalpha()
        | WORDY * (category != "Cc" and character not in NOT_WORDY)
        | OPENS_SENTENCE * (category[0] != "P" and character not in TERMINALS)
        | TERMINAL * (character in TERMINALS)
        | BLANK * character.isspace()
        | LINE_BREAK * (character in LINE_BREAKS)
        | LOWER * lower
        | UPPER * (category in ("Lu", "Lt", "Lm") or category[0] == "M")
        | DIGIT * digit
        | DECIMAL * character.isdecimal()
        | PREFIX * (splits or symbol or character in CURRENCIES or character in "§%=–—")
        | SUFFIX * (splits or symbol or character in "–—")
        | SYMBOL * (symbol or character == "…")
        | QUOTE * (character in QUOTES)
        | CURRENCY * (character in CURRENCIES)
        | BEFORE_STOP * (splits or lower or digit or character in "%²+-|")
    )


@inline
def decode(data: Array, at: int) -> tuple[int, int]:
    """The code point at `at`, and where the next one starts."""
    lead = data[unsigned(at)] + 0
    if lead < 0xC0:
        return lead, at + 1
    size, rest = 2 + (lead >= 0xE0) + (lead >= 0xF0), load_bytes(data, at + 1, 3)
    bits = (lead & 0x7F >> size) << 18 | (rest & 63) << 12 | (rest >> 8 & 63) << 6 | rest >> 16 & 63
    return bits >> 6 * (4 - size), at + size


@inline
def decode_before(data: Array, start: int, stop: int) -> tuple[int, int]:
    """The last code point of a span that is not empty, and where it starts."""
    at = stop - 1
    while at > start and data[at] & 0xC0 == 0x80:
        at -= 1
    return decode(data, at)[0], at


@inline
def strip(data: Array, flags: Array, start: int, stop: int) -> tuple[int, int]:
    """The span without white space at its ends."""
    while start < stop:
        code, after = decode(data, start)
        if not flags[code] & BLANK:
            break
        start = after
    while start < stop:
        code, before = decode_before(data, start, stop)
        if not flags[code] & BLANK:
            break
        stop = before
    return start, stop


@kernel
def _mark_pages(data: Array, used: Array) -> None:
    used[0] = True
    for at in range(0, len(data) - PADDING, WIDTH):
        leads = at_least(data, at, 0xC0)
        while leads:
            used[decode(data, at + lowest_bit(leads))[0] >> _PAGE_BITS] = True
            leads &= leads - 1
