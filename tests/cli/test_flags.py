"""What `widedeep train` hands to `wd.train`."""

import shlex
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import pytest
from cyclopts import App

import widedeep as wd
from widedeep.cli import main
from widedeep.cli.flags import with_flags
from widedeep.config import Options, about


@pytest.fixture
def train(monkeypatch, tmp_path):
    """Run the command, and return the keywords that reach `wd.train`, or None if it is not reached."""
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("a,y\n1,0\n")
    calls = []

    def record(data, **keywords):
        calls.append({name: value for name, value in keywords.items() if value is not None})
        return SimpleNamespace(save=lambda path: None)

    def run(flags, output="m.wd"):
        assert main(["train", "log.csv", "-o", output, *shlex.split(flags)]) == (0 if calls else 2)
        return calls.pop() if calls else None

    monkeypatch.setitem(vars(wd), "train", record)
    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {}),
        ("--label a,b --label c", {"label": ["a", "b", "c"]}),
        ("--ignore 'a, b,\"c,d\"'", {"ignore": ["a", "b", "c,d"]}),
        ("--label none --weight null --positive -1", {"label": ["none"], "weight": "null", "positive": "-1"}),
        ("--label '[a]' --positive 007", {"label": ["[a]"], "positive": "007"}),
        ("--crosses a,b --crosses auto", {"crosses": [["a", "b"], "auto"]}),
        ("--crosses none --scaling none", {"crosses": [], "scaling": "none"}),
        ("--shared a,b --shared c,d", {"shared": [["a", "b"], ["c", "d"]]}),
        ("--hidden 256,128 --l1 1e-3", {"hidden": [256, 128], "l1": 0.001}),
        ("--lists 'a=|' --lists b=,", {"lists": {"a": "|", "b": ","}}),
        ("--lists 'a=,,b= ,c=='", {"lists": {"a": ",", "b": " ", "c": "="}}),
        ("--seed 0 --valid-fraction 0 --no-verbose", {"seed": 0, "valid_fraction": 0, "verbose": False}),
        ("--where 'a >= 4, b' --separator ,", {"where": "a >= 4, b", "separator": ","}),
        ("--valid log.csv --checkpoint run", {"valid": ["log.csv"], "checkpoint": Path("run")}),
    ],
)
def test_only_the_given_flags_are_passed(train, flags, expected):
    assert train(flags) == expected


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--hidden 3,x", "--hidden"),
        ("--epochs 0", "epochs"),
        ("--epochs 1.5", "--epochs"),
        ("--l1 nan", "l1"),
        ("--lists genres", "NAME=VALUE"),
        ("--preset best", "paper"),
        ("--lable y", "--label"),
        ("--config absent.toml", "absent.toml"),
        ("--config log.csv", "TOML"),
        ("--valid absent.csv", "absent.csv"),
    ],
)
def test_a_mistake_is_named_before_training(train, capsys, flags, named):
    assert train(flags) is None
    assert named in capsys.readouterr().err


def test_flags_win_over_the_file_whose_paths_start_beside_it(train):
    Path("job").mkdir()
    Path("job/v.csv").write_text("a,y\n1,0\n")
    Path("job/o.toml").write_text('label = "y"\nepochs = 3\nseed = 5\nvalid = "v.csv"\n', encoding="utf-8-sig")
    assert train("--config job/o.toml --seed 0") == {"label": "y", "epochs": 3, "seed": 0, "valid": Path("job/v.csv")}
    assert train("--config job/o.toml --valid log.csv")["valid"] == ["log.csv"]


@pytest.mark.parametrize(("line", "named"), [("epocs = 3", "'epochs'"), ("valid = 3", "valid"), ("data = 1", "data")])
def test_a_mistake_in_the_file_is_named(train, capsys, line, named):
    Path("o.toml").write_text(line)
    assert train("--config o.toml") is None
    assert named in capsys.readouterr().err


@pytest.mark.parametrize("output", ["log.csv", "./v.csv", "o.toml", "old.wd", "absent/m.wd", "."])
def test_the_output_is_checked_before_training(train, output):
    Path("v.csv").write_text("a,y\n1,0\n")
    Path("o.toml").touch()
    Path("old.wd").touch()
    assert train("--valid v.csv --config o.toml --warm-start old.wd", output) is None


def test_a_new_option_becomes_a_flag(capsys):
    class Later(Options, kw_only=True, frozen=True):
        fresh_rates: Annotated[tuple[float, ...] | None, about("Not yet invented.")] = None

    received = {}
    app = App(result_action="return_value")
    app.default(with_flags(Later)(lambda **flags: received.update(flags)))
    app(["--fresh-rates", "0.5,2"])
    app(["--help"])
    assert received == {"fresh_rates": [0.5, 2.0]}
    assert "Not yet invented." in capsys.readouterr().out
