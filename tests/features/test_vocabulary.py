import collections

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from widedeep.features.keys import integer_keys
from widedeep.features.vocabulary import Census, Counter, Vocabulary

CHUNKS = st.lists(st.lists(st.integers(0, 30), max_size=40), max_size=5)


def add(counter, values):
    values = np.array(values, np.int64)
    counter.add(integer_keys(values), pl.Series(values).cast(pl.String).gather)


def counted(chunks):
    counter = Counter(pl.String())
    for chunk in chunks:
        add(counter, chunk)
    return counter


def counts_of(vocabulary):
    values = vocabulary.names[1:].cast(pl.Int64).to_numpy()
    assert vocabulary.keys.tolist() == [0, *integer_keys(values).tolist()]
    return dict(zip(values.tolist(), vocabulary.counts[1:].tolist(), strict=True))


@given(CHUNKS, st.integers(1, 4))
def test_counts_match_the_standard_counter(chunks, min_count):
    expected = collections.Counter(value for chunk in chunks for value in chunk)
    (vocabulary,) = Census([counted(chunks)], 100).freeze(min_count)
    assert counts_of(vocabulary) == {value: count for value, count in expected.items() if count >= min_count}
    assert vocabulary.counts.sum() == expected.total()
    assert (np.diff(vocabulary.counts[1:]) <= 0).all()
    assert Vocabulary.names_from_bytes(vocabulary.names_as_bytes()).equals(vocabulary.names)


@given(CHUNKS, CHUNKS)
def test_merging_equals_counting_everything(first, second):
    merged, whole = counted(first), counted(first + second).held()
    merged.merge(counted(second).held())
    assert counts_of(merged.held()) == counts_of(whole) and merged.held().counts[0] == 0


def test_a_counter_grows_within_one_call():
    values = np.random.default_rng(0).integers(0, 150_000, 300_000).tolist()
    assert counts_of(counted([values]).held()) == collections.Counter(values)


def test_the_budget_bounds_the_entries_and_keeps_the_common_values():
    census = Census([Counter(pl.String()), Counter(pl.String())], 500)
    for chunk in range(1, 41):
        for table, counter in enumerate(census.counters):
            add(counter, [*range(1000 * chunk + 500 * table, 1000 * chunk + 500 * table + 300), *[1, 2, 3] * 2])
        census.trim()
        assert sum(counter.size - 1 for counter in census.counters) <= 750
    vocabularies = census.freeze(1)
    assert census.floor > 1 and sum(len(each.keys) - 1 for each in vocabularies) <= 500
    for vocabulary in vocabularies:
        assert counts_of(vocabulary).items() >= {1: 80, 2: 80, 3: 80}.items()
        assert vocabulary.counts.sum() == 40 * 306 and len(vocabulary.keys) > 200
