from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widedeep.features.tables import Tables
from widedeep.kernels import keytable

# Keys that differ only in their high bits all want one slot, and the last slot's overflow wraps round.
KEYS = st.integers(1, 2**64 - 1) | st.builds(lambda high, low: high << 40 | low, st.integers(1, 9), st.just(2**20 - 1))


@given(st.lists(KEYS, unique=True, max_size=80), st.lists(KEYS | st.just(0), max_size=80))
def test_look_ups_match_a_dict(held, others):
    places, wanted = {key: place for place, key in enumerate(held, 1)}, others + held
    ids = np.full((len(wanted), 1), -1, np.int32)
    tables = Tables([np.array([0, 5], np.uint64), np.array([0, *held], np.uint64)])
    tables.look_up(np.array([wanted], np.uint64), np.array([1]), ids, 0)
    assert ids[:, 0].tolist() == [places.get(key, 0) for key in wanted]


@given(st.lists(KEYS | st.just(0), max_size=100))
def test_tally_counts_keys_in_the_order_that_they_first_come(seen):
    room = len(seen) + 1
    keys, counts, firsts = np.zeros(room, np.uint64), np.zeros(room), np.zeros(room, np.int64)
    places, slots = np.zeros(len(seen), np.int32), keytable.index(keys[:1], room)
    size = keytable.tally(slots, keys, counts, 1, np.array(seen, np.uint64), places, firsts)
    expected = Counter({0: 0})
    expected.update(seen)
    assert list(zip(keys[:size].tolist(), counts[:size].tolist(), strict=True)) == list(expected.items())
    assert keys[places].tolist() == seen
    assert firsts[: size - 1].tolist() == [seen.index(key) for key in list(expected)[1:]]
