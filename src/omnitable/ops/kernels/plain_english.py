"""Telling ordinary English prose by its commonest words, which spares most English texts a model."""

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.jit import Array, inline, kernel
from omnitable.ops.kernels.spans import SPACE, first_bits, unpack
from omnitable.ops.kernels.vectors import WIDTH, at_least, count_bits, equal, load_bytes, lowest_bit

#: The first two are words of no other large language, and one of them has to be there.
WORDS = ["the", "and", "of", "to", "in", "is", "for", "that", "with", "you", "it", "are", "this", "be", "was", "have"]
WINDOWS, WINDOW_BYTES, LEAST_BYTES = 3, 320, 96
#: A window needs one of the words for this many bytes, about half as many as English has, and few that are not ASCII.
BYTES_A_WORD, BYTES_A_NON_ASCII = 56, 12

_SPELLINGS = np.array([int.from_bytes(f"{word} ".encode(), "little") for word in WORDS])
_MASKS = np.array([(1 << 8 * (len(word) + 1)) - 1 for word in WORDS])


def is_plain_english(column: pa.Array) -> Array:
    """True where the middle of each third of the text is English beyond doubt. False says nothing."""
    found = np.zeros(len(column), np.bool_)
    _judge(*unpack(column), found)
    return found


@inline
def _is_english(data: Array, start: int, stop: int) -> bool:
    words = telling = non_ascii = 0
    for at in range(start, stop, WIDTH):
        non_ascii += count_bits(at_least(data, at, 0x80) & first_bits(stop - at))
        # A word is counted only if the longest would fit, so no byte of the next text is looked at.
        spaces = equal(data, at, SPACE) & first_bits(max(stop - 5 - at, 0))
        while spaces:
            ahead = load_bytes(data, at + lowest_bit(spaces) + 1, 5)
            for word in range(len(_SPELLINGS)):
                is_word = ahead & _MASKS[word] == _SPELLINGS[word]
                words += is_word
                telling += is_word & (word < 2)
            spaces &= spaces - 1
    return telling > 0 and words * BYTES_A_WORD >= stop - start >= non_ascii * BYTES_A_NON_ASCII


@kernel
def _judge(data: Array, offsets: Array, found: Array) -> None:
    for text in range(len(found)):
        part = (offsets[text + 1] - offsets[text]) // WINDOWS
        size = min(part, WINDOW_BYTES)
        english = size >= LEAST_BYTES
        for window in range(WINDOWS):
            start = offsets[text] + window * part + (part - size) // 2
            english = english and _is_english(data, start, start + size)
        found[text] = english
