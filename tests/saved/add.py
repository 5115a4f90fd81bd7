"""Save one small model of each kind, with its scores, for the current format. Earlier formats' files stay as they are.

python tests/saved/add.py
"""

import json
from pathlib import Path

import polars as pl

import widedeep as wd
from widedeep.simulate import AppStore
from widedeep.store import FORMAT_VERSION

SMALL = {"hidden": [8], "embedding_dim": 4, "epochs": 3, "batch_size": 32, "verbose": False}
CROSSES = [["installed", "app"], ["device", "hour"]]


def simulated(day):
    number = pl.int_range(pl.len())
    return (
        AppStore(users=40, apps=30)
        .log(400, day)
        .with_columns(
            label=(pl.col("label") == 1) | (pl.col("hour") > 18),
            bought=pl.col("genre") < "m",
            minutes=pl.col("hour") * 2.5 + number % 7,
            price=pl.when(number % 5 > 0).then(number % 97 / 4),
            at=1_700_000_000 + 400_000 * day + 1000 * number,
            review=pl.format("a fine {} app for a {} 应用程序", "genre", "device"),
        )
    )


def main():
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    log, later = simulated(0), simulated(1)
    apps = log.select("app", size=pl.col("app").str.len_chars() * 1.5).unique("app", maintain_order=True)
    kinds = {
        "binary": {"label": "label", "time": "at", "text": "review", "item": "app", "item_table": apps},
        "paper": {"label": "label", "preset": "paper", "shared": [["installed", "app"]], "training_only": "device"},
        "regression": {"label": "minutes", "numeric_crosses": [["hour", "price"]]},
        "multiclass": {"label": "genre", "ignore": "review"},
        "several-labels": {"label": ["label", "bought"]},
    }
    later.write_parquet(folder / "rows.parquet")
    expected = {}
    for name, options in kinds.items():
        model = wd.train(log, crosses=CROSSES, **SMALL, **options)
        model.save(folder / f"{name}.wd")
        expected[name] = model.predict(later.head(12)).round(7).tolist()
    shop = wd.train(log.select("user", "app", "at"), user="user", item="app", time="at", item_table=apps, **SMALL)
    shop.save(folder / "recommender.wd")
    expected["recommender"] = shop.recommend(["u1", "u2", "nobody"], k=4).to_dict(as_series=False)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
