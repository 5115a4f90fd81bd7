import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import widedeep as wd
from widedeep.cli import main
from widedeep.store import Snapshot

needs_proc = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


def workers_of(server):
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()]


def begin(stack, server, body):
    """A request whose last byte is still to be sent."""
    connection = stack.enter_context(server.connect())
    connection.request("POST", "/v1/predict", body[:-1], {"Content-Length": len(body)})
    return connection


def test_swaps_lose_no_request_and_bad_files_change_nothing(server, files, log):
    rows, done = log.head(50), threading.Event()
    expected = {Snapshot.take(files[name]).version: wd.load(files[name]).predict(rows) for name in ("first", "second")}

    def keep_asking():
        versions = set()
        while not done.is_set():
            status, answer = server.ask("/v1/predict", {"rows": rows.to_dicts()})
            assert status == 200
            np.testing.assert_allclose(answer["scores"], expected[answer["version"]], atol=1e-6)
            versions.add(answer["version"])
        return versions

    whole = files["second"].read_bytes()
    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for broken in (b"", whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1]), b"user,app\n"):
                server.path.write_bytes(broken)  # in place
                server.wait_for("Still serving .*live.wd")
            server.path.unlink()
            server.wait_for("Still serving")
            server.path.write_bytes(whole)
            for name in ("first", "second", "first"):
                version = server.wait_for(r"Switched to version (\w+)")[1]
                assert {server.ask("/v1/model")[1]["version"] for _ in range(8)} == {version}
                server.replace(files[name])
            server.wait_for("Switched")
        finally:
            done.set()
    assert set.union(*(caller.result() for caller in callers)) == expected.keys()
    assert 'widedeep_swaps_total{outcome="switched"} 4.0' in server.ask("/metrics")[1]


@needs_proc
def test_workers_map_one_nameless_copy_and_a_dead_one_is_replaced(server):
    def copies(pid):
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if str(server.temporary) in line and line.endswith("(deleted)")}

    first, second = workers_of(server)
    os.kill(first, signal.SIGKILL)
    server.wait_for("Starting another")
    server.wait_for("The new worker is ready")
    assert len(workers_of(server)) == 2
    assert len(copies(second)) == 1
    assert all(copies(worker) == copies(second) for worker in workers_of(server))


def test_a_misfit_overload_and_sigterm(start, files, log):
    body = json.dumps({"rows": log.head(20).to_dicts()}).encode()
    with start(files["narrow"], "--max-pending", "2") as server, ExitStack() as stack:
        server.replace(files["first"])
        server.wait_for("Still serving .*requests that the live model accepts.*'device'")

        held = [begin(stack, server, body) for _ in range(2)]
        assert server.ask("/health")[0] == 200
        assert server.ask("/v1/predict", body)[0] == 503
        server.process.terminate()
        time.sleep(0.5)
        for connection in held:
            connection.send(body[-1:])
            assert len(json.load(connection.getresponse())["scores"]) == 20
        assert server.process.wait(30) == 0
        assert server.wait_for(None) == ""
        assert list(server.temporary.iterdir()) == []


def test_a_key_a_large_request_a_rollback_and_a_kill(start, files, log):
    with start(files["first"], "--max-rows", "50000", WIDEDEEP_API_KEY="secret") as server:
        key = {"Authorization": "Bearer secret"}
        tried = [{}, {"Authorization": "Bearer wrong"}, key, {"X-API-Key": "secret", "Host": "example.com"}]
        assert [server.ask("/v1/model", **headers)[0] for headers in tried] == [401, 401, 200, 200]
        assert (server.ask("/metrics")[0], server.ask("/health")[0]) == (401, 200)

        request = {"context": log.drop("app").row(0, named=True), "candidates": [{"app": "timer"}] * 50_000, "k": 1}
        request["context"]["installed"] *= 30
        with server.connect() as large:
            large.request("POST", "/v1/rank", json.dumps(request), key)
            with ThreadPoolExecutor(1) as pool:
                answer, probes = pool.submit(large.getresponse), 0
                while not answer.done():
                    probes += server.ask("/health")[0] == 200
            assert answer.result().status == 200 and probes > 3

        for name in ("narrow", "first"):  # the second needs a column more, but has been served before
            server.replace(files[name])
            server.wait_for("Switched")

        server.process.kill()
        server.wait_for(None)
        assert list(server.temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "key", "message"),
    [
        (["--host", "0.0.0.0"], None, "--no-auth"),
        ([], " ", "not empty"),
        (["--no-auth"], "secret", "Leave one"),
        (["--workers", "0"], None, "workers"),
    ],
)
def test_unsafe_settings_are_refused_before_listening(files, flags, key, message, monkeypatch, capsys):
    monkeypatch.setattr(socket, "socket", None)
    if key:
        monkeypatch.setenv("WIDEDEEP_API_KEY", key)
    assert main(["serve", str(files["first"]), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_port_in_use_is_named(server, files, capsys):
    assert main(["serve", str(files["first"]), "--port", str(server.port)]) == 2
    assert f"port {server.port}" in capsys.readouterr().err
