"""Seconds for every feature through every interface, by size; then for inputs that nothing was tuned to.

python benchmarks/everything.py [--tables sizes inputs] [--sizes 1000 ...] [--inputs NAME ...] [--features NAME ...]
                                [--interfaces python cli http]

The data is simulated. Training has the default options, but for one epoch. Every other feature uses the model of that
size, on as many rows. The command line's times include starting Python. `--profile` shows where Python's time goes.
"""

import argparse
import cProfile
import http.client
import json
import pstats
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl
from inputs import UNTUNED, Case, interactions, with_lists
from processes import widedeep

import widedeep as wd
from widedeep.cli.display import table
from widedeep.messages import verbosity
from widedeep.report import write_report

REQUEST_ROWS = 1000  # rows or candidates in one request
ROWS_A_USER_ASKED = 500  # "recommend" asks for one user's list for this many rows of the log
QUICK = {"epochs": 1, "verbose": False}
LABELLED, LOG = {"label": "label"}, {"user": "user", "item": "item", "time": "time"}


class Bench(ExitStack):
    """One case's data, models and servers. Each is made when a job first needs it, before the clock starts."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case, self.folder = case, Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._made: dict[str, Any] = {}

    @cached_property
    def frame(self) -> pl.DataFrame:
        return self.case.make(self.case.rows)

    @cached_property
    def data(self) -> Any:
        return self.case.convert(self.frame)

    @cached_property
    def log(self) -> pl.DataFrame:
        return interactions(self.case.rows)

    @cached_property
    def users(self) -> list[str]:
        return self.log["user"].unique(maintain_order=True).head(self.case.rows // ROWS_A_USER_ASKED).to_list()

    @cached_property
    def later(self) -> pl.DataFrame:
        """Other rows of the same kind, since a warm start skips those that it has seen."""
        return self.case.make(2 * self.case.rows).tail(self.case.rows)

    def csv(self, name: str = "frame") -> Path:
        if not (path := self.folder / f"{name}.csv").exists():
            getattr(self, name).with_columns(pl.selectors.list().list.join("|")).write_csv(path)
        return path

    def train(self, data: Any) -> None:
        self._made["model"] = wd.train(data, **LABELLED, **QUICK, **self.case.options)

    def train_shop(self, log: pl.DataFrame) -> None:
        self._made["shop"] = wd.train(log, **LOG, **QUICK)

    @property
    def model(self) -> wd.Model:
        if "model" not in self._made:
            self.train(self.data)
        return self._made["model"]

    @property
    def shop(self) -> wd.Recommender:
        if "shop" not in self._made:
            self.train_shop(self.log)
        return self._made["shop"]

    def saved(self, name: str = "model") -> Path:
        if not (path := self.folder / f"{name}.wd").exists():
            getattr(self, name).save(path)
        return path

    def requests(self, ranking: bool = False) -> list[dict]:
        """As many as hold the case's rows. In a ranking, the first half of the columns is the context."""
        rows = self.frame.drop("label").head(10 * REQUEST_ROWS)
        context = dict(islice(rows.row(0, named=True).items(), rows.width // 2))
        distinct = [
            {"context": context, "candidates": piece.drop(context).to_dicts(), "k": 10}
            if ranking
            else {"rows": piece.to_dicts()}
            for piece in rows.iter_slices(REQUEST_ROWS)
        ]
        return list(islice(cycle(distinct), -(-self.case.rows // REQUEST_ROWS)))

    def posting(self, name: str, route: str, requests: list[dict]) -> Callable[[], None]:
        """A job that sends these requests, one after another, to a server of the named model."""
        if (server := f"{name} server") not in self._made:
            self._made[server] = self._serve(self.saved(name))
        distinct = {id(request): request for request in requests}
        bodies = {key: json.dumps(request).encode() for key, request in distinct.items()}

        def job() -> None:
            with closing(http.client.HTTPConnection("127.0.0.1", self._made[server])) as connection:
                for request in requests:
                    connection.request("POST", f"/v1/{route}", bodies[id(request)])
                    response = connection.getresponse()
                    answer = response.read()
                    assert response.status == 200, answer

        return job

    def _serve(self, path: Path) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "widedeep", "serve", path, "--port", str(port)]
        server = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        self.callback(server.terminate)
        while server.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return port
            time.sleep(0.05)
        raise subprocess.CalledProcessError(server.returncode, command)

    def command(self, *arguments: object, output: str = "", **options: object) -> Callable[[], object]:
        flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
        return partial(widedeep, *arguments, *flags, *(["-o", self.folder / output] if output else []))


def each(call: Callable, requests: list[dict]) -> Callable[[], object]:
    return lambda: [call(*request.values()) for request in requests]


# For each feature and interface: what makes, from a bench, the job to time.
JOBS: dict[tuple[str, str], Callable[[Bench], Callable[[], object]]] = {
    ("train", "python"): lambda b: partial(b.train, b.data),
    ("train", "cli"): lambda b: b.command("train", b.csv(), **LABELLED, epochs=1, output="new.wd"),
    ("warm-start", "python"): lambda b: partial(wd.train, b.case.convert(b.later), warm_start=b.model, **QUICK),
    ("warm-start", "cli"): lambda b: b.command(
        "train", b.csv("later"), warm_start=b.saved(), epochs=1, output="new.wd"
    ),
    ("predict", "python"): lambda b: partial(b.model.predict, b.data),
    ("predict", "cli"): lambda b: b.command("predict", b.saved(), b.csv(), output="scores.csv"),
    ("predict", "http"): lambda b: b.posting("model", "predict", b.requests()),
    ("evaluate", "python"): lambda b: partial(b.model.evaluate, b.data),
    ("evaluate", "cli"): lambda b: b.command("evaluate", b.saved(), b.csv()),
    ("rank", "python"): lambda b: each(b.model.rank, b.requests(ranking=True)),
    ("rank", "http"): lambda b: b.posting("model", "rank", b.requests(ranking=True)),
    ("explain", "python"): lambda b: partial(b.model.explain, b.data),
    ("rules", "python"): lambda b: b.model.rules,
    ("report", "python"): lambda b: partial(write_report, b.model, b.data, b.folder / "report.html"),
    ("report", "cli"): lambda b: b.command("report", b.saved(), b.csv(), output="report.html"),
    ("export", "python"): lambda b: partial(b.model.export, b.folder / "model.onnx"),
    ("export", "cli"): lambda b: b.command("export", b.saved(), output="model.onnx"),
    ("save", "python"): lambda b: partial(b.model.save, b.folder / "new.wd"),
    ("load", "python"): lambda b: partial(wd.load, b.saved()),
    ("load", "cli"): lambda b: b.command("inspect", b.saved()),
}
LOG_JOBS: dict[tuple[str, str], Callable[[Bench], Callable[[], object]]] = {
    ("train-on-log", "python"): lambda b: partial(b.train_shop, b.log),
    ("train-on-log", "cli"): lambda b: b.command("train", b.csv("log"), **LOG, epochs=1, output="new.wd"),
    ("recommend", "python"): lambda b: partial(b.shop.recommend, b.users),
    ("recommend", "cli"): lambda b: b.command("recommend", b.saved("shop"), *(f"--for={user}" for user in b.users)),
    ("recommend", "http"): lambda b: b.posting("shop", "recommend", [{"user": user} for user in b.users]),
    ("load-recommender", "python"): lambda b: partial(wd.load, b.saved("shop")),
}


def seconds(job: Callable[[], object]) -> float:
    """The median of up to five runs, as many as start within a quarter of a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.25:
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return median(times)


def measure(case: Case, jobs: dict, profile: bool = False) -> Iterator[str]:
    with Bench(case) as bench:
        for name, make in jobs.items():
            if name[0] in case.refused:
                yield "refused"
                continue
            job = make(bench)
            with verbosity(False):
                taken = seconds(job)
            print(*name, f"on {case.rows:,} rows: {taken:.3f}", file=sys.stderr)
            yield f"{taken:.3f}" if taken < 1 else f"{taken:.2f}"
            if profile and name[1] == "python":
                with cProfile.Profile() as profiler:
                    job()
                print(*name, f"on {case.rows:,} rows")
                pstats.Stats(profiler).sort_stats("cumulative").print_stats("widedeep", 30)


def main() -> None:
    jobs = JOBS | LOG_JOBS
    features, interfaces = (list(dict.fromkeys(names)) for names in zip(*jobs, strict=True))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=["sizes", "inputs"], default=["sizes", "inputs"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 50_000, 500_000])
    parser.add_argument("--inputs", nargs="+", choices=UNTUNED, default=list(UNTUNED))
    parser.add_argument("--features", nargs="+", choices=features, default=features)
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=interfaces)
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    jobs = {key: job for key, job in jobs.items() if key[0] in arguments.features and key[1] in arguments.interfaces}
    in_python = {key: job for key, job in jobs.items() if key[1] == "python"}
    with Bench(Case(5000, with_lists)) as warm_up, verbosity(False):  # imports and kernels
        for make in in_python.values():
            make(warm_up)()

    if "sizes" in arguments.tables:
        columns = [list(measure(Case(rows, with_lists), jobs, arguments.profile)) for rows in arguments.sizes]
        lines = [[*key, *times] for key, *times in zip(jobs, *columns, strict=True)]
        print("Seconds, by rows", *table([["feature", "interface", *arguments.sizes], *lines]), "", sep="\n")
    if "inputs" in arguments.tables:
        jobs = {key: job for key, job in in_python.items() if key in JOBS}
        cases = {name: UNTUNED[name] for name in arguments.inputs}
        lines = [[name, case.rows, *measure(case, jobs, arguments.profile)] for name, case in cases.items()]
        print("Seconds, in Python", *table([["input", "rows", *(key[0] for key in jobs)], *lines]), sep="\n")


if __name__ == "__main__":
    main()
