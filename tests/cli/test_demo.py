import re

from widedeep.cli import main
from widedeep.cli.demo import Figures, commentary


def test_the_demo_shows_what_each_part_is_for(capsys):
    assert main(["demo"]) == 0
    lines = re.findall(r"^(?:wide alone|deep alone|wide & deep) +([\d. ]+)$", capsys.readouterr().out, re.MULTILINE)
    wide, deep, both = (Figures(*map(float, line.split())) for line in lines)
    assert wide.rule_rows > deep.rule_rows
    assert deep.unseen_pairs > wide.unseen_pairs
    assert both.overall > max(wide.overall, deep.overall)


def test_the_commentary_follows_the_figures():
    figures = {"wide": Figures(0.8, 0.6, 0.701, 1), "deep": Figures(0.7, 0.7, 0.7, 1), "both": Figures(0.82, 0, 0, 1)}
    memorising, generalising, together = commentary(figures)
    assert "wide alone is 0.100 behind deep alone" in memorising
    assert "is level with" in generalising
    assert "is 0.020 ahead of" in together
