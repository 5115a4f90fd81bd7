import re
import shlex

from widedeep.cli import main
from widedeep.cli.demo import Figures, commentary


def test_the_demo_shows_what_each_part_is_for(capsys, tmp_path):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    lines = re.findall(r"^(?:wide alone|deep alone|wide & deep) +([\d. ]+)$", capsys.readouterr().out, re.MULTILINE)
    wide, deep, both = (Figures(*map(float, line.split())) for line in lines)
    assert min(wide.rule_rows, both.rule_rows) > deep.rule_rows + 0.05
    assert min(deep.unseen_pairs, both.unseen_pairs) > wide.unseen_pairs + 0.05
    assert both.overall > max(wide.overall, deep.overall) - 0.005
    assert "installed=netflix AND app=pandora" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_next_commands_work_and_no_file_is_overwritten(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = tmp_path / "widedeep-demo" / "model.wd"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert main(["demo", "-o", "widedeep-demo"]) == 2
    assert "already in use" in capsys.readouterr().err

    assert main(["demo", "--rows", "1000"]) == 0
    move, *commands = map(shlex.split, capsys.readouterr().out.split("try next:")[1].strip().splitlines())
    assert move == ["cd", "widedeep-demo-2"]
    monkeypatch.chdir(move[1])
    assert [main(command[1:]) for command in commands] == [0] * 5
    assert mine.read_text() == "mine"


def test_the_commentary_follows_the_figures():
    wide, deep, both = Figures(0.8, 0.6, 0.701, 1), Figures(0.7, 0.7, 0.7, 1), Figures(0.82, 0.65, 0.731, 1)
    said = " ".join(commentary({"wide": wide, "deep": deep, "both": both}))
    assert "wide alone is 0.100 behind deep alone" in said
    assert "deep alone is level with wide alone" in said
    assert "0.050 behind deep alone on rule rows, and is 0.030 ahead of wide alone on unseen pairs" in said
    assert "Overall it is 0.020 ahead of" in said
