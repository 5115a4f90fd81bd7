import json
import os
import re
import shutil
import stat
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import widedeep as wd
from widedeep.cli import main
from widedeep.report import sample, write_report

MARKUP = "</td><script>document.title='ran'</script><img src=x>\"&"
COLUMN = f"shop{MARKUP}"
SMALL = {"hidden": [8], "embedding_dim": 2, "epochs": 2, "verbose": False, "crosses": [[COLUMN, "app"]]}
LABELS = {"sold", "liked", "amount", "cost", "size"}
SECTIONS = {
    "Calibration",
    "Rules",
    "Importance",
    "Learning curve",
    "Wide and deep",
    "Quality by segment",
    "Rare and frequent ids",
    "Unknown values",
}


def sales(rows=4000, seed=0):
    random = np.random.default_rng(seed)
    shop, price = random.integers(3, size=rows), random.normal(size=rows)
    signal = price + 2 * (shop == 0) + random.normal(size=rows)
    return pl.DataFrame(
        {
            COLUMN: np.array([MARKUP, "north", "south"])[shop],
            "app": [f"app{each}" for each in random.zipf(1.3, rows) % 2000],
            "user": [f"person{each}" for each in 2 * shop + (shop < 2) * random.integers(2, size=rows)],
            "price": price,
            "sold": signal > 0,
            "liked": pl.Series(price > 1).scatter(range(0, rows, 3), None),
            "amount": 1e6 + 5e4 * signal,
            "cost": price / 1000,
            "size": np.array([MARKUP, "medium", "large"])[np.digitize(signal, [-1, 1])],
        }
    )


def trained(*label, **options):
    return wd.train(sales(), label=label, ignore=sorted(LABELS - set(label)), **SMALL | options)


@pytest.fixture(scope="module")
def model():
    return trained("sold")


@pytest.fixture
def page(tmp_path):
    def write(model, rows):
        write_report(model, rows, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def cards(text):
    """Each card's rows of cells, by its title. The body is parsed as XML, so a stray tag is an error."""
    body = ElementTree.fromstring(re.search("<body.*</body>", text, re.DOTALL)[0])
    return {
        card.findtext("h2"): [["".join(cell.itertext()) for cell in row] for row in card.iterfind(".//tbody/tr")]
        for card in body.iter("section")
    }


@pytest.mark.parametrize(
    ("label", "options", "own"),
    [
        (["sold"], {}, {"ROC", "Precision and recall", "AUC while learning"}),
        (["sold"], {"parts": "wide", "valid_fraction": 0}, {"ROC", "Precision and recall"}),
        (["sold"], {"parts": "deep", "valid_fraction": 0}, {"ROC", "Precision and recall"}),
        (["sold", "liked"], {}, {"ROC", "Precision and recall", "AUC while learning", "Quality by label"}),
        (["size"], {}, {"ROC", "Precision and recall"}),
        (["amount"], {}, {"Errors"}),
        (["amount", "cost"], {}, {"Errors", "Quality by label"}),
    ],
    ids=str,
)
def test_each_task_has_its_sections(page, label, options, own):
    text = page(trained(*label, **options), sales(seed=1))
    assert set(cards(text)) == SECTIONS | own
    assert not re.search(r"<script|<img|<link|url\(|@import|https?:|\bnan\b|nothing to draw|flatter", text)
    assert MARKUP in unescape(text)
    assert "person0" not in text


def test_the_figures_match_scikit_learn(page, model):
    rows = sales(seed=1)
    rows = rows.with_columns(score=model.predict(rows))
    text = page(model, rows)
    found = cards(text)
    assert f"<b>{roc_auc_score(rows['sold'], rows['score']):.3f}</b><span>AUC" in text
    lines = {name: cells[:2] for name, *cells in found["Quality by segment"] + found["Rare and frequent ids"]}
    unseen = ~pl.col("app").is_in(sales()["app"].implode())
    for name, picked in {f"{COLUMN}=north": pl.col(COLUMN) == "north", "app: unknown": unseen}.items():
        some = rows.filter(picked)
        assert lines[name] == [f"{some.height:,}", f"{roc_auc_score(some['sold'], some['score']):.3f}"]
    assert f"{COLUMN}=south" not in lines  # its rows are all one person's
    assert found["Unknown values"][0] == ["app", "", f"{rows.select(unseen.mean()).item():.1%}"]
    assert sum(int(cells[0].replace(",", "")) for name, cells in lines.items() if "price" in name) == rows.height


def test_a_large_input_is_sampled_and_still_measured_whole(page, model, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 500)
    text = page(model, sales(seed=1))
    assert "<b>4,000</b><span>rows measured" in text
    assert 400 < int(re.search(r"a sample of (\d+) rows", text)[1]) < 600


def test_training_rows_are_pointed_out(page, model):
    assert "trained on about 100% of these rows" in page(model, sales())


def test_awkward_rows(page, model):
    assert "nothing to draw" in page(model, sales(seed=1).filter("sold"))
    assert set(cards(page(model, sales(1, 1)))) >= SECTIONS
    for rows in (sales().clear(), sales(9).with_columns(sold=None)):
        with pytest.raises(wd.WideDeepError, match="no labelled row"):
            page(model, rows)
    with pytest.raises(wd.WideDeepError, match="no column 'sold'"):
        page(model, sales().drop("sold"))


@pytest.mark.parametrize("private", ["model.wd", "test.parquet"])
def test_the_command_spares_its_inputs_and_keeps_their_privacy(model, tmp_path, monkeypatch, private):
    monkeypatch.chdir(tmp_path)
    model.save("model.wd")
    sales(seed=1).write_parquet("test.parquet")
    (tmp_path / private).chmod(0o600)
    command = ["report", "model.wd", "test.parquet", "--where", "price > 0", "-o"]
    assert main([*command, private]) == 2
    assert main([*command, "report.html"]) == 0
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600
    assert f"<b>{(sales(seed=1)['price'] > 0).sum():,}</b>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_notebook_display(model):
    text = model._repr_html_()
    assert set(cards(f"<body>{text}</body>")) == {"Columns", "Learning curve", "Rules"}
    assert "<script" not in text
    selectors = re.findall(r"([^{}]+)\{", re.search("<style>(.*)</style>", text, re.DOTALL)[1])
    assert all(part.strip().startswith((".widedeep", "@media")) for each in selectors for part in each.split(","))


MEASURE = """<iframe src="report.html" width="%d" height="900"></iframe><output></output><script>
onload = () => {
  const page = frames[0].document, all = name => [...page.querySelectorAll(name)];
  document.querySelector("output").textContent = JSON.stringify({
    title: page.title,
    intruders: all("script, img").length,
    loaded: frames[0].performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    drawn: all("svg").map(svg => svg.querySelector(".colour0").getBoundingClientRect().width > 50),
    stroke: frames[0].getComputedStyle(page.querySelector("polyline.colour0")).strokeWidth,
    text: page.body.innerText,
  });
};
</script>"""


@pytest.mark.parametrize("width", [1240, 380])
def test_in_a_browser(page, model, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    page(model, sales(seed=1))
    (tmp_path / "measure.html").write_text(MEASURE % width)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        "--allow-file-access-from-files",  # so that the outer page may measure the report
    ]
    command = [browser, *flags, "--dump-dom", (tmp_path / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(unescape(re.search("<output>(.*)</output>", dom, re.DOTALL)[1]))
    assert f"{COLUMN}={MARKUP}" in seen.pop("text")
    assert seen == {
        "title": "widedeep: sold",
        "intruders": 0,
        "loaded": 0,
        "overflows": False,
        "drawn": [True] * 5,
        "stroke": "2px",
    }
