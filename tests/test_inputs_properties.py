"""Any table gives finite scores, the same through each input type."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import clicks, fit, flat

import widedeep as wd

WORDS = st.sampled_from(["a0", "a1", "t0", "t1", " a1 ", "", "007", "7.0", "nan", "NA", "é", 'a"b', "a,b", "a\nb"])
CELLS = {
    pl.String: WORDS | st.text(max_size=5),
    pl.Int64: st.integers(-3, 8) | st.integers(-(2**63), 2**63 - 1),
    pl.Float64: st.floats(),
    pl.Boolean: st.booleans(),
    pl.Date: st.dates(),
    pl.List(pl.String): st.lists(WORDS, max_size=4),
    pl.List(pl.Int64): st.lists(st.integers(0, 5), max_size=3),
    pl.List(pl.Float64): st.lists(st.floats(), min_size=2, max_size=2),
}


@st.composite
def tables(draw, schema, fewest=1):
    rows = draw(st.integers(fewest, 12))
    cells = {n: draw(st.lists(CELLS[t] | st.none(), min_size=rows, max_size=rows)) for n, t in schema.items()}
    return pl.DataFrame(cells, schema=schema)


@pytest.fixture(scope="module")
def model():
    log = clicks(500).with_columns(pl.col("city").str.slice(1).cast(int))
    return fit(log, categorical="city", crosses=[["tags", "app"], ["age", "city"]])


@settings(max_examples=40)
@given(rows=tables({"app": pl.String, "city": pl.Int64, "age": pl.Float64, "tags": pl.List(pl.String)}))
def test_each_input_type_gives_the_same_scores(model, tmp_path_factory, rows):
    folder, scores = tmp_path_factory.mktemp("rows"), model.predict(rows)
    assert np.isfinite(scores).all() and len(scores) == len(rows)
    rows.write_parquet(folder / "rows.parquet")
    flat(rows).write_csv(folder / "rows.csv")
    rows.write_ndjson(folder / "rows.jsonl")
    given_as = {
        "dicts": rows.to_dicts(),
        "json": json.loads(rows.write_json()),
        "arrow": rows.to_arrow(),
        "pandas": rows.to_pandas(use_pyarrow_extension_array=True),
    }
    for name, data in (given_as | {path.name: path for path in folder.iterdir()}).items():
        # A file's rows with no value at all are blank lines, not rows.
        if name.startswith("rows.") and rows.select(pl.all_horizontal(pl.col("city", "age").is_null()).any()).item():
            continue
        np.testing.assert_allclose(model.predict(data), scores, atol=1e-5, err_msg=name)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4).flatmap(
        lambda types: tables({f"c{place}": dtype for place, dtype in enumerate(types)}, fewest=2)
    ),
    st.sampled_from(["auto", "paper"]),
    st.sampled_from([1, 25]),
)
def test_any_table_trains_to_finite_scores_or_gets_a_message(rows, preset, repeats):
    rows = pl.concat([rows.with_columns(y=pl.int_range(pl.len()) % 2)] * repeats)
    try:
        model = fit(rows, preset=preset, epochs=1)
    except wd.WideDeepError as error:
        assert "diverged" not in str(error)
        return
    scores = model.predict(rows)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(model.predict(rows.to_dicts()), scores, atol=1e-5)
