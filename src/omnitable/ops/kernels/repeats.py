"""Finding repeats among one text's hashes."""

import secrets
from typing import NamedTuple

import numpy as np

from omnitable.ops.kernels.jit import Array, inline, scratch, unsigned
from omnitable.ops.kernels.vectors import mix

_SPARSE_SLOTS = 1 << 16


class Seen(NamedTuple):
    """A hash table of the positions in `keys`, made once for a batch and cleared for each use."""

    slots: Array
    keys: Array
    #: Random, so that no text can be written to crowd one slot. Results do not depend on it.
    salt: int


def make_seen(most: int) -> Seen:
    return Seen(
        scratch(max(3 * most, _SPARSE_SLOTS), np.int32), scratch(most + 1, np.int64), secrets.randbits(62) | 1 << 62 | 1
    )


@inline
def clear(seen: Seen, count: int) -> int:
    """Make room for `count` keys, and return the mask of slots. A small table is sparse, to save on collisions."""
    size = 16
    while size < min(8 * count, _SPARSE_SLOTS) or 2 * size < 3 * count:
        size *= 2
    for slot in range(size):
        seen.slots[slot] = -1
    return size - 1


@inline
def first_with(seen: Seen, mask: int, key: int, position: int) -> int:
    """The first position that was added with this key, which is `position` if the key is new."""
    seen.keys[unsigned(position)] = key
    slot = mix(key, seen.salt) & mask
    while True:
        held = seen.slots[unsigned(slot)]
        # Taking an empty slot and finding the key share one branch, as no processor can predict which it will be.
        held += position + 1 & held >> 63
        seen.slots[unsigned(slot)] = held
        if seen.keys[unsigned(held)] == key:
            return int(held)
        slot = slot + 1 & mask
