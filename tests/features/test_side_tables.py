import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.errors import WideDeepError
from widedeep.features.parser import Parser
from widedeep.features.schema import Schema
from widedeep.features.side_tables import SideTable, keep_apart

PRODUCTS = pl.DataFrame({"sku": ["7", "007", None, ""], "price": [1.5, 2.5, 0, 0], "tags": [["a"], [], None, None]})


def test_keys_match_by_value_and_unknown_ones_give_nulls():
    joined = SideTable.build("item", PRODUCTS).join(pl.DataFrame({"item": [7.0, 8, None]}))
    assert joined.to_dict(as_series=False) == {
        "item": [7, 8, None],
        "price": [1.5, None, None],
        "tags": [["a"], None, None],
    }


def test_the_key_is_found_by_name_before_position():
    table = SideTable.build("Sku", PRODUCTS.select("price", "sku"))
    assert table.join(pl.DataFrame({"sku": ["007"]}))["price"].to_list() == [2.5]


@pytest.mark.parametrize(
    ("sent", "expected"), [([9.0, None], [9, 1.5]), ([9, np.nan], [9, 1.5]), (["9", None], ["9", "1.5"])]
)
def test_values_in_the_log_win(sent, expected):
    log = pl.DataFrame({"item": [7, 7], "price": sent}, strict=False)
    assert SideTable.build("item", PRODUCTS).join(log)["price"].to_list() == expected


def test_a_duplicate_key_is_an_error():
    with pytest.raises(WideDeepError, match="more than one row for '7"):
        SideTable.build("item", pl.DataFrame({"item": ["7", "8", "7.0"], "price": [1, 2, 3]}))


def test_an_empty_table_knows_nothing():
    assert SideTable.build("item", PRODUCTS.clear()).join(pl.DataFrame({"item": [7]}))["price"].to_list() == [None]


def test_a_log_without_the_key_is_an_error():
    with pytest.raises(WideDeepError, match="Did you mean 'items'"):
        SideTable.build("item", PRODUCTS).join(pl.DataFrame({"items": [7]}))


def test_only_the_selected_columns_are_stored():
    data = SideTable.build("item", PRODUCTS).select(["tags", "other", "item"]).to_bytes()
    stored = SideTable.from_bytes(data)
    assert (stored.key, stored.frame.to_dict(as_series=False)) == ("item", {"item": ["7", "007"], "tags": [["a"], []]})
    with pytest.raises(WideDeepError, match="damaged"):
        SideTable.from_bytes(data[:-9])


def test_a_column_in_both_tables_never_collides():
    tables = [
        SideTable.build(key, pl.DataFrame({key: [1], "country": [key], f"{key}_age": [3]})) for key in ("user", "item")
    ]
    with pytest.raises(WideDeepError, match="Both side tables have a column 'country'"):
        Parser(Schema([]), tables)
    assert [table.columns for table in keep_apart(tables)] == [
        ["user.country", "user_age"],
        ["item.country", "item_age"],
    ]


@pytest.mark.parametrize("options", [{}, {"label": "y"}])
def test_a_table_that_matches_no_id_is_refused(options):
    log = pl.DataFrame({"u": np.arange(60) % 7, "i": np.arange(60) % 20, "y": np.arange(60) % 2})
    films = pl.DataFrame({"title": [f"film {n}" for n in range(20)], "movie": np.arange(20)})
    for table, column in ((films, "title"), (films.with_columns(i=pl.col("movie") + 1000), "i")):
        with pytest.raises(WideDeepError, match=f"`item_table` has 0 of the 20 ids .* its column '{column}'"):
            wd.train(log, user="u", item="i", item_table=table, **options)


def test_the_matched_share_is_printed(capsys):
    SideTable.build("item", PRODUCTS).check_matches(pl.Series(["7", "7", "7", "8", None]), "item_table")
    assert "1 of the 2 ids seen in 'item', in its column 'sku': 75.0%" in capsys.readouterr().err


def test_a_date_in_a_side_table_is_learned_and_worded_in_years():
    random = np.random.default_rng(0)
    days, users = random.integers(1826, size=1500), np.arange(3000) % 1500
    table = pl.DataFrame({"u": np.arange(1500), "signup": np.datetime64("2020-01-01") + days})
    log = pl.DataFrame({"u": users, "y": random.random(3000) < days[users] / 1826})
    model = wd.train(log[:1000], label="y", user="u", user_table=table, verbose=False)
    assert model.evaluate(log[1000:1500])["auc"] > 0.75
    np.testing.assert_allclose(model.predict(log[:9].to_dicts()), model.predict(log[:9]), atol=1e-6)
    rules = model.rules(min_rows=10)["rule"]
    assert len(rules) and rules.str.contains(r"signup [<>]=? 202\d").all()
