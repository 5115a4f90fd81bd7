"""Models saved in every format so far still open whole: they score as they did, and can go on learning."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.store import FORMAT_VERSION

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("format-*/*.wd"))


def test_the_current_format_has_its_files():
    assert len(list(HERE.glob(f"format-{FORMAT_VERSION}/*.wd"))) == 6


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model(path, tmp_path):
    rows = pl.read_parquet(path.parent / "rows.parquet")
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    wd.load(path).save(tmp_path / "again.wd")
    for model in (wd.load(path), wd.load(tmp_path / "again.wd")):
        if path.stem == "recommender":
            found = model.recommend(["u1", "u2", "nobody"], k=4)
            assert found["item"].to_list() == expected["item"]
            np.testing.assert_allclose(found["score"], expected["score"], atol=1e-4)
        else:
            np.testing.assert_allclose(model.predict(rows.head(12)), expected, rtol=1e-5, atol=1e-5)
    wd.train(rows, warm_start=path, verbose=False).save(tmp_path / "later.wd")
    assert (tmp_path / "later.wd").read_bytes() != (tmp_path / "again.wd").read_bytes()
