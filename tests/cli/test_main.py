import subprocess
import sys
from importlib.metadata import version

import pytest

import widedeep as wd
from widedeep.cli import COMMANDS, main
from widedeep.errors import WideDeepError


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from widedeep.cli import COMMANDS, main; main(['--help']);"
        "[main([name, '--help']) for name in COMMANDS];"
        "assert not {'numba', 'polars', 'numpy', 'duckdb'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_page_has_examples(capsys, command):
    assert main([command, "--help"]) == 0
    assert f"    widedeep {command}" in capsys.readouterr().out


def test_the_module_runs_as_the_command():
    run = subprocess.run([sys.executable, "-m", "widedeep", "--version"], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, version("widedeep"))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_knows_the_generated_flags(capsys, shell):
    assert main(["completion", shell]) == 0
    assert "embedding-dim" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (WideDeepError("No [/b]\x1b[2J.\nTry this."), 2, "Error: No [/b]\\x1b[2J.\nTry this.\n"),
        (OSError(28, "No space left on device"), 2, "Error: [Errno 28] No space left on device\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_failures_are_a_status_and_a_message(monkeypatch, capsys, error, status, message):
    def fail(path):
        raise error

    monkeypatch.setitem(vars(wd), "load", fail)
    assert main(["inspect", "m.wd"]) == status
    assert capsys.readouterr() == ("", message)
