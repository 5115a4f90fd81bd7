"""Runs the commands of docs/daily.md."""

import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from widedeep.cli import main
from widedeep.simulate import AppStore
from widedeep.store import Snapshot

GUIDE = Path(__file__).parents[2] / "docs" / "daily.md"


def test_the_guide(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = AppStore(users=300, apps=60)
    for day, (name, rows) in enumerate({"monday": 5000, "tuesday": 30_000, "tuesday-evening": 30_000}.items()):
        store.log(rows, day).write_parquet(f"{name}.parquet")
    commands = "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)).splitlines()
    server, served = None, []
    with ExitStack() as stack:
        for program, *arguments in map(shlex.split, commands):
            if arguments[0] == "serve":
                server = stack.enter_context(start(tmp_path / arguments[1], copy=False))
            elif program == "widedeep":
                assert main(arguments) == 0
            else:
                subprocess.run([program, *arguments], check=True)
            if server and (version := Snapshot.take("live.wd").version) not in served[-1:]:
                if served:
                    server.wait_for(f"Switched to version {version}")
                served.append(server.ask("/v1/predict", {"rows": store.log(1).to_dicts()})[1]["version"])
    monday, tuesday, rolled_back = served
    assert monday == rolled_back != tuesday
