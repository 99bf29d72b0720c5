"""MinHash signatures of 128 values, with four bits kept of each.

Each shingle is hashed into one of the bins, which keep their least value, and is hashed again only while a bin is
empty: the "fast similarity sketching" of Dahlgaard, Knudsen and Thorup. So a long text costs one hash a shingle.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels import shingles
from omnitable.ops.kernels.characters import flags_for, strip
from omnitable.ops.kernels.jit import Array, helper, inline, kernel, scratch, unsigned
from omnitable.ops.kernels.shingles import GROWTH, find_words, fold_text, hash_shingles
from omnitable.ops.kernels.spans import PADDING, combine, hash_span, unpack
from omnitable.ops.kernels.vectors import mix

BINS = 128
SIGNATURE_BYTES = BINS // 2

# A value is its round, above 50 bits of hash, so a later round never displaces an earlier one.
_HASH_BITS = 50
_EMPTY = (1 << 63) - 1
# One shingle leaves a bin empty after so many rounds once in 10**12 texts.
_MAX_ROUNDS = 4096
# So many hashes of distinct shingles nearly always fill the bins.
_USUAL_WORK = 1536
_RECENT = 2048
_MULTIPLIER = 0x61C8864680B583EB


class _Room(NamedTuple):
    """Working memory for one text at a time."""

    folded: Array
    edges: Array
    hashes: Array
    bins: Array
    recent: Array


def sign(column: pa.Array, width: int) -> pa.Array:
    """A signature for each text, from its runs of `width` words. A blank text has none.

    A text with fewer words is one shingle, taken letter for letter, so that only a copy resembles it.
    """
    data, offsets = unpack(column)
    size = GROWTH * int(np.diff(offsets).max(initial=0)) + 2 * PADDING
    room = _Room(
        scratch(size, np.uint8),
        scratch(size, np.int64),
        scratch(size // 2, np.int64),
        np.zeros(BINS, np.int64),
        np.zeros(_RECENT, np.int64),
    )
    signatures = np.zeros((len(column), SIGNATURE_BYTES), np.uint8)
    signed = np.zeros(len(column), np.bool_)
    while True:
        missing_pages = np.zeros(shingles.PAGES, np.bool_)
        _sign(data, offsets, width, shingles.replacements, missing_pages, room, signatures, signed)
        if not missing_pages.any():
            break
        shingles.fill_pages(np.flatnonzero(missing_pages))
    if not signed.all():
        _sign_short(data, offsets, flags_for(data), room, signatures, signed)
    buffers = [pa.py_buffer(np.packbits(signed, bitorder="little")), pa.py_buffer(signatures)]
    return pa.Array.from_buffers(pa.binary(SIGNATURE_BYTES), len(column), buffers)


@inline
def _drop_repeats(hashes: Array, count: int, recent: Array, seed: int) -> int:
    """Take out most repeats, which change nothing but would be hashed again in every round."""
    kept = 0
    for at in range(count):
        slot = mix(hashes[at] ^ seed, _MULTIPLIER) & (_RECENT - 1)
        if recent[slot] >= kept or hashes[recent[slot]] != hashes[at]:
            hashes[kept], recent[slot] = hashes[at], kept
            kept += 1
    return kept


@helper
def _sketch(room: _Room, count: int, signatures: Array, text: int) -> None:
    hashes, bins = room.hashes, room.bins
    for place in range(BINS):
        bins[place] = _EMPTY
    work = checked = 0
    for turn in range(_MAX_ROUNDS):
        seed = combine(turn, turn)
        for at in range(count):
            value = mix(hashes[at] ^ seed, _MULTIPLIER)
            place = unsigned(value & (BINS - 1))
            bins[place] = min(bins[place], turn << _HASH_BITS | value >> 8 & (1 << _HASH_BITS) - 1)
        work += count
        if work - checked < BINS:
            continue
        checked, largest = work, 0
        for place in range(BINS):
            largest = max(largest, bins[place])
        if largest != _EMPTY:
            break
        if work > _USUAL_WORK:
            count = _drop_repeats(hashes, count, room.recent, seed)
    for place in range(SIGNATURE_BYTES):
        signatures[text, place] = bins[2 * place] & 15 | (bins[2 * place + 1] & 15) << 4


@kernel
def _sign(
    data: Array, offsets: Array, width: int, table: Array, missing: Array, room: _Room, signatures: Array, signed: Array
) -> None:
    for text in range(len(signed)):
        size = fold_text(data, offsets[text], offsets[text + 1], table, missing, room.folded)
        words = find_words(room.folded, size, room.edges)
        signed[text] = words >= width
        if signed[text]:
            _sketch(room, hash_shingles(room.folded, room.edges, words, width, room.hashes), signatures, text)


@kernel
def _sign_short(data: Array, offsets: Array, flags: Array, room: _Room, signatures: Array, signed: Array) -> None:
    for text in range(len(signed)):
        if not signed[text]:
            start, stop = strip(data, flags, offsets[text], offsets[text + 1])
            signed[text] = start < stop
            if signed[text]:
                room.hashes[0] = hash_span(data, start, stop)
                _sketch(room, signed[text] + 0, signatures, text)
