"""Open-addressed hash tables from 64-bit keys to their places in an array of keys.

`slots` has a power-of-two length and holds places. Place 0 is never a key's: it marks an empty slot, and is what
a search for an absent key finds. Keys are hashes already, so their low bits choose the slot.
"""

import numpy as np
from numba import uint64

from widedeep.batch import Ids, Indices, Keys
from widedeep.kernels.jit import inline, kernel
from widedeep.kernels.vector import prefetch

AHEAD = 16
"""How many look-ups ahead to prefetch."""


def slot_count(keys: int) -> int:
    """Room for this many keys, at most half full."""
    return 1 << max(2 * keys - 1, 1).bit_length()


@inline
def seek(slots: Ids, keys: Keys, key: int) -> int:
    """The slot that holds `key`, or the empty one where it belongs."""
    mask = uint64(len(slots) - 1)
    slot = key & mask
    while (slots[slot] != 0) & (keys[uint64(slots[slot])] != key):
        slot = (slot + uint64(1)) & mask
    return slot


@inline
def look_ahead(slots: Ids, keys: Keys, wanted: Keys, index: int) -> None:
    """Prefetch for the searches that follow the one for `wanted[index]`."""
    if index + 2 * AHEAD < len(wanted):
        mask = uint64(len(slots) - 1)
        prefetch(slots, wanted[uint64(index + 2 * AHEAD)] & mask)
        prefetch(keys, slots[wanted[uint64(index + AHEAD)] & mask])


@kernel
def fill(slots: Ids, keys: Keys) -> None:
    """Enter `keys[1:]` in empty slots."""
    for place in range(1, len(keys)):
        look_ahead(slots, keys, keys, place)
        slots[seek(slots, keys, keys[place])] = place


@kernel
def tally(slots: Ids, keys: Keys, counts: Indices, size: int, seen: Keys, places: Ids, firsts: Indices) -> int:
    """Count the keys in `seen`, appending new ones to the `size` keys held, and return the new size.

    `places` receives each one's place, and `firsts` the index in `seen` of each new key. Key 0 goes to place 0.
    """
    held = size
    for index in range(len(seen)):
        look_ahead(slots, keys, seen, index)
        key = seen[index]
        slot = seek(slots, keys, key)
        if slots[slot] == 0 and key != 0:
            slots[slot], keys[size], firsts[size - held] = size, key, index
            size += 1
        places[index] = slots[slot]
        counts[uint64(slots[slot])] += 1
    return size


def index(keys: Keys, room: int) -> Ids:
    """Slots for `keys`, with room for that many in all."""
    slots = np.zeros(slot_count(room), np.int32)
    fill(slots, keys)
    return slots
