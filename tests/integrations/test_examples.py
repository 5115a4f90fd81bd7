"""The examples run, and learn."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the torch extra")

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_textbook():
    assert runpy.run_path(str(EXAMPLES / "torch_textbook.py"))["accuracy"] > 0.78


def test_tower():
    found = runpy.run_path(str(EXAMPLES / "torch_tower.py"))
    assert found["after"] < 0.75 * found["before"]
