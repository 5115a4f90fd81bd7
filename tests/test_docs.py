"""The manual's examples run, and its links and options are real."""

import doctest
import json
import re
import shlex
import shutil
import subprocess
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from serving.conftest import Server

import widedeep as wd
from widedeep import api
from widedeep.cli import main
from widedeep.cli.demo import OPTIONS
from widedeep.config import Options
from widedeep.simulate import AppStore

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, heading=None):
    text = (ROOT / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def commands(text):
    lines = (shlex.split(line.removeprefix("# "), comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["widedeep"]]


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    """The files that the demo writes, but smaller."""
    folder = tmp_path_factory.mktemp("demo")
    store = AppStore(users=300, apps=60)
    store.log(4000).write_parquet(folder / "train.parquet")
    store.log(1000, day=1).write_parquet(folder / "test.parquet")
    wd.train(folder / "train.parquet", **OPTIONS).save(folder / "model.wd")
    return folder


@pytest.fixture
def demo_folder(demo_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_files, tmp_path / "demo"))


def run(language, text, names):
    """Run one block, and count what ran."""
    if language == "toml":
        Path("options.toml").write_text(text)
    if language == "python":
        exec(text, names)
        return 1
    # The films need a download, and a server does not return: both have tests of their own.
    runnable = [] if "ml-latest-small" in text else [words for words in commands(text) if words[0] != "serve"]
    for arguments in runnable:
        assert main(arguments) == 0
    return len(runnable)


def block_with(page, words):
    (text,) = (text for _, text in blocks(page) if words in text)
    return text


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{n}.md" for n in ("training", "retraining", "scale", "migrating", "understanding", "files")),
    ],
)
def test_examples(page, demo_folder):
    names = {}
    assert sum(run(language, text, names) for language, text in blocks(page))


@pytest.mark.parametrize(
    ("heading", "needs"), [("scikit-learn", ["sklearn"]), ("ONNX", ["onnx", "onnxruntime"]), ("PyTorch", ["torch"])]
)
def test_integrations(heading, needs, demo_folder, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    for package in needs:
        pytest.importorskip(package, reason=f"the {heading} examples need {package}")
    # Worker processes would each import and load everything again.
    with pytest.importorskip("joblib").parallel_config("threading") if "sklearn" in needs else nullcontext():
        assert sum(run(language, text, {}) for language, text in blocks("docs/integrations.md", heading))


def test_ranking_in_python(demo_folder):
    names = {}
    exec(block_with("docs/serving.md", "model.rank("), names)
    assert names["model"].rank(names["shopper"], [{"app": "chess", "genre": None}]).height == 1


@pytest.fixture(scope="module")
def address(demo_files, tmp_path_factory):
    """Of the guide's server, which is given a free port in place of 8000."""
    pytest.importorskip("uvicorn", reason="the server needs the serve extra")
    ((_, model, *flags),) = commands(block_with("docs/serving.md", "widedeep serve"))
    with closing(Server(demo_files / model, tmp_path_factory.mktemp("server"), *flags, copy=False)) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.mark.skipif(not shutil.which("curl"), reason="the example needs curl")
def test_the_curl_example(address, demo_files):
    words = shlex.split(block_with("docs/serving.md", "curl ").replace("localhost:8000", address))
    answer = subprocess.run([*words, "--noproxy", "*"], capture_output=True, check=True, timeout=30).stdout
    expected = wd.load(demo_files / "model.wd").rank(**json.loads(words[-1]))
    assert json.loads(answer)["ranking"] == [pytest.approx(row, abs=1e-5) for row in expected.to_dicts()]


def test_the_triton_example(address, demo_files):
    pytest.importorskip("tritonclient.http", reason="the example needs tritonclient")
    names = {}
    exec(block_with("docs/serving.md", "tritonclient").replace("localhost:8000", address), names)
    rows = [{name: values[row % len(values)] for name, values in names["columns"].items()} for row in range(2)]
    assert names["scores"] == pytest.approx(wd.load(demo_files / "model.wd").predict(rows), abs=1e-5)


def test_the_shop_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    orders = pl.DataFrame({"customer": random.integers(50, size=600), "product": random.integers(40, size=600)}).select(
        customer=pl.format("c{}", "customer"),
        product=pl.format("p{}", "product"),
        when=pl.datetime(2024, 1, 1) + pl.duration(hours=pl.int_range(pl.len())),
    )
    orders.head(500).write_csv("orders.csv")
    orders.tail(100).write_csv("later-orders.csv")
    pl.DataFrame([{"product": f"p{n}", "title": f"Product {n}"} for n in range(40)]).write_csv("products.csv")
    exec(block_with("docs/recommending.md", "orders.csv"), {})
    assert wd.load("shop.wd").recommend("c1", k=5, keep="title")["title"].str.starts_with("Product").sum() == 5


def test_the_films_example(shared_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ml-latest-small").symlink_to(shared_data / "raw" / "ml-latest-small")
    text = block_with("README.md", "ml-latest-small")
    assert text == block_with("docs/recommending.md", "ml-latest-small")
    assert [main(arguments) for arguments in commands(text)] == [0, 0]
    assert len(re.findall(r"\((?:19|20)\d\d\)", capsys.readouterr().out)) == 10


def test_docstring_examples():
    assert doctest.testmod(api) == (0, 4)


def test_every_option_is_listed():
    listed = re.findall(r"^\| `(\w+)` ", (ROOT / "docs" / "options.md").read_text(), re.MULTILINE)
    assert listed[: len(Options.__struct_fields__)] == list(Options.__struct_fields__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
