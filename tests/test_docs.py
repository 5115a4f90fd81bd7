"""The manual's examples run, and its links and options are real."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import widedeep as wd
from widedeep import api
from widedeep.cli import main
from widedeep.config import Options
from widedeep.simulate import AppStore

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(text):
    lines = (shlex.split(line.removeprefix("# "), comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["widedeep"]]


@pytest.fixture
def demo_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = AppStore(users=300, apps=60)
    store.log(4000).write_parquet("train.parquet")
    store.log(1000, day=1).write_parquet("test.parquet")
    wd.train("train.parquet", label="label", verbose=False).save("model.wd")


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{n}.md" for n in ("training", "retraining", "scale", "migrating"))]
)
def test_examples(page, demo_folder):
    names, ran = {}, 0
    for language, text in blocks(page):
        if language == "toml":
            Path("options.toml").write_text(text)
        if language == "python":
            exec(text, names)
            ran += 1
        elif "ml-latest-small" not in text:
            for arguments in commands(text):
                assert arguments[0] == "serve" or main(arguments) == 0  # the daily loop's test starts a server
                ran += 1
    assert ran


def test_the_films_example(shared_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ml-latest-small").symlink_to(shared_data / "raw" / "ml-latest-small")
    (text,) = (text for _, text in blocks("README.md") if "ml-latest-small" in text)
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
