"""Ranking requests over loopback under wrk, beside FastAPI with ONNX Runtime; then swaps of the model under load.

python benchmarks/serving_speed.py [--parts speed swaps] [--seconds 10] [--models FOLDER]
"""

import argparse
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from scoring_speed import as_request, model_file, onnx_graph, requests

import widedeep as wd
from widedeep.cli.display import table
from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.store import Snapshot

WORKERS, CONNECTIONS, SWAPS = 2, 16, 20
SCRIPT = """
local made, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    made[#made + 1] = wrk.format("POST", "/v1/rank", {["Content-Type"] = "application/json"}, body)
  end
end
function request() sent = sent + 1; return made[sent % #made + 1] end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


def ask(port: int, body: str) -> dict:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/rank", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


@contextmanager
def running(commands: list[list], folder: Path, body: str) -> Iterator[int]:
    """Yield the port of a server that has answered."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        for command in commands:
            arguments = [sys.executable, *command, "--port", str(port)]
            server = stack.enter_context(subprocess.Popen(arguments, env=os.environ | {"PEER_FOLDER": str(folder)}))
            stack.callback(server.terminate)
        while server.poll() is None:
            with suppress(ConnectionError):
                ask(port, body)
                break
            time.sleep(0.1)
        time.sleep(1)  # for the other workers
        yield port


def serve(path: Path, *flags: str) -> list[list]:
    return [["-m", "widedeep", "serve", path, "--workers", str(WORKERS), *flags]]


def start_load(port: int, folder: Path, seconds: int) -> subprocess.Popen:
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", folder / "load.lua"]
    command = ["wrk", *flags, f"http://127.0.0.1:{port}", "--", folder / "bodies.jsonl"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def figures(load: subprocess.Popen) -> list:
    """Requests, requests a second, p50 and p99 in milliseconds, and failures."""
    count, microseconds, p50, p99, failed = map(int, load.communicate()[0].splitlines()[-1].split())
    return [count, round(1e6 * count / microseconds), p50 / 1000, p99 / 1000, failed]


def write_peer(model: wd.Model, folder: Path) -> None:
    (folder / "model.onnx").write_bytes(onnx_graph(model))
    vocabularies = {
        placed.slot.name: [placed.row, {name: placed.row + i for i, name in enumerate(each.names) if i}]
        for placed, each in zip(model.description.layout.embedded, model.vocabularies(), strict=True)
    }
    (folder / "vocabularies.json").write_text(json.dumps(vocabularies))


def compare(path: Path, folder: Path, body: str, seconds: int) -> list[list]:
    write_peer(model := wd.load(path), folder)
    peer = [[Path(__file__).with_name("serving_peer.py")]] * WORKERS
    servers = {"FastAPI, ONNX Runtime": peer, "widedeep": serve(path)}
    if HAS_BFLOAT16:
        servers["widedeep, bfloat16"] = serve(path, "--precision", "bfloat16")
    lines, expected = [], model.rank(**json.loads(body))["score"]
    for name, commands in servers.items():
        with running(commands, folder, body) as port:
            scores = [place["score"] for place in ask(port, body)["ranking"]]
            np.testing.assert_allclose(scores, expected, atol=1e-2 if "bfloat16" in name else 1e-5)
            figures(start_load(port, folder, 1))
            lines.append([name, *figures(start_load(port, folder, seconds))])
    return [[*line, f"{line[2] / lines[0][2]:.2f}x"] for line in lines]


def swap_under_load(path: Path, folder: Path, body: str) -> list[list]:
    other, live = folder / "other.wd", shutil.copy(path, folder / "live.wd")
    model = wd.load(path)
    model.weights.wide[0] += 0.1
    model.save(other)
    with running(serve(live), folder, body) as port:
        load = start_load(port, folder, 600)
        try:
            for source in [other, path] * (SWAPS // 2):
                Path(shutil.copy(source, folder / "next.wd")).replace(live)
                version, deadline = Snapshot.take(source).version, time.monotonic() + 30
                while ask(port, body)["version"] != version:
                    assert time.monotonic() < deadline, "the server did not switch"
                    time.sleep(0.05)
        finally:
            load.send_signal(signal.SIGINT)  # wrk then reports
        return [[f"widedeep, during {SWAPS} swaps", *figures(load), None]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["speed", "swaps"], default=["speed", "swaps"])
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained model for the next run")
    arguments = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("this needs wrk: apt install wrk")
    results = [["server", "requests", "a second", "p50, ms", "p99, ms", "failed", "ratio"]]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        path = model_file("request", arguments.models or folder)
        bodies = [json.dumps({"context": a, "candidates": b, "k": 10}) for a, b in map(as_request, requests(50))]
        (folder / "bodies.jsonl").write_text("\n".join(bodies))
        (folder / "load.lua").write_text(SCRIPT)
        if "speed" in arguments.parts:
            results += compare(path, folder, bodies[0], arguments.seconds)
        if "swaps" in arguments.parts:
            results += swap_under_load(path, folder, bodies[0])
    print(f"200 simulated candidates a request: {WORKERS} workers, {CONNECTIONS} connections, wrk on the same cores")
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
