"""An index of the new rows' keys, made to be passed by a far longer stream of earlier keys, few of which are in it."""

from typing import NamedTuple

import numpy as np

from omnitable.ops.kernels.jit import Array, inline, kernel, scratch, unsigned

NOWHERE = -1

_SPREAD = 0x61C8864680B583EB
# Keys are sifted in blocks, with no branch, so that the processor waits for many loads at once.
_BLOCK = 1024


class KeyIndex(NamedTuple):
    keys: Array
    #: For each key, the first position that has the same one.
    firsts: Array
    #: A hash table of first positions.
    slots: Array
    #: A Bloom filter with all of a key's bits in one word. It is small enough to stay in the processor's cache.
    sieve: Array


def index_keys(keys: Array, firsts: Array) -> KeyIndex:
    """Index integers, and fill in `firsts`, an int32 array of the same length."""
    slots = scratch(2 * len(keys) + 1, np.int32)
    slots.fill(NOWHERE)
    index = KeyIndex(keys, firsts, slots, np.zeros(len(keys) // 4 + 1, np.int64))
    _fill(index)
    return index


def find_keys(index: KeyIndex, keys: Array) -> tuple[Array, Array]:
    """The ascending positions of the `keys` that the index holds, and the first position of each in the index."""
    places, firsts = scratch(len(keys), np.int64), scratch(len(keys), np.int32)
    count = _find(index, keys, places, firsts)
    return places[:count], firsts[:count]


@inline
def _home(key: int, size: int) -> int:
    return (key * _SPREAD >> 32 & 0xFFFFFFFF) * size >> 32


@inline
def _sieve_bits(key: int) -> int:
    spread = key * _SPREAD
    return 1 << (spread >> 14 & 63) | 1 << (spread >> 20 & 63) | 1 << (spread >> 26 & 63)


@inline
def _slot(index: KeyIndex, key: int) -> int:
    """The slot that holds the key, or else the free one where it belongs."""
    slots = index.slots
    slot = _home(key, len(slots))
    while slots[slot] != NOWHERE and index.keys[slots[slot]] != key:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def _fill(index: KeyIndex) -> None:
    keys, slots, sieve = index.keys, index.slots, index.sieve
    for at in range(len(keys)):
        sieve[unsigned(_home(keys[at] + 0, len(sieve)))] |= _sieve_bits(keys[at] + 0)
    for at in range(len(keys)):
        slot = _slot(index, keys[at] + 0)
        if slots[slot] == NOWHERE:
            slots[slot] = at
        index.firsts[at] = slots[slot]


@kernel
def _find(index: KeyIndex, keys: Array, places: Array, firsts: Array) -> int:
    sieve, count = index.sieve, 0
    for block in range(0, len(keys), _BLOCK):
        sifted = count
        for at in range(block, min(block + _BLOCK, len(keys))):
            key = keys[unsigned(at)] + 0
            bits = _sieve_bits(key)
            places[unsigned(sifted)] = at
            sifted += sieve[unsigned(_home(key, len(sieve)))] & bits == bits
        for candidate in range(count, sifted):
            at = places[candidate]
            first = index.slots[_slot(index, keys[at] + 0)]
            places[count], firsts[count] = at, first
            count += first != NOWHERE
    return count
