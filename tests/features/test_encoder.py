from collections import Counter

import numpy as np
import polars as pl
import pytest
from logs import clicks, fit

from widedeep.features import encoder


@pytest.fixture(scope="module")
def log():
    return clicks(300)


@pytest.fixture(scope="module")
def model(log):
    return fit(log, crosses=[["app", "city"], ["tags", "app"]], min_count=7, epochs=1)


def entries(model):
    """For each table, what its ids stand for: a value, or a cross's tuple of values."""
    encoding, names = model.encoder.encoding, [vocabulary.names.to_list() for vocabulary in model.vocabularies()]
    for table, cross in enumerate(encoding.crosses, len(encoding.vocabularies)):
        members = [names[encoding.members[feature][2]] for feature in cross.features]
        names[table][1:] = [tuple(m[id_] for m, id_ in zip(members, ids, strict=True)) for ids in names[table][1:]]
    return names


def test_ids_name_the_row_s_values_or_are_unknown_where_those_are_rare(model, log):
    batch, names, encoding = model.encoder.encode(model.parser.frame(log)), entries(model), model.encoder.encoding
    rows = log.to_dicts()
    expected = {
        "app": [[row["app"]] for row in rows],
        "tags": [row["tags"] for row in rows],
        "app x city": [[(row["app"], row["city"])] for row in rows],
        "tags x app": [[(tag, row["app"]) for tag in row["tags"]] for row in rows],
    }
    cells = {column: batch.ids[:, [index]] for index, column in enumerate(encoding.ids)}
    cells |= {c: [batch.items[a:b] for a, b in batch.spans[:, index]] for index, c in enumerate(encoding.lists)}
    for name, values in expected.items():
        column = next(column for column in cells if column.name == name)
        counts = Counter(value for cell in values for value in cell)
        decoded = [[names[column.table][id_] for id_ in cell] for cell in cells[column]]
        assert decoded == [[value if counts[value] >= 7 else None for value in cell] for cell in values]
        assert model.vocabularies()[column.table].counts[1:].tolist() == [counts[v] for v in names[column.table][1:]]


def test_a_cross_s_key_does_not_depend_on_the_vocabulary(model):
    other = fit(clicks(900, seed=1), crosses=[["app", "city"], ["tags", "app"]], epochs=1)
    for table in (-2, -1):
        keys = [dict(zip(entries(m)[table], m.vocabularies()[table].keys, strict=True)) for m in (model, other)]
        assert len(keys[0]) > 10 and keys[0].items() <= keys[1].items()


def test_rows_encoded_in_pieces_give_the_same_scores(model, log, monkeypatch):
    whole = model.predict(log)
    monkeypatch.setattr(encoder, "_CROSS_ITEMS_AT_ONCE", 50)
    assert len(list(model.encoder.pieces(model.parser.frame(log)))) > 5
    np.testing.assert_array_equal(model.predict(log), whole)


def test_products_multiply_the_scaled_numbers():
    log = pl.DataFrame({"a": [1.5, 2.5, 9.5] * 9, "b": [0.7, 0.5, 0.1] * 9, "y": [0, 1, 0] * 9})
    model = fit(log, preset="paper", numeric_crosses=[["a", "b"]], epochs=1)
    assert model.encoder.encode(model.parser.frame(log[:3])).numbers.tolist() == [
        [0, 1, 0],
        [0.5, 0.5, 0.25],
        [1, 0, 0],
    ]
