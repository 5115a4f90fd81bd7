import datetime as dt
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widedeep.batch import compact, span_positions
from widedeep.errors import WideDeepError
from widedeep.features.keys import MISSING, text_keys
from widedeep.features.parser import Parser
from widedeep.features.schema import MAX_LIST_LENGTH, Feature, Schema
from widedeep.features.side_tables import SideTable


def feature(name, kind, **spelling):
    return Feature(name, name.split(".")[0], kind, **spelling)


def parser_of(*features):
    return Parser(Schema(list(features)))


def assert_same(first, second):
    for one, other in zip(compact(first), compact(second), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def parse(parser, **columns):
    """The columns parsed as a frame, after checking that a request gives the same."""
    frame = pl.DataFrame(columns)
    keyed = parser.frame(frame)
    assert_same(keyed, parser.records(frame.to_dicts()))
    return keyed


def lists_of(keyed, array="items"):
    return [getattr(keyed, array)[start:stop].tolist() for start, stop in keyed.spans[:, 0]]


def keys_of(*lists):
    return [text_keys(items).tolist() for items in lists]


SCHEMA = Schema(
    [
        feature("id", "category"),
        feature("code", "category"),
        feature("real", "category"),
        feature("amount", "number"),
        feature("written", "number"),
        feature("tags", "list", separator="|"),
        feature("seen", "list"),
        feature("note", "list", words=True),
        feature("point", "vector", width=2),
        feature("ts.hour", "category", part="hour"),
        feature("ts.weekday", "category", part="weekday"),
        feature("colour", "category"),
        feature("size", "number"),
        feature("genres", "list", separator="|"),
    ]
)
TABLE = pl.DataFrame({"code": [0, 1], "colour": ["red", None], "size": [1.5, 2], "genres": ["a|b", "c"]})
PARSER = Parser(SCHEMA, [SideTable.build("code", TABLE)])
CELLS = {
    "id": (pl.String, st.text(max_size=10)),
    "code": (pl.Int64, st.integers(-1, 3)),
    "real": (pl.Float64, st.floats()),
    "amount": (pl.Float64, st.floats()),
    "written": (pl.String, st.sampled_from(["1.5", " 2", "?", "", "1e3", "2,5"])),
    "tags": (pl.String, st.text("ab1|[], '", max_size=8)),
    "seen": (pl.List(pl.Int64), st.lists(st.integers(0, 5) | st.none(), max_size=3)),
    "note": (pl.String, st.text("aB 東京.", max_size=8)),
    "point": (pl.List(pl.Float64), st.lists(st.floats(), min_size=2, max_size=2)),
    "ts": (pl.Datetime, st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1))),
}
OVERRIDES = {
    "colour": (pl.Int64, st.integers(0, 2)),
    "genres": (pl.List(pl.String), st.lists(st.just("z"), max_size=2)),
}
ROWS = st.fixed_dictionaries(
    {name: cells | st.none() for name, (_, cells) in CELLS.items()},
    optional={name: cells | st.none() for name, (_, cells) in OVERRIDES.items()},
)


def frame_of(rows):
    sent = {
        name: dtype for name, (dtype, _) in (CELLS | OVERRIDES).items() if name in CELLS or any(name in r for r in rows)
    }
    return pl.DataFrame(rows, schema=sent)


@settings(max_examples=120)
@given(st.lists(ROWS, max_size=4), ROWS, st.sets(st.sampled_from([*CELLS, *OVERRIDES])))
def test_requests_and_frames_agree(rows, context, shared):
    candidates = [{name: value for name, value in row.items() if name not in shared} for row in rows]
    keyed = PARSER.frame(frame_of([context | row for row in candidates]))
    assert_same(keyed, PARSER.records(candidates, context))
    assert all(array.flags.c_contiguous and array.flags.writeable for array in keyed)
    assert keyed.keys.all() and keyed.items.all() and np.isfinite(keyed.vectors).all()
    assert not np.isinf(keyed.numbers).any()


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=1, max_size=4))
def test_texts_name_the_keys(rows):
    frame = frame_of(rows)
    keyed = PARSER.frame(frame)
    items = [keyed.items[span_positions(keyed.spans[:, place])] for place in range(len(SCHEMA.lists))]
    for named, keys in zip(SCHEMA.categories + SCHEMA.lists, [*keyed.keys, *items], strict=True):
        texts = PARSER.texts(frame, named, np.arange(len(keys))[::-1])
        assert text_keys(texts).tolist() == keys[::-1].tolist()
        assert texts.is_null().to_list() == (keys[::-1] == MISSING).tolist()


def test_threads_share_a_parser_and_it_can_be_sent_to_workers():
    frame = frame_of(
        [dict.fromkeys(CELLS) | {"code": row % 3, "tags": "a|b", "colour": row % 2 or None} for row in range(500)]
    )
    expected = pickle.loads(pickle.dumps(PARSER)).frame(frame)
    with ThreadPoolExecutor(4) as pool:
        for keyed in pool.map(PARSER.frame, [frame] * 24):
            assert_same(keyed, expected)


def test_lists_in_every_spelling():
    parser = parser_of(feature("tags", "list", separator="|"))
    expected = keys_of(["a", "b"], [], [], [], ["é", "7"])
    assert lists_of(parse(parser, tags=["a|b", "", None, "[]", " é || 7.0 "])) == expected
    assert lists_of(parse(parser, tags=[["a", "b"], [""], None, [], ["é", None, "7"]])) == expected
    assert lists_of(parse(parser, tags=["['a', 'b']", "[null]", None, "[ ]", '["\\u00e9", 7]'])) == expected
    assert lists_of(parse(parser, tags=[None, None])) == [[], []]
    assert lists_of(parse(parser, tags=[7, None])) == keys_of([7], [])
    assert lists_of(parse(parser_of(feature("tags", "list", separator=" ")), tags=["a  b"])) == keys_of(["a", "b"])


def test_text_in_an_unknown_spelling_is_not_taken_for_one_item():
    for parse_it in (lambda p: p.frame(pl.DataFrame({"tags": ["a,b"]})), lambda p: p.records([{"tags": "a,b"}])):
        with pytest.raises(WideDeepError, match="'tags' holds 'a,b' where training had lists"):
            parse_it(parser_of(feature("tags", "list")))


def test_list_weights():
    parser = parser_of(feature("tags", "list", separator="|", weights="w"))
    keyed = parse(parser, tags=["a||b", "c", None, "d|e"], w=["1|9|2.5", None, None, "0|?"])
    assert lists_of(keyed, "item_weights") == [[1, 2.5], [1], [], [0, 1]]
    assert lists_of(parser.records([{"w": [1, 2]}, {"w": [3, 4]}], {"tags": "a|b"}), "item_weights") == [[1, 2], [3, 4]]
    with pytest.raises(WideDeepError, match="'w' has 1 weights in a row where 'tags' has 2 items"):
        parse(parser, tags=["a|b"], w=["1"])
    with pytest.raises(WideDeepError, match="'w' holds the weight -1"):
        parse(parser, tags=["a"], w=[[-1.0]])


def test_words_in_any_script():
    keyed = parse(
        parser_of(feature("note", "list", words=True)), note=["Hello, WORLD!", "Привет мир", "東京都 tv", None]
    )
    assert lists_of(keyed) == keys_of(["hello", "world"], ["привет", "мир"], ["東", "東京", "京都", "都", "tv"], [])


def test_vectors():
    parser = parser_of(feature("v", "vector", width=2), feature("u", "vector", width=1))
    expected = [[1, 2, 5], [0, 0, 0], [0, 3, 6]]
    assert parse(parser, v=[[1, 2], None, [None, 3]], u=[[5], [], [6]]).vectors.tolist() == expected
    assert parse(parser, v=["[1.0, 2.0]", "", "nan,3"], u=[5, None, 6]).vectors.tolist() == expected
    arrays = pl.Series([[1, 2], None, [None, 3]], dtype=pl.Array(pl.Float32, 2))
    assert parse(parser, v=arrays, u=[5, None, 6]).vectors.tolist() == expected
    with pytest.raises(WideDeepError, match=r"'v' holds a vector of 3 numbers\. Send 2"):
        parse(parser, v=[[1, 2, 3]], u=[1])


def test_too_long_a_list_is_refused():
    with pytest.raises(WideDeepError, match="the limit is 100,000"):
        parser_of(feature("tags", "list")).records([{"tags": [1] * (MAX_LIST_LENGTH + 1)}])


def test_order_extra_columns_and_letter_case_do_not_matter():
    parser = parser_of(feature("city", "category"), feature("age", "number"))
    assert_same(parse(parser, city=["a"], age=[3]), parse(parser, **{"extra": [[1]], " AGE": ["3"], "City": ["a"]}))


def test_a_missing_column_is_named_with_its_near_match():
    parser = parser_of(feature("city", "category"), feature("age", "number"))
    for rows in ([{"citty": "a", "age": 1}], [{"citty": "a"}, {"age": 1}]):
        with pytest.raises(WideDeepError, match=r"no column 'city'.*Did you mean 'citty'"):
            parser.records(rows)
    assert_same(parser.records([{"city": "a"}, {"age": 1}]), parse(parser, city=["a", None], age=[None, 1]))


def test_training_only_columns_may_be_absent():
    held = [feature(kind, kind, training_only=True) for kind in ("category", "number", "list")]
    parser = parser_of(feature("ad", "category"), *held)
    keyed = parse(parser, ad=["a", "b"])
    assert (keyed.keys[1] == MISSING).all() and np.isnan(keyed.numbers).all() and lists_of(keyed) == [[], []]
    assert (parser.required, parser.optional) == (["ad"], ["category", "number", "list"])


@pytest.mark.parametrize("column", [*CELLS, "colour", "size", "genres"])
@pytest.mark.parametrize("cell", [{"a": 1}, [[1], [2]], object()])
def test_a_cell_of_the_wrong_type_names_its_column(column, cell):
    with pytest.raises(WideDeepError, match=f"Column '{column}' holds a"):
        PARSER.records([dict.fromkeys(CELLS) | {column: cell}])


@pytest.mark.parametrize("rows", [{"id": 1}, ["text"], [{"id": 1}, [1]], None, 7])
def test_rows_of_the_wrong_shape_are_refused(rows):
    with pytest.raises(WideDeepError, match="mappings"):
        PARSER.records(rows)


def test_text_in_a_numeric_column_names_the_way_out():
    with pytest.raises(WideDeepError, match=r"Column 'age' holds 'old'.*`categorical`"):
        parse(parser_of(feature("age", "number")), age=["3", "old"])


def test_side_tables_supply_their_columns_unless_a_value_is_sent():
    base = dict.fromkeys(CELLS)
    keyed = PARSER.records([{"code": "0"}, {"code": 0.0, "size": 9, "colour": "blue"}, {"code": 5}], base)
    assert keyed.keys[-1].tolist() == text_keys(["red", "blue", None]).tolist()
    np.testing.assert_array_equal(keyed.numbers[-1], [1.5, 9, np.nan])
    assert (PARSER.required, PARSER.optional) == (list(CELLS), ["colour", "size", "genres"])


def test_keys_are_matched_row_by_row():
    parser = parser_of(feature("city", "category"), feature("age", "number"))
    rows = [{"city": "a", "age": 1}, {"CITY": "b", " Age": 2}, {"City": "c", "note": 0}]
    assert_same(parser.records(rows, {"AGE": 3}), parse(parser, city=["a", "b", "c"], age=[1, 2, 3]))


@pytest.mark.parametrize(
    ("rows", "context", "message"),
    [
        ([{"city": "a", "age": 1}, {}], None, "Row 1 .* empty"),
        ([{"city": "a", "age": 1}, {"town": "b"}], None, "Row 1 has no column .* 'town'"),
        ([{"city": "a", "age": 1}, {"citty": "b", "age": 1}], None, "Row 1 has 'citty' where other rows have 'city'"),
        ([{"cty": "a"}, {"cty": "b"}], {"city": "c", "age": 1}, "Row 0 .* Did you mean 'city'"),
        (pl.DataFrame({"cty": ["a"]}), {"city": "c", "age": 1}, "Row 0 .* Did you mean 'city'"),
    ],
)
def test_a_row_that_would_not_be_read_is_refused_among_others(rows, context, message):
    with pytest.raises(WideDeepError, match=message):
        parser_of(feature("city", "category"), feature("age", "number")).request(rows, context)
