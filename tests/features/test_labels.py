import msgspec
import numpy as np
import polars as pl
import pytest

from widedeep.config import parse_options
from widedeep.errors import WideDeepError
from widedeep.features.labels import Labels
from widedeep.features.tasks import LabelCounter


def learn(*frames, **options):
    """Labels from frames counted apart and merged, after a trip through JSON."""
    counters = [LabelCounter(parse_options({"label": "y"} | options)) for _ in range(len(frames) + 1)]
    for counter, frame in zip(counters[1:], frames, strict=True):
        counter.add(pl.DataFrame(frame if isinstance(frame, dict) else {"y": frame}))
        counters[0].merge(counter)
    return msgspec.json.decode(msgspec.json.encode(counters[0].freeze()), type=Labels)


def encode(labels, values):
    return labels.encode(pl.DataFrame({"y": values}))[:, 0].tolist()


SPELLINGS = [
    [0, 1],
    [-1, 1],
    [0.0, 1.0],
    [False, True],
    ["No", " YES "],
    ["false", "TRUE"],
    ["-1", "+1"],
    ["0,0", "1,0"],
]


@pytest.mark.parametrize("trained", SPELLINGS)
def test_yes_and_no_are_interchangeable(trained):
    labels = learn(trained[:1], trained[1:] * 3)
    assert (labels.task, labels.outputs, labels.names) == ("binary", 1, ["y"])
    assert all(encode(labels, spelling) == [0, 1] for spelling in SPELLINGS)


def test_of_two_strings_the_rarer_is_positive_and_a_full_stop_does_not_matter():
    labels = learn([" <=50K", " <=50K", " >50K"])
    assert "'>50K' is positive" in labels.describe()
    assert encode(labels, [" >50K.", "<=50k."]) == [1, 0]
    assert encode(learn(["+", "-", "-"]), ["+", "-"]) == [1, 0]
    assert encode(learn([1, 2, 2]), [1, 2]) == [0, 1]


def test_positive_chooses_the_class():
    assert encode(learn(["cat", "cat", "dog"], positive="Cat"), ["cat", "dog"]) == [1, 0]
    assert encode(learn([0, 1], positive="no"), [False, True]) == [1, 0]
    assert encode(learn(["a", "b", "c"], positive="b"), ["a", "b", "c"]) == [0, 1, 0]


def test_missing_labels_are_counted_and_never_negative(capsys):
    labels = learn(["1", "0", None, "?", "NA"])
    assert "3 of 5 rows have no label in 'y'" in capsys.readouterr().err
    np.testing.assert_array_equal(encode(labels, ["1", None, " ", "NA"]), [1, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(encode(labels, [np.nan, 0.0]), [np.nan, 0])


def test_a_new_label_is_an_error_with_its_count():
    with pytest.raises(WideDeepError, match=r"'y' .*'maybe' in 2 rows.*\('no', 'yes'\)"):
        encode(learn(["yes", "no"]), ["yes", "maybe", "maybe"])


def test_multiclass():
    labels = learn(["none", "Mild"], ["severe", "mild ", "?"])
    assert (labels.task, labels.classes, labels.outputs) == ("multiclass", ["Mild", "none", "severe"], 3)
    assert encode(labels, ["SEVERE", "none", "mild"]) == [2, 1, 0]
    assert learn([10, 2, 1], task="multiclass").names == ["1", "2", "10"]


def test_regression_is_standardised_over_all_frames():
    values = 1e6 + np.random.default_rng(0).normal(size=30_000)
    values.sort()
    labels = learn(values[:100], values[100:], [None, np.inf])
    assert labels.task == "regression"
    np.testing.assert_allclose([labels.center[0], labels.scale[0]], [values.mean(), values.std()])
    np.testing.assert_allclose(encode(labels, values), (values - values.mean()) / values.std(), atol=1e-5)
    assert learn([-1, 0, 1]).task == learn([0, 1], task="regression").task == "regression"
    assert learn(["1,5", "2,5", "5,000"]).center == [3]


def test_several_labels():
    frame = {"click": [0, 1, 1], "buy": ["no", None, "yes"]}
    labels = learn(frame, label=["click", "buy"])
    assert labels.names == ["click", "buy"]
    np.testing.assert_array_equal(labels.encode(pl.DataFrame(frame)), [[0, 0], [1, np.nan], [1, 1]])


def test_a_binary_label_beside_a_number_is_a_regression_only_when_asked():
    frame, label = {"click": [0, 1, 1], "spent": [0.5, 2, 3]}, ["click", "spent"]
    with pytest.raises(WideDeepError, match=r"'click' is binary and 'spent' is a number.*task='regression'"):
        learn(frame, label=label)
    assert learn(frame, label=label, task="regression").center == pytest.approx([2 / 3, 5.5 / 3])


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([[1, 1], ["1.0", "true"]], {}, "Every label in column 'y' is the same.*`user` and `item`"),
        ([], {}, "no rows"),
        ([[None, None]], {}, "no label in any row"),
        ([{"yy": [0, 1]}], {}, "no column 'y'.*Did you mean 'yy'"),
        ([["a", "b"]], {"positive": "c"}, "`positive` is 'c'.*'a' in 1 row"),
        ([[1, 2, 3]], {"task": "binary"}, "more than two values"),
        ([["a", "b"]], {"task": "regression"}, "not a number"),
        ([[str(n / 2) for n in range(50)] + ["oops"]], {}, "'oops', which is not a number"),
        ([[f"c{n}" for n in range(9000)]], {}, "the limit for classes"),
        ([{"a": ["x", "y", "z"], "b": [0, 1, 1]}], {"label": ["a", "b"]}, "on its own"),
        ([[[1], [2]]], {}, "Column 'y' holds a list"),
    ],
)
def test_errors(frames, options, message):
    with pytest.raises(WideDeepError, match=message):
        learn(*frames, **options)


@pytest.mark.parametrize(
    ("yes", "no"), [("Positive", "negative"), ("pos", "neg"), ("clicked", "not clicked"), ("fraud", "non-fraud")]
)
def test_a_denial_is_negative_however_rare(yes, no):
    for labels in (learn([yes, yes, no]), learn([yes, no, no])):
        assert encode(labels, [no, yes]) == [0, 1]


@pytest.mark.parametrize(("usual", "slip"), [(["0", "1"], "1x"), ([0, 1], 11), (["churned", "stayed"], "stayd")])
def test_a_slip_among_two_labels_is_named(usual, slip):
    with pytest.raises(WideDeepError, match=f"'{slip}' in 1 row"):
        learn(usual * 500 + [slip])
    assert learn(usual * 500 + [slip], task="multiclass").outputs == 3


def test_a_rare_third_class_or_count_is_no_slip():
    assert learn(["cat", "dog"] * 500 + ["bird"]).task == "multiclass"
    assert learn([0, 1] * 500 + [2] * 8).task == "regression"
