import csv
import gzip
import io
import random
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from widedeep.config import Options, Reading
from widedeep.data import delimited, files
from widedeep.data.source import open_source
from widedeep.errors import WideDeepError

RAW = Path(__file__).parents[3] / "shared/data/raw"
CLEAN = "id,city,label\n007,Zürich,1\n1e345678,,0\n9007199254740993,Bath,1\n"
ROWS = [("007", "Zürich", "1"), ("1e345678", None, "0"), ("9007199254740993", "Bath", "1")]
NAMES = ("id", "city", "label")
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), columns_read=None, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return pl.concat(open_source(tmp_path / "t.csv", Options(**options), expected=expected).frames(columns_read))

    return read


@pytest.mark.parametrize("expected", [(), ("label",), NAMES])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "Monthly report\n\n" + CLEAN,
        "Monthly report,,\n,,\n" + CLEAN,
        "Monthly report\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,city", " id , city"),
        CLEAN.replace("1e3", "id,city,label\n1e3"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
        gzip.compress(CLEAN.encode()),
    ],
)
def test_saved_forms_give_the_clean_table(read, content, expected):
    table = read(content, expected)
    assert (tuple(table.columns), table.rows()) == (NAMES, ROWS)


def test_zstd_and_cut_archives(read):
    packed = io.BytesIO()
    pl.DataFrame(ROWS, NAMES, orient="row").write_csv(packed, compression="zstd")
    assert read(packed.getvalue()).rows() == ROWS
    for whole in (packed.getvalue(), gzip.compress(CLEAN.encode())):
        with pytest.raises(WideDeepError, match=r"Cannot read .*t\.csv"):
            read(whole[:-9])


@pytest.mark.parametrize(("encoding", "message"), [("cp1252", "line 2.*--encoding"), ("utf-16", "--encoding")])
def test_other_encodings_must_be_named(read, encoding, message):
    assert read(CLEAN.encode(encoding), encoding=encoding).rows() == ROWS
    with pytest.raises(WideDeepError, match=message):
        read(CLEAN.encode(encoding))


def test_a_long_separator(read):
    assert read('1::Alien: 3::5\n2::"a::b"::4\n', separator="::").rows() == [("1", "Alien: 3", "5"), ("2", "a::b", "4")]
    assert read(CLEAN, NAMES, separator="::").rows() == ROWS


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('a,b\n5" nail,1\nplain,2\n6" nail,3\n', ['5" nail', "plain", '6" nail']),
        ('b,a\n1, "x, y"\n2, z\n', ["x, y", "z"]),
        ('a,b\n"say \\"hi\\", twice",1\n', ['say "hi", twice']),
        ('a,b\n"C:\\",1\n"D:\\",2\n', ["C:\\", "D:\\"]),
        ('a\tb\n"Heat" (1995)\t1\n', ['"Heat" (1995)']),
        ("a,b\n#1,1\n'x',2\n", ["#1", "'x'"]),
        ("a;b\n1,5;2,5\n", ["1,5"]),
        ("a\nx|y\ny|z\n", ["x|y", "y|z"]),
        ('a\nx\n""\n\ny\n', ["x", None, "y"]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_awkward_cells(read, content, cells):
    assert read(content, ["a"])["a"].to_list() == cells


@pytest.mark.parametrize("columns", [None, ["id"]])
@pytest.mark.parametrize("bad", ["1,2", "1,2,3,4", "1,2,3,", "1,2\n1,2,3,4", '1,"2,3', '1,"2"x,3', "Total"])
@pytest.mark.parametrize("good", [0, 1, 500])
def test_a_broken_row_is_named_by_its_line(read, monkeypatch, columns, bad, good):
    monkeypatch.setattr(delimited, "text_blocks", partial(files.text_blocks, size=1000))
    with pytest.raises(WideDeepError, match=rf"t\.csv, line {3 + 2 * good}:"):
        read("Title\nid,city,label\n" + '1,"a\nb",0\n' * good + bad + "\n" + BODY, ["label"], columns)


def test_a_short_first_row_is_not_taken_for_a_title(read):
    with pytest.raises(WideDeepError, match="line 1: 2 fields"):
        read("1,2\n" + BODY)


@pytest.mark.parametrize("expected", [(), ("label",)])
def test_a_short_header(read, expected):
    with pytest.raises(WideDeepError, match=r"2 names.*3 fields"):
        read("city,label\n" + BODY, expected)


def test_duplicate_names(read):
    with pytest.raises(WideDeepError, match="two columns named 'id'"):
        read("id,id,label\n" + BODY)
    with pytest.raises(WideDeepError, match="either could be 'id'"):
        read("ID,Id,label\n" + BODY, ["id"])


def test_one_row_of_text_reads_as_in_a_large_file(read):
    assert read("CITY , Id\nBath,x\n", NAMES).to_dicts() == [{"city": "Bath", "id": "x"}]
    assert read("Bath,x\n", ["c0", "c1"]).to_dicts() == [{"c0": "Bath", "c1": "x"}]
    assert read("c0,c1\nBath,x\n", ["c0", "c1"]).to_dicts() == [{"c0": "Bath", "c1": "x"}]
    assert read("x,city,yes\n", NAMES, columns=NAMES).rows() == [("x", "city", "yes")]


@pytest.mark.parametrize("title", ["", "|1x3 Cross validator\n"])
def test_names_for_a_file_without_a_header(read, title):
    assert read(title + BODY, ["c2"]).rows() == read(title + BODY, columns=NAMES).rows() == ROWS


def test_stored_names_give_way_to_a_header(read):
    assert read("City,ID\nBath,7\n", NAMES, columns=NAMES).to_dicts() == [{"city": "Bath", "id": "7"}]
    with pytest.raises(WideDeepError, match="this is a header"):
        read("a,b,c\n" + BODY, NAMES, columns=NAMES)


def test_a_headerless_file_that_lacks_a_column(read):
    assert read("7,Bath\n", NAMES, columns=NAMES, label=("id",)).columns == ["city", "label"]
    assert read("7,Bath\n", ["c0", "c1", "c2"], label=("c0",)).columns == ["c1", "c2"]
    for options in ({"columns": NAMES}, {}):
        with pytest.raises(WideDeepError, match=r"2 fields.*3 column names"):
            read("7,Bath\n", ["c0", "c1", "c2"], **options)


def test_two_possible_separators(read):
    with pytest.raises(WideDeepError, match="--separator"):
        read("1,5;2,5\n2,5;3,5\n")
    assert read("1,5;2,5\n", ["c0", "c1"]).rows() == [("1,5", "2,5")]


@pytest.mark.parametrize("seed", range(30))
def test_any_table_comes_back_whatever_the_block_size(read, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(delimited, "text_blocks", partial(files.text_blocks, size=draw.choice([1, 40, 4000])))
    signs = draw.choice(["ab1", 'a,;"\n é', 'a"', "a \t|#'"])
    rows = [["".join(draw.choices(signs, k=draw.randrange(4))) for _ in NAMES] for _ in range(40)]
    for row in rows:
        row[draw.randrange(3)] += "x"
    text = io.StringIO()
    quoting = draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(text, delimiter=draw.choice(",;\t"), quoting=quoting).writerows([NAMES, *rows])
    assert read(text.getvalue(), NAMES).fill_null("").rows() == list(map(tuple, rows))


@pytest.mark.skipif(not RAW.is_dir(), reason="the public data is not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "label", "shape"),
    [
        ("adult.data", "c14", (32561, 15)),
        ("adult.test", "c14", (16281, 15)),
        ("access.csv", "ACTION", (32769, 10)),
        ("bank-additional-full.csv", "y", (41188, 21)),
        ("criteo.tsv", "c0", (10000, 40)),
        ("kdd12.csv", "click", (39948, 12)),
        ("ml-latest-small/movies.csv", "genres", (9742, 3)),
        ("ml-latest-small/ratings.csv", "rating", (100836, 4)),
        ("online-retail", "Quantity", (14260, 8)),
    ],
)
def test_public_files(name, label, shape):
    for expected in ((), (label,)):
        table = pl.concat(open_source(RAW / name, Reading(), expected=expected).frames())
        assert table.shape == shape
        assert table[label].null_count() == 0


def test_a_value_is_not_taken_for_the_header(read):
    assert read("event,user\nclick,ann\nview,bob\n", ["click"]).columns == ["event", "user"]


def test_a_separator_at_the_end_of_every_line(read):
    assert read(BODY.replace("\n", ",\n"), columns=NAMES).rows() == ROWS
    with pytest.raises(WideDeepError, match="column 3 has no name, but holds 'late'"):
        read("a,b,\n" + "1,2,\n" * 200 + "1,2,late\n")


def test_a_ragged_file_does_not_pass_as_one_column(read):
    with pytest.raises(WideDeepError, match="line 5: 1 fields"):
        read("Start\n" + BODY.replace(",", "\t") + "End\n", ["c0"])


@pytest.mark.parametrize("last", ["Total,,2\n", ',"Grand total",2\n\n', "SUM:,,2.0", 'Total,,"1,200"'])
def test_a_last_row_of_totals_is_refused(read, last):
    with pytest.raises(WideDeepError, match=r"last row of .*t\.csv holds totals"):
        read(CLEAN + last)


@pytest.mark.parametrize(
    "body", [BODY + "Total,Bath,1\n", BODY + "Total,31,1\n", "Total,,0\n" + BODY + "Total,,1\n", "Total,,1\n"]
)
def test_total_can_be_a_value(read, body):
    assert read("id,city,label\n" + body, NAMES)["id"][-1] == "Total"
