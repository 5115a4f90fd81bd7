"""Real servers, each on a free port of 127.0.0.1."""

import http.client
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import widedeep as wd
from widedeep.simulate import AppStore


class Server:
    def __init__(self, model, folder, *flags, copy=True, **variables):
        self.path = shutil.copy(model, folder / "live.wd") if copy else model
        self.temporary = folder / "temporary"
        self.temporary.mkdir()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "widedeep", "serve", self.path, "--port", "0", *flags],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(self.temporary)} | variables,
        )
        self._lines = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.port = int(self.wait_for(r"Serving .*:(\d+)$")[1])
        except BaseException:
            self.close()
            raise

    def _listen(self):
        with self.process.stderr:
            for line in self.process.stderr:
                self._lines.put(line)
        self._lines.put(None)

    def wait_for(self, pattern):
        """The match in the next line of the log that has one. With None, wait until every process has gone."""
        passed = []
        while (line := self._lines.get(timeout=120)) is not None:
            if pattern and (match := re.search(pattern, line)):
                return match
            passed.append(line)
        assert pattern is None, "".join(passed)
        return "".join(passed)

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def ask(self, path, body=None, **headers):
        """The status and the answer. With a body, it is a POST."""
        with self.connect() as connection:
            sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, sent, headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.headers["content-type"] else text

    def replace(self, model):
        shutil.copy(model, self.path.with_name("next.wd"))
        self.path.with_name("next.wd").replace(self.path)

    def close(self):
        self.process.terminate()
        self.process.wait(60)


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    pytest.importorskip("uvicorn")
    return lambda model, *flags, **variables: closing(
        Server(model, tmp_path_factory.mktemp("server"), *flags, **variables)
    )


@pytest.fixture(scope="session")
def log():
    return AppStore(users=300, apps=60).log(3000).select("user", "installed", "device", "app", "hour", "label")


@pytest.fixture(scope="session")
def files(log, tmp_path_factory):
    """Two models that take the same requests, and one that needs a column less."""
    folder = tmp_path_factory.mktemp("models")
    for name, options in {"first": {}, "second": {"seed": 1}, "narrow": {"ignore": "device"}}.items():
        crosses = [["installed", "app"]]
        wd.train(log, label="label", crosses=crosses, epochs=1, verbose=False, **options).save(folder / f"{name}.wd")
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture(scope="session")
def server(start, files):
    with start(files["first"], "--workers", "2", "--max-rows", "500", "--max-body", "200000") as running:
        yield running
