import math
from functools import reduce
from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from reference import combine

from widedeep.batch import Batch, spans_of
from widedeep.features import crosses

KEYS = np.array([0, 11, 2**64 - 1, 13, 2**63], np.uint64)
ID = st.integers(0, 4)
ITEMS = st.lists(st.tuples(ID, st.sampled_from([0, 0.5, 1, 3])), max_size=3)
ROWS = st.lists(st.tuples(ID, ID, ITEMS, ITEMS), min_size=1, max_size=6)
MEMBERS = st.lists(st.integers(0, 3), min_size=2, unique=True)  # places in a row


def batch_of(rows):
    items = np.array([item for row in rows for cell in row[2:] for item in cell]).reshape(-1, 2)
    spans = spans_of(np.array([[len(cell) for cell in row[2:]] for row in rows]))
    ids = np.array([row[:2] for row in rows], np.int32)
    return Batch(
        ids, spans, items[:, 0].astype(np.int32), items[:, 1].astype(np.float32), np.zeros((len(rows), 0), "f4")
    )


def members_of(groups):
    places = np.array([(member // 2, member % 2, 0) for group in groups for member in group])
    return crosses.Members(places, np.cumsum([0, *map(len, groups)]))


def key_of(ids):
    return reduce(combine, KEYS[list(ids)], 1) if all(ids) else 0


@given(ROWS)
def test_a_cross_of_values_combines_their_keys_in_order(rows):
    keys = crosses.value_keys(members_of([[0, 1], [1, 0]]), KEYS, batch_of(rows))
    assert keys.tolist() == [[key_of(row[:2]) for row in rows], [key_of(row[1::-1]) for row in rows]]


@given(ROWS, st.lists(MEMBERS, min_size=1, max_size=3))
def test_a_cross_with_lists_is_their_cartesian_product(rows, groups):
    members, batch = members_of(groups), batch_of(rows)
    spans, keys, weights = crosses.item_keys(members, KEYS, batch)
    for (place, row), (cross, group) in product(enumerate(rows), enumerate(groups)):
        picks = list(product(*(row[member] if member > 1 else [(row[member], 1)] for member in group)))
        ids, span = [[id_ for id_, _ in pick] for pick in picks], slice(*spans[place, cross])
        assert keys[span].tolist() == list(map(key_of, ids))
        assert weights[span].tolist() == [math.prod(weight for _, weight in pick) for pick in picks]
        named = crosses.member_ids(members.of(cross), batch, np.full(len(picks), place), np.arange(len(picks)))
        assert named.tolist() == ids
