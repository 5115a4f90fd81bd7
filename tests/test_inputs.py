"""What goes wrong for users of such tools, and the right result: through Python and through the command line."""

import io
import json
import re
import subprocess
import sys
import unicodedata
import uuid
from decimal import Decimal
from itertools import product

import numpy as np
import polars as pl
import pytest
from logs import SMALL, clicks, coin, fit, flat, halves, names

import widedeep as wd
from widedeep.cli import main


class Python:
    """Frames in, and a model in memory."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys

    def train(self, frame, **options):
        """Return what the run said."""
        self.model = fit(frame, verbose=True, **options)
        return self.capsys.readouterr().err

    def predict(self, frame):
        scores = self.model.predict(frame)
        if len(frame):
            np.testing.assert_allclose(self.model.predict(frame.to_dicts()), scores, atol=1e-5)
        return scores

    def evaluate(self, frame):
        return self.model.evaluate(frame)

    def describe(self):
        return self.model.describe()


class CommandLine(Python):
    """CSV files in, and a model file. A mistake's message is raised, so that both ways can share their tests."""

    def run(self, *arguments):
        status = main(list(map(str, arguments)))
        printed = self.capsys.readouterr()
        if status:
            assert status == 2 and "Traceback" not in printed.err
            raise wd.WideDeepError(printed.err)
        return printed

    def file(self, frame):
        flat(frame).write_csv(self.folder / "rows.csv")
        return self.folder / "rows.csv"

    def train(self, frame, **options):
        self.model, config = self.folder / "m.wd", self.folder / "options.toml"
        config.write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in (SMALL | options | {"verbose": True}).items()))
        return self.run("train", self.file(frame), "--config", config, "-o", self.model).err

    def predict(self, frame):
        out = self.run("predict", self.model, self.file(frame)).out
        return pl.read_csv(io.StringIO(out), schema={"score": pl.Float64})["score"].to_numpy()

    def evaluate(self, frame):
        return json.loads(self.run("evaluate", self.model, self.file(frame), "--json").out)

    def describe(self):
        return json.loads(self.run("inspect", self.model, "--json").out)


@pytest.fixture(params=[Python, CommandLine])
def user(request, tmp_path, capsys):
    return request.param(tmp_path, capsys)


@pytest.fixture
def shell(tmp_path, capsys):
    return CommandLine(tmp_path, capsys)


@pytest.fixture(scope="module")
def log():
    return clicks(600)


def refused(*words):
    return pytest.raises(wd.WideDeepError, match="(?si)" + "".join(f"(?=.*{word})" for word in words))


def test_an_unseen_category_is_unknown_and_counted(user, log):
    user.train(log)
    one, other = (log.with_columns(pl.col("app").replace("a1", name)) for name in ("new", "newer"))
    np.testing.assert_array_equal(user.predict(one), user.predict(other))
    unknown = user.evaluate(one)["unknown"]
    assert unknown == pytest.approx({"app": (log["app"] == "a1").mean(), "city": 0, "tags": 0})


@pytest.mark.parametrize("trained_as", [pl.Int64, pl.Float64, pl.String])
def test_one_id_in_any_type(user, trained_as):
    user.train(pl.DataFrame({"item_id": [1024, 5] * 100, "n": 1, "y": [1, 0] * 100}).cast({"item_id": trained_as}))
    columns = [1024, 5], [1024.0, 5.0], ["1024", "5"], ["1024.0", " 5"], [1024, 5, None], [1024.0, 5.0, np.nan]
    scores = [user.predict(pl.DataFrame({"item_id": column, "n": 1}))[:2] for column in columns]
    assert scores[0][0] > scores[0][1] + 0.05
    np.testing.assert_allclose(scores, [scores[0]] * len(scores), atol=1e-6)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        [2**53, 2**53 + 1],
        ["12345678901234567890", "12345678901234567891"],
        ["1e345678", "1e345679"],
        ["1e000002", "00000100"],
    ],
)
def test_ids_that_are_one_number_stay_apart(user, ids):
    frame = pl.DataFrame({"c": ids * 100, "y": [1, 0] * 100})
    user.train(frame)
    assert user.evaluate(frame)["auc"] == 1


def test_accents_in_either_unicode_form_are_the_same(user):
    def decomposed(text):
        return unicodedata.normalize("NFD", text)

    columns = {"café": ["crème", "한국"] * 100, "tags": ["é|x", "ñ"] * 100, "y": ["payé", "dû"] * 100}
    composed = pl.DataFrame(columns)
    apart = pl.DataFrame({decomposed(name): list(map(decomposed, cells)) for name, cells in columns.items()})
    for frame in (composed, apart):
        user.train(frame, crosses=[["café", "tags"]], positive="payé", where="café IN ('crème', '한국')")
        np.testing.assert_array_equal(user.predict(apart), user.predict(composed))
        for rows in (composed, apart):
            assert user.evaluate(rows)["auc"] == 1 and user.evaluate(rows)["unknown"] == {"café": 0, "tags": 0}


def test_pandas_types_are_the_same_in_a_frame_in_parquet_and_in_dicts(tmp_path):
    pandas = pytest.importorskip("pandas")
    columns = {
        "month": pandas.PeriodIndex(["2024-01", "2024-02", None], freq="M"),
        "visitor": [uuid.UUID(int=7**40), uuid.UUID(int=7**41), None],
        "price": [Decimal("1.50"), Decimal("2.25"), None],
        "slot": pandas.to_datetime(["2024-01-01 03:00", "2024-07-01 03:00", None]).tz_localize("Europe/Paris"),
        "y": [0, 1, 0],
    }
    frame = pandas.concat([pandas.DataFrame(columns)] * 50, ignore_index=True)
    frame.to_parquet(tmp_path / "rows.parquet")
    forms = frame, tmp_path / "rows.parquet", frame.to_dict("records")
    for trained in forms:
        model = fit(trained, categorical="slot")
        assert [feature.name for feature in model.parser.schema.numbers] == ["price"]
        assert model.evaluate(frame)["unknown"] == {"month": 0, "visitor": 0, "slot": 0}
        for rows in forms:
            np.testing.assert_allclose(model.predict(rows), model.predict(frame), atol=1e-6)


@pytest.mark.parametrize(("decimal", "thousands"), [",.", ".,"])
def test_a_label_and_a_weight_take_their_thousands_mark_from_other_columns(log, decimal, thousands, tmp_path):
    plain = log.select("app", "age", y=(pl.col("age") * 30).cast(int) + 1, w=pl.col("y") * 500 + 750)
    grouped = pl.col("y", "w").cast(pl.String).str.replace(r"(\d)(\d{3})$", f"${{1}}{thousands}${{2}}")
    path = tmp_path / "rows.csv"
    plain.with_columns(grouped, pl.col("age").cast(pl.String).str.replace(r"\.", decimal)).write_csv(path)
    model = fit(plain, weight="w")
    np.testing.assert_allclose(fit(path, weight="w").predict(plain), model.predict(plain), rtol=1e-5)
    assert model.evaluate(path) == model.evaluate(plain)
    validated = (fit(plain, weight="w", valid=valid).description.history for valid in (path, plain))
    assert len({tuple(check.valid_loss for check in history) for history in validated}) == 1


def test_a_number_takes_its_thousands_mark_from_the_label():
    written = pl.DataFrame({"size": ["1.200", "950"] * 50, "y": ["2,5", "0,5", "3,5", "1,5"] * 25})
    assert fit(written).parser.frame(written[:2]).numbers.tolist() == [[1200, 950]]


@pytest.mark.parametrize("role", [{"lists": {"pair": ","}}, {"text": "PAIR"}, {"item": "pair"}, {"group": "pair"}])
def test_a_list_or_an_id_with_a_comma_gives_the_label_no_decimal_mark(role):
    rows = pl.DataFrame({"pair": ["3,17", "4,21"] * 50, "city": ["a", "b"] * 50, "y": ["1.125", "2.375"] * 50})
    model = fit(rows, task="regression", epochs=1, **role)
    assert model.description.labels.center == [1.75] and model.evaluate(rows)["rmse"] < 2


@pytest.mark.parametrize(("classes", "task"), [(["1,2", "3", "1,2,3"], None), (["1,2", "3", "2,3"], "multiclass")])
def test_classes_with_commas_give_a_number_no_decimal_mark(classes, task):
    rows = pl.DataFrame({"size": ["1.125", "2.375", "3.625"] * 40, "y": classes * 40})
    assert fit(rows, task=task, epochs=1).parser.frame(rows[:2]).numbers.tolist() == [[1.125, 2.375]]


@pytest.mark.parametrize("keys", [("sensor_1", "sensor_2"), ("reading9", "reading10"), ("score_a", "score_b")])
def test_keys_of_one_series_are_no_misspellings(keys):
    rows = [{keys[n % 2]: n / 7, "city": f"c{n % 3}", "y": n // 2 % 2} for n in range(100)]
    model, full = fit(rows, ignore=keys[1], epochs=1), [dict.fromkeys(keys) | row for row in rows]
    np.testing.assert_array_equal(model.predict(rows), model.predict(full))
    assert model.rank({}, rows).equals(model.rank({}, full))


def test_a_float32_category_has_one_key_in_dicts_and_in_a_frame():
    rows = [{"size": np.float32([0.1, 0.2, np.nan][n % 3]), "y": int(n % 3 == 0)} for n in range(90)]
    model = fit(rows, categorical="size", epochs=1)
    assert set(model.vocabularies()[0].names.drop_nulls()) >= {"0.1", "0.2"}
    np.testing.assert_array_equal(model.predict(rows), model.predict(pl.DataFrame({"size": [0.1, 0.2, None] * 30})))


@pytest.mark.parametrize("form", ["few dicts", "many dicts", "JSON Lines"])
def test_a_misspelt_key_is_refused_and_another_letter_case_is_read(log, form, tmp_path):
    model, row = fit(log, epochs=1), {"app": "a1", "age": 30, "tags": []}
    count = 2 if form == "few dicts" else 10_001

    def last_score(last):
        rows = [row | {"city": "c1", f"extra{n % 50}": 1} for n in range(count)] + [row | last]
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return model.predict(tmp_path / "rows.jsonl" if form == "JSON Lines" else rows)[-1]

    with refused(f"object {count + 1} " if form == "JSON Lines" else f"Row {count} ", "'citty'", "'city'"):
        last_score({"citty": "c2"})
    assert last_score({"CITY": "c2"}) == last_score({"city": "c2"}) != last_score({})
    assert last_score({"citty": "c2", "city": None}) == last_score({})


@pytest.mark.parametrize("options", [{"wide": ["app"], "deep": ["age"]}, {"parts": "wide", "wide": ["app", "age"]}])
def test_columns_in_neither_part_are_not_needed(user, log, options):
    assert "city (in neither" in user.train(log, **options)
    np.testing.assert_array_equal(user.predict(log.select("app", "age")), user.predict(log))


def test_options_for_a_part_that_is_left_out_are_named(user, log):
    said = user.train(log, parts="deep", crosses=[["app", "city"]], numeric_crosses=[["age", "age"]], epochs=1)
    assert "`crosses` get no weights" in said and "`numeric_crosses` is not used" in said
    assert "`crosses` are not used" in user.train(log, parts="deep", crosses=[["app", "city"]], preset="paper")
    assert "`deep` is not used" in user.train(log, parts="wide", deep=["app"], epochs=1)


def test_json_lines_with_a_list_give_the_model_that_a_frame_does(log, tmp_path):
    log = log.with_columns(visits=pl.int_range(pl.len()) % 13, look=pl.concat_list("age", -pl.col("age")))
    items = pl.DataFrame({"app": names("a", range(8)), "year": range(2001, 2009), "genres": [["x"], ["y", "z"]] * 4})
    log.write_ndjson(tmp_path / "log.jsonl")
    items.write_ndjson(tmp_path / "items.jsonl")
    model = fit(tmp_path / "log.jsonl", item="app", item_table=tmp_path / "items.jsonl")
    assert [feature.name for feature in model.parser.schema.numbers] == ["age", "visits", "year"]
    assert [feature.name for feature in model.parser.schema.vectors] == ["look"]
    np.testing.assert_allclose(model.predict(log), fit(log, item="app", item_table=items).predict(log), atol=1e-6)


def test_an_empty_list_separator_is_refused(log):
    with refused("`lists` takes each column with its separator"):
        fit(flat(log), lists={"tags": ""})


def test_crossed_values_are_not_joined_as_text(user):
    frame = pl.DataFrame({"p": ["a-b", "a"] * 50, "q": ["c", "b-c"] * 50, "y": [1, 0] * 50})
    user.train(frame, crosses=[["p", "q"]], categorical=["p", "q"])
    assert user.describe()["crosses"][0]["entries"] == 2


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "scaling": "none", "numeric_crosses": [["age", "one"]]}])
def test_wild_numbers_and_empty_columns_give_finite_scores(user, log, options):
    log = log.with_columns(pl.col("age") / 40, one=1.5, nothing=pl.lit(None, pl.Float64), same=pl.lit("x"))
    user.train(log, numeric=["one"], **options)
    wild = pl.Series([None, np.nan, np.inf, -np.inf, 1e12, -1e300])
    assert np.isfinite(user.predict(log[:6].with_columns(age=wild, one=wild, nothing=wild, app=None))).all()
    user.train(pl.concat([log, log[:6].with_columns(age=wild)]))
    assert user.evaluate(log)["auc"] > 0.7


def test_every_way_to_write_an_empty_list(user, log):
    user.train(log, crosses=[["tags", "app"]])

    def scores(cell):
        return user.predict(log.with_columns(tags=cell.new_from_index(0, len(log))))

    cells = pl.Series([""]), pl.Series([None]), pl.Series([[]]).cast(pl.List(pl.String)), pl.Series([[]])
    empty = [scores(cell) for cell in cells[: 3 if isinstance(user, CommandLine) else 4]]
    full = [scores(pl.Series([cell])) for cell in ("t0|t1", ["t0", "t1"])]
    assert not np.ptp(empty, axis=0).any() and not np.ptp(full, axis=0).any()
    assert np.mean(full) > np.mean(empty) + 0.05


def test_any_spelling_of_a_binary_label_gives_the_same_model(user, log):
    scores = []
    for no, yes in (0, 1), (-1, 1), (False, True), ("NO", "Yes"), ("FALSE", "true"), (0.0, 1.0), ("kept", "left"):
        said = user.train(log.with_columns(y=pl.Series([no, yes]).gather(log["y"])), epochs=1)
        assert re.search(f"(?i)positive.*{str(yes).removesuffix('.0')}|{str(yes).removesuffix('.0')}.*positive", said)
        scores.append(user.predict(log))
    np.testing.assert_allclose(scores[:-1], [scores[0]] * 6, atol=1e-6)
    assert abs(np.corrcoef(scores[0], scores[-1])[0, 1]) > 0.9


def test_missing_labels_are_counted_and_never_negative(user, log):
    holed = pl.concat([log, log.with_columns(y=None)[:437]], how="vertical_relaxed")
    assert "437" in user.train(holed)
    assert user.predict(log).mean() == pytest.approx(log["y"].mean(), abs=0.06)
    result = user.evaluate(holed)
    assert result["unlabelled"] == 437 and result["logloss"] == pytest.approx(user.evaluate(log)["logloss"])


def test_a_new_label_value_is_named_with_its_count(user, log):
    user.train(log)
    with refused("maybe", "13"):
        user.evaluate(log.with_columns(pl.col("y").cast(pl.String)).vstack(log[:13].with_columns(y=pl.lit("maybe"))))


def test_one_label_value_points_to_user_and_item(user, log):
    with refused("'y'", "user", "item"):
        user.train(log.with_columns(y=1))


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize("options", [{}, {"valid_fraction": 0}, {"categorical": ["ticket"]}], ids=str)
def test_a_unique_column_does_no_harm(preset, options):
    train, test = halves(clicks(6000).with_columns(ticket=pl.Series(names("x", range(6000))).shuffle(0)))
    settings = {"preset": preset, "epochs": 20, "valid_fraction": options.get("valid_fraction")}
    without = fit(train.drop("ticket"), **settings).evaluate(test)
    with_it = fit(train, **settings | options).evaluate(test)
    assert with_it["auc"] > without["auc"] - 0.005 and with_it["logloss"] < without["logloss"] + 0.01


def test_a_column_that_gives_the_label_away_is_named(user, log):
    assert "alone predicts" not in user.train(log)
    for leak in (pl.col("y").replace_strict({0: "open", 1: "paid"}), pl.col("y") * pl.col("age")):
        assert re.search("'status' alone predicts", user.train(log.with_columns(status=leak)))


def test_columns_in_any_order_and_a_missing_one(user, log):
    user.train(log)
    np.testing.assert_array_equal(user.predict(log.select(*log.columns[::-1], extra=1)), user.predict(log))
    with refused("'city'", "'citty'"):
        user.predict(log.rename({"city": "citty"}))


def test_sizes_at_the_edge(user, log):
    for rows in (0, 1):
        with refused("rows|label"):
            user.train(log[:rows])
    tiny = pl.concat([log.filter(y=0)[:1], log.filter(y=1)[:1]])
    for frame in (tiny, log[:33], pl.concat([log.filter(y=0), log.filter(y=1)[:1]])):
        user.train(frame, batch_size=32)
        assert np.isfinite(user.predict(log)).all()
    assert user.predict(log[:0]).shape == (0,) and user.predict(log[:1]).shape == (1,)
    assert np.isfinite(user.evaluate(log.filter(y=0))["logloss"])
    assert user.evaluate(log[:0])["rows"] == 0


def test_a_validation_set_with_one_class(log):
    assert np.isfinite(fit(log, valid=log.filter(y=1)).predict(log)).all()


def test_a_row_s_score_does_not_depend_on_its_neighbours(user, log):
    user.train(log, crosses=[["tags", "app"]])
    rows, order = clicks(4096, seed=1), np.random.default_rng(0).permutation(4096)
    scores = user.predict(rows)
    for picked in (order, order[:7], order[:1]):
        np.testing.assert_allclose(user.predict(rows[picked]), scores[picked], atol=1e-5)


def test_a_cross_of_large_columns_holds_the_pairs_seen_up_to_the_budget():
    random = np.random.default_rng(0)
    ids = {"a": random.permutation(100_000), "b": random.permutation(100_000), "y": coin(random, np.zeros(100_000))}
    frame = pl.concat([pl.DataFrame(ids)] * 2).with_columns(c=pl.col("a").shuffle(1))
    options = {"categorical": ["a", "b", "c"], "parts": "wide", "epochs": 1, "min_count": 1}
    assert fit(frame, crosses=[["a", "b"]], **options).describe()["crosses"][0]["entries"] == 100_000
    crosses = fit(frame, crosses=[["a", "b"], ["b", "c"], ["a", "c"]], max_entries=300_000, **options).describe()[
        "crosses"
    ]
    assert crosses[0]["entries"] > 95_000 and 299_000 < sum(cross["entries"] for cross in crosses) <= 300_000


def test_what_cannot_fit_is_refused(user, log):
    with refused("GB", "hidden"):
        user.train(log, hidden=[2_000_000, 2_000_000])
    with refused("GB", "embedding_dim"):
        user.train(log, embedding_dim=2_000_000_000)
    long = pl.Series([names("v", range(3000))] * 20)
    with refused("9,000,000", "crosses"):
        user.train(log[:20].with_columns(p=long, q=long), crosses=[["p", "q"]])


@pytest.mark.parametrize(
    ("preset", "rate"),  # the wide part's L2 bounds its steps under "auto", whatever the rate
    [*product(["auto", "paper"], ["learning_rate", "embedding_rate"]), ("paper", "wide_rate")],
)
def test_a_rate_that_diverges_is_an_error(user, log, preset, rate, tmp_path):
    with refused("diverged", rate):
        user.train(log, preset=preset, **{rate: 1e25})
    assert not (tmp_path / "m.wd").exists()


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_large_unscaled_numbers_never_give_a_model_far_worse_than_a_constant(log, preset):
    log = log.with_columns(pl.col("age") * 1000)
    try:
        assert fit(log, preset=preset, scaling="none").evaluate(log)["logloss"] < 1  # a constant has 0.69
    except wd.WideDeepError as error:
        assert "scaling" in str(error)


def test_divergence_in_the_last_step_is_noticed(log):
    with refused("diverged"):
        fit(log, epochs=1, batch_size=600, valid_fraction=0, learning_rate=1e30)


def test_a_new_process_gives_the_same_scores_for_every_option(log, tmp_path):
    log = log.with_row_index("at").with_columns(
        v=pl.concat_list("age", -pl.col("age") / 7),
        counts=pl.col("tags").list.eval(pl.element().str.slice(1).cast(pl.Float64) + 1),
        words=pl.col("tags").list.join(" "),
        day=pl.datetime(2024, 1, 1) + pl.duration(hours=pl.col("age").cast(int) * 7),
    )
    items = pl.DataFrame({"app": ["a0", "a1"], "price": [1.5, 2.5]})
    settings = [
        {"list_weights": {"tags": "counts"}, "text": "words", "shared": [["app", "tags"]], "training_only": "city"},
        {"preset": "paper", "scaling": "none", "crosses": [["tags", "age"]], "negatives_kept": 0.5, "weight": "at"},
        {"item": "app", "item_table": items, "numeric_crosses": [["age", "price"]], "time": "at", "group": "city"},
        {"label": "city", "parts": "deep"},
        {"label": "age", "parts": "wide"},
        {"label": ["y", "age"], "task": "regression", "wide": "app", "deep": "tags", "max_entries": 9},
    ]
    log.write_parquet(tmp_path / "rows.parquet")
    models = [fit(log, epochs=1, **options) for options in settings]
    for index, model in enumerate(models):
        model.save(tmp_path / f"{index}.wd")
    script = "import numpy, widedeep as wd; "
    script += f"numpy.savez('scores', *(wd.load(f'{{i}}.wd').predict('rows.parquet') for i in range({len(models)})))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "scores.npz") as saved:
        for model, scores in zip(models, saved.values(), strict=True):
            np.testing.assert_array_equal(scores, model.predict(log))


def test_python_and_the_command_line_train_the_same_model(shell, log):
    shell.train(log)
    np.testing.assert_allclose(shell.predict(log), fit(log).predict(log), atol=1e-5)


def test_damaged_foreign_and_newer_model_files(shell, log):
    shell.train(log)
    whole = shell.model.read_bytes()
    for contents, word in (
        (whole[:-9], "damaged"),
        (whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], "damaged"),
        (b"", "not a widedeep model"),
        (b"\x80\x04 a pickle" * 20, "not a widedeep model"),
        (re.sub(rb'format\\":\d', rb'format\\":9', whole), "upgrade"),
    ):
        shell.model.write_bytes(contents)
        with refused("m.wd", word):
            shell.predict(log)
        with refused("m.wd", word):
            wd.load(shell.model)


def test_a_full_disk_leaves_the_previous_files_whole(shell, log, tmp_path):
    resource = pytest.importorskip("resource")
    shell.train(log)
    rows, out = shell.file(log), tmp_path / "scores.csv"
    out.write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limit = "import resource, sys; from widedeep.cli import main; import widedeep as wd; "
    limit += f"resource.setrlimit({resource.RLIMIT_FSIZE}, (2000, 2000)); "
    limit += (
        "print(main(['train', *sys.argv[2:3], '--label', 'y', '-o', sys.argv[1]]), main(['predict', *sys.argv[1:]]))"
    )
    ran = subprocess.run([sys.executable, "-Bc", limit, shell.model, rows, "-o", out], capture_output=True, text=True)
    assert ran.stdout.split() == ["2", "2"], ran.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_output_that_is_an_input_is_refused(shell, log):
    shell.train(log)
    rows = shell.file(log)
    before = rows.read_bytes(), shell.model.read_bytes()
    for arguments in (["train", rows, "--label", "y"], ["predict", shell.model, rows]):
        with refused("rows.csv"):
            shell.run(*arguments, "-o", rows)
    with refused("m.wd"):
        shell.run("predict", shell.model, rows, "-o", shell.model)
    with refused("rows.csv"):
        fit(rows).save(rows)
    assert (rows.read_bytes(), shell.model.read_bytes()) == before
