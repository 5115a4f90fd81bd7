"""The command line, from a log to titles."""

import io
import json

import polars as pl
import pytest

import widedeep as wd
from widedeep.cli import main


@pytest.fixture(scope="module")
def saved(shop, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.wd"
    shop.save(path)
    return str(path)


def test_recommend_prints_what_python_returns(shop, saved, capsys):
    flags = "--for 0007 --for 0002 -k 3 --context shift=evening --deny 1015,1031 --keep code"
    assert main(["recommend", saved, *flags.split()]) == 0
    printed = pl.read_csv(io.StringIO(capsys.readouterr().out), schema_overrides={"user": pl.String})
    expected = shop.recommend(["0007", "0002"], 3, context={"shift": "evening"}, deny=[1015, 1031])
    assert printed.select("user", "item", "rank").equals(expected.drop("score"))
    assert printed["code"].str.starts_with("'=").all()


def test_all_users_go_to_a_file_but_not_over_the_model(saved, tmp_path):
    assert main(["recommend", saved, "-k", "2", "-o", str(tmp_path / "all.parquet")]) == 0
    assert pl.read_parquet(tmp_path / "all.parquet").height == 1000
    assert main(["recommend", saved, "-o", saved]) == 2
    assert main(["recommend", saved, "--context", "evening"]) == 2


def test_evaluate_and_inspect(shop, saved, orders, tmp_path, capsys):
    orders[8000:].write_csv(tmp_path / "later.csv")
    assert main(["evaluate", saved, str(tmp_path / "later.csv"), "-k", "5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ndcg"] == pytest.approx(shop.evaluate(orders[8000:], 5)["ndcg"])
    assert main(["inspect", saved]) == 0
    assert "The whole log, with raw ids: 8,000 rows" in capsys.readouterr().out


def test_movielens_goes_from_its_download_to_titles(shared_data, tmp_path):
    folder, model = shared_data / "raw" / "ml-latest-small", str(tmp_path / "films.wd")
    files = [str(folder / "ratings.csv"), "--item-table", str(folder / "movies.csv"), "-o", model]
    flags = ["--user", "userId", "--item", "movieId", "--time", "timestamp", "--where", "rating >= 4"]
    assert main(["train", *files, *flags]) == 0
    liked_star_wars = wd.load(model).recommend(history=[260], k=5, keep="title")
    assert liked_star_wars["title"].str.contains("Empire Strikes Back").any()


def test_users_are_comma_separated_and_strangers_are_named(saved, capsys):
    assert main(["recommend", saved, "--for", "0007,nobody", "-k", "1", "-o", "-"]) == 0
    printed = capsys.readouterr()
    assert [line.split(",")[0] for line in printed.out.splitlines()] == ["user", "0007", "nobody"]
    assert "new users: 'nobody'." in printed.err
    assert main(["recommend", saved, "--history", "1015,Toy Story"]) == 0
    assert "as history: 'Toy Story'." in capsys.readouterr().err
    with pytest.raises(wd.WideDeepError, match="`seen` is True or False"):
        wd.load(saved).recommend(["0007"], seen="no")
