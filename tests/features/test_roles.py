import datetime as dt
import io

import msgspec
import numpy as np
import polars as pl
import pytest

from widedeep.config import parse_options
from widedeep.errors import WideDeepError
from widedeep.features.parser import Parser
from widedeep.features.roles import SAMPLE_ROWS, infer_schema
from widedeep.features.schema import MAX_COLUMNS, Schema

ROWS = 3000
random = np.random.default_rng(0)


def infer(columns, typed=True, **options):
    frame = pl.DataFrame(columns).with_columns(y=0)
    schema = infer_schema(frame, parse_options({"label": "y"} | options), typed)
    assert msgspec.json.decode(msgspec.json.encode(schema), type=Schema) == schema
    return schema


def role_of(schema, column):
    roles = [f.part or ("text" if f.words else f.kind) for f in schema.features if f.column == column]
    return " ".join(roles) or "dropped"


def pick(values):
    return [values[place] for place in random.integers(len(values), size=ROWS)]


def joined(values, separator, fewest, most):
    return [separator.join(random.choice(values, random.integers(fewest, most + 1))) for _ in range(ROWS)]


WORDS = [f"word{n}" for n in range(300)]
MOMENTS = [dt.datetime(2024, 1, 1) + dt.timedelta(minutes=int(n)) for n in random.integers(0, 10**5, ROWS)]
COLUMNS = [
    ("age", random.integers(18, 90, ROWS), "number"),
    ("c1", random.lognormal(5, 2, ROWS).astype(int), "number"),
    ("c2", random.integers(10**5, 10**9, ROWS), "number"),
    ("c3", pick([199, 499, 999, 1299, 1999, 2500, 4999, 7500, 9999, 12000]), "number"),
    ("c4", pick([0] * 90 + list(random.integers(1000, 20000, 20))), "number"),
    ("c5", random.integers(1950, 2025, ROWS), "number"),
    ("c6", random.integers(10**4, 10**6, 500)[random.zipf(1.3, ROWS) % 500], "category"),
    ("c7", pick(random.integers(2**60, 2**63, 2000).tolist()), "category"),
    ("c8", random.normal(size=ROWS), "number"),
    ("c9", pick(["00123", "04567", "98101"]), "category"),
    ("c10", pick(["12345678", "1e345678"]), "category"),
    ("c11", pick([True, False]), "category"),
    ("c12", pick([f"{n}-{n + 20}-5678" for n in range(13, 40)]), "category"),
    ("c13", pick(["03:10", "47:10", "12:59"]), "category"),
    *((name, random.integers(0, 50, ROWS), "category") for name in ("user_id", "movieId", "userid", "ZIP", "item")),
    *((name, random.integers(0, 50, ROWS), "number") for name in ("paid", "num_ids", "clicks_per_user", "time")),
    ("CustomerID", random.integers(0, 50, ROWS).astype(float), "category"),
    ("record", np.arange(ROWS) + 5, "dropped"),
    ("id", random.permutation(10 * ROWS)[:ROWS], "dropped"),
    ("token", [f"t{n:x}" for n in range(ROWS)], "dropped"),
    ("when", MOMENTS, "hour weekday year"),
    ("when", [moment.strftime("%d/%m/%Y %H:%M") for moment in MOMENTS], "hour weekday year"),
    ("when", [moment.date() for moment in MOMENTS], "weekday year"),
    ("when", [moment.time() for moment in MOMENTS], "hour clock"),
    ("created_at", random.integers(16 * 10**11, 17 * 10**11, ROWS), "hour weekday year"),
    ("date", [int(moment.strftime("%Y%m%d")) for moment in MOMENTS], "weekday year"),
    *(("tags", joined(WORDS[:20], separator, 1, 4), "list") for separator in ("|", ";", ",", ", ")),
    ("history", joined([str(n) for n in range(5000)], ",", 1, 6), "list"),
    ("tags", pick(['["a", "b"]', "[]", '["c"]']), "list"),
    ("place", pick(["Paris, France", "Rome, Italy", "Lyon, France", "Oslo"]), "category"),
    ("country", pick(["United States of America", "New Zealand", "Papua New Guinea"]), "category"),
    ("review", joined([*WORDS, "well,"], " ", 3, 12), "text"),
    ("review", joined(list("東京都大阪府天気良悪今日明"), "", 6, 20), "text"),
    *(("v", joined([f"{n / 7:.3f}" for n in range(-50, 50)], gap, 4, 4), "vector") for gap in " ,|"),
    ("v", [str(row) for row in random.normal(size=(ROWS, 3)).tolist()], "vector"),
    ("empty", pl.Series([None] * ROWS, dtype=pl.String), "category"),
    ("constant", [1] * ROWS, "number"),
    ("price", [f"{value:.2f}".replace(".", ",") for value in random.uniform(0, 99, ROWS)], "number"),
]


@pytest.mark.parametrize(("name", "values", "role"), COLUMNS, ids=[f"{name}-{role}" for name, _, role in COLUMNS])
def test_roles_are_the_same_from_parquet_and_csv(name, values, role):
    typed = pl.DataFrame({name: values, "other": 1.5})
    text = pl.read_csv(io.StringIO(typed.write_csv()), infer_schema=False)
    parsed = []
    for frame, is_typed in ((typed, True), (text, False)):
        schema = infer(frame, is_typed)
        assert role_of(schema, name) == role
        parsed.append(Parser(schema).frame(frame))
    for first, second in zip(*parsed, strict=True):
        np.testing.assert_array_equal(first, second)


def test_typed_columns():
    schema = infer(
        {
            "digits": pick(["1", "2", "30"]),
            "floats": random.integers(10**4, 10**6, 50)[random.integers(0, 50, ROWS)].astype(float),
            "ids": pick([[1, 2], [3, 4]]),
            "vector": random.normal(size=(ROWS, 4)),
            "ragged": pick([[0.5], [0.5, 1.5]]),
            "struct": pick([{"a": 1}]),
            "wait": pick([dt.timedelta(seconds=5)]),
        }
    )
    assert schema.describe() == [
        "Categories: digits",
        "Numbers: floats, wait",
        "Lists: ids",
        "Vectors: vector (4 wide)",
        "Dropped: ragged (lists of numbers, of varying length), struct (nested values)",
    ]


def test_only_some_columns_may_be_typed():
    schema = infer({"a": ["1", "2"], "b": ["1", "2"]}, typed={"a"})
    assert [role_of(schema, name) for name in "ab"] == ["category", "number"]


def test_options_override_inference():
    numbers = list(range(100))
    columns = dict.fromkeys(["a", "b_id", "u", "w", "skip", "day", "crossed", "slot", "app"], numbers)
    columns |= {"tags": "x/y", "tag_weights": "1/2", "note": "hi", "slot": [1, 2] * 50, "app": [3, 4] * 50}
    options = {"categorical": "A", "numeric": "b_id", "user": "u", "weight": "w", "ignore": "skip", "time": "day"}
    options |= {"lists": {"tags": "/"}, "list_weights": {"tags": "tag_weights"}, "text": "note"}
    schema = infer(columns, crosses=[["crossed", "u"]], shared=[["app", "tags"]], training_only="slot", **options)
    assert schema.describe() == [
        "Categories: A, u, crossed, app",
        "Numbers: b_id, slot",
        "Lists: tags (split at '/', weighted by tag_weights)",
        "Text: note",
        "Training only: slot",
    ]
    assert "tag_weights" in schema.columns and schema.times == "plain"


def test_time_gives_features_that_can_be_crossed():
    schema = infer({"t": [1_700_000_000, 1_700_100_000], "a": ["x", "y"]}, time="t", crosses=[["t.hour", "a"]])
    assert [feature.name for feature in schema.features] == ["t.hour", "t.weekday", "a"]


def test_users_may_repeat_after_the_sample():
    schema = infer({"user_id": np.arange(SAMPLE_ROWS), "event_id": np.arange(SAMPLE_ROWS)})
    assert (schema.columns, list(schema.dropped)) == (["user_id"], ["event_id"])


def test_a_stray_word_among_numbers_is_named_rather_than_making_a_category():
    frame = pl.DataFrame({"x": [str(n / 8) for n in range(500)] + ["oops"]})
    with pytest.raises(WideDeepError, match="'x' holds 'oops'"):
        Parser(infer(frame, typed=False)).frame(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numeric": "agee"}, "no column 'agee', which `numeric` names. Did you mean 'age'"),
        ({"label": "cty"}, "`label` names. Did you mean 'city'"),
        ({"crosses": [["age", "cty"]]}, "`crosses` names. Did you mean 'city'"),
        ({"numeric": "age", "categorical": "age"}, "both `categorical` and `numeric`"),
        ({"numeric": "age", "user": "age"}, "both `numeric` and `user`"),
        ({"categorical": "y"}, "both `label` and `categorical`"),
        ({"wide": ["y"]}, "'y', which is not a feature"),
        ({"ignore": "age", "crosses": [["age", "city"]]}, "'age', which is not a feature"),
        ({"ignore": ["age", "city"]}, "No column is left"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(WideDeepError, match=message):
        infer({"age": [1], "city": ["a"]}, **options)


def test_dates_that_could_be_either_way_round_are_refused():
    with pytest.raises(WideDeepError, match=r"'day' holds '01/02/2024'.*`categorical`"):
        infer({"day": ["01/02/2024", "01/03/2024"]})


def test_too_many_columns_are_refused():
    with pytest.raises(WideDeepError, match="the limit is 10,000"):
        infer(np.zeros((1, MAX_COLUMNS)))


@pytest.mark.parametrize(
    ("file", "reading", "label", "numbers"),
    [
        ("access.csv", {}, "ACTION", []),
        ("kdd12.csv", {}, "click", [1, 5, 6]),
        ("criteo.tsv", {"separator": "\t", "has_header": False}, "column_0", range(1, 14)),
        ("adult.data", {"has_header": False}, "column_14", [0, 2, 4, 10, 11, 12]),
    ],
)
def test_public_files(shared_data, file, reading, label, numbers):
    frame = pl.read_csv(shared_data / "raw" / file, infer_schema=False, **reading)
    schema = infer_schema(frame, parse_options({"label": label}), typed=False)
    assert [feature.name for feature in schema.numbers] == [frame.columns[place] for place in numbers]
    assert len(schema.categories) == frame.width - 1 - len(numbers)


FRACTIONS = [f"{value:.6f}" for value in random.normal(size=1000)]


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    "cells",
    [
        [*FRACTIONS, "#DIV/0!"],
        [*FRACTIONS, "oops"],
        FRACTIONS + ["#DIV/0!"] * 200,
        FRACTIONS + [f"see note {n}" for n in range(30)],
        [*map(str, range(0, 3000, 3)), "#VALUE!"],
    ],
)
def test_bad_cells_among_numbers_are_named_in_frames_as_in_files(cells, typed):
    frame = pl.DataFrame({"x": cells})
    with pytest.raises(WideDeepError, match=f"'x' holds '{cells[1000]}'"):
        Parser(infer(frame, typed)).frame(frame)


def test_codes_and_versions_that_look_like_fractions_stay_categories():
    codes = pick([f"{n}.01" for n in range(250, 290)] * 9 + [f"V{n}" for n in range(8)])
    versions = pick([f"{n}.{m}" for n in range(40) for m in range(1, 9)] + [f"1.2.{n}" for n in range(20)])
    schema = infer({"diagnosis": codes, "version": versions, "choice": pick(["(1)", "(2)"])}, typed=False)
    assert len(schema.categories) == 3


@pytest.mark.parametrize("typed", [True, False])
def test_percentages_and_accounts_are_numbers(typed):
    values = [float(cell) for cell in FRACTIONS]
    columns = {
        "rate": [f"{value * 100:.4f}%" for value in values],
        "bracketed": [f"({-value})" if value < 0 else str(value) for value in values],
        "trailing": [f"{-value}-" if value < 0 else str(value) for value in values],
    }
    np.testing.assert_array_equal(Parser(infer(columns, typed)).frame(pl.DataFrame(columns)).numbers, [values] * 3)


@pytest.mark.parametrize(("price", "qty"), [("1.474,68", "2.911"), ("1474,68", "2.911"), ("1,474.68", "2,911")])
def test_other_columns_settle_a_thousands_mark(price, qty):
    written = pl.DataFrame({"price": [price, "153"], "qty": [qty, "889"]})
    own, clean = Parser(infer(written, typed=False)), Parser(infer({"price": [1.5], "qty": [2]}))
    for keyed in (own.frame(written), clean.frame(written), clean.records(written.to_dicts())):
        assert keyed.numbers.tolist() == [[1474.68, 153], [2911, 889]]
    assert own.records([{"price": None, "qty": qty}]).numbers[1] == 2911


def test_a_mark_is_refused_where_other_columns_use_both():
    with pytest.raises(WideDeepError, match=r"'qty' holds '2\.911'"):
        infer({"a": ["1,5"], "b": ["1.5"], "qty": ["2.911"]}, typed=False)


@pytest.mark.parametrize("cells", [[dt.date(2020, 1, 1), dt.date(2024, 7, 2)], ["2020-01-01", "2024-07-02"]])
@pytest.mark.parametrize("options", [{}, {"numeric": "signup"}, {"numeric": "signup", "scaling": "none"}])
def test_a_date_is_also_a_number_of_years(cells, options):
    parser = Parser(infer({"signup": cells}, **options))
    assert len(parser.schema.categories) == (not options)
    for keyed in (parser.frame(pl.DataFrame({"signup": cells})), parser.records([{"signup": c} for c in cells])):
        np.testing.assert_allclose(keyed.numbers, [[2020, 2024.5]], atol=0.005, rtol=0)


def test_an_unscaled_date_is_reported_as_dropped():
    schema = infer({"signup": [dt.date(2020, 1, 1)]}, scaling="none")
    assert not schema.numbers and "signup's date" in schema.describe()[-1]


def test_fractions_cannot_share_embeddings_and_patterns_cannot_be_names():
    with pytest.raises(WideDeepError, match="'x' holds fractions"):
        infer({"a": ["u"], "x": [0.5]}, shared=[["a", "x"]])
    for name in ("*", "^a.*$"):
        with pytest.raises(WideDeepError, match="Rename it"):
            infer({name: ["u", "v"]})


@pytest.mark.parametrize(
    ("options", "example"),
    [({"crosses": ["a", "b"]}, '[["a", "b"]]'), ({"lists": ["a"]}, '{"tags": "|"}'), ({"hidden": 64}, "[64, 32]")],
)
def test_an_option_of_the_wrong_shape_gets_an_example(options, example):
    with pytest.raises(WideDeepError) as caught:
        parse_options(options)
    assert example in str(caught.value)
