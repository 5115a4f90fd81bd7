"""The process that owns the port and the model file. It checks each new file, and keeps the workers running."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import msgspec

import widedeep as wd
from widedeep.config import parse_as
from widedeep.errors import WideDeepError, needing
from widedeep.kernels.threads import cores
from widedeep.messages import say
from widedeep.release.dry_run import dry_run
from widedeep.serving.settings import Settings, read_api_key
from widedeep.store import Snapshot

_POLL_SECONDS = 0.1


def serve(path: str | os.PathLike[str], **options: Any) -> None:
    """Answer requests until SIGTERM or Ctrl-C. Call it once, from a process's main thread."""
    if os.name != "posix":
        raise WideDeepError("The server needs Linux or macOS. On Windows, run it in WSL or a container.")
    settings = parse_as(Settings, options)
    settings = msgspec.structs.replace(settings, threads=settings.threads or max(cores() // settings.workers, 1))
    api_key = read_api_key(settings)
    with ExitStack() as stack, tempfile.TemporaryDirectory(prefix="widedeep-metrics-") as metrics:
        listeners = _bind(settings, stack)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _Supervisor(os.fspath(path), settings, api_key, listeners).run()


def _bind(settings: Settings, stack: ExitStack) -> list[socket.socket]:
    """A socket for each worker. The port refuses connections until a warm worker listens.

    On one socket, whichever worker wakes first takes a whole burst of connections, and keeps them. Linux spreads
    connections over sockets that share a port; other systems do not, so there the workers share one.
    """

    def bound(port: int, shared: bool) -> socket.socket:
        listener = stack.enter_context(socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        listener.bind((settings.host, port))
        return listener

    try:
        first = bound(settings.port, False)  # fails if another server has the port, even one that would share it
        if settings.workers == 1 or sys.platform != "linux":
            return [first] * settings.workers
        with first:
            return [bound(first.getsockname()[1], True) for _ in range(settings.workers)]
    except (OSError, TypeError) as error:
        raise WideDeepError(
            f"Cannot listen on {settings.host}, port {settings.port} ({error}). Choose another --host or --port."
        ) from None


class _Worker:
    def __init__(self, target: Any, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")  # Polars cannot be forked
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=target, args=(*arguments, theirs))
        self.process.start()
        theirs.close()

    def hand(self, snapshot: Snapshot) -> None:
        with suppress(OSError):  # it has died, which `switched` will tell
            send_handle(self._pipe, snapshot.descriptor, self.process.pid)

    def switched(self) -> bool:
        """Wait until it serves the model that it was handed."""
        try:
            return bool(self._pipe.recv())
        except (EOFError, OSError):
            return False


class _Supervisor:
    def __init__(self, path: str, settings: Settings, api_key: bytes | None, listeners: list[socket.socket]) -> None:
        with needing("serve"):
            from widedeep.serving import monitoring, worker
        self._path, self._settings, self._listeners, self._monitoring = path, settings, listeners, monitoring
        self._start_worker = lambda place: _Worker(worker.work, path, settings, api_key, listeners[place])
        self._workers: list[_Worker] = []
        self._model: Any = None
        self._snapshot: Snapshot
        self._versions: set[str] = set()
        self._tried = self._stamp()
        self._accept(Snapshot.take(path))

    def run(self) -> None:
        try:
            for place in range(self._settings.workers):
                self._workers.append(self._start_worker(place))
            if not self._hand_over(self._workers):
                raise WideDeepError("A worker failed to start. Its error is above.")
            host, port = self._listeners[0].getsockname()[:2]
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            say(f"Serving {self._path}, version {self._snapshot.version}, at http://{address}")
            seen = self._tried
            while True:
                time.sleep(_POLL_SECONDS)
                self._replace_dead_workers()
                before, seen = seen, self._stamp()
                if seen == before != self._tried:  # changed, and no longer being written
                    self._tried = seen
                    self._swap()
        finally:
            self._stop()

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = Path(self._path).stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _accept(self, snapshot: Snapshot) -> None:
        """A version that has been served before may come back, whatever the present one accepts: that is a rollback."""
        model = wd.load(snapshot, threads=1, precision=self._settings.precision)
        dry_run(model, None if snapshot.version in self._versions else self._model)
        if self._model is None or snapshot.version != self._snapshot.version:  # else keep the copy that workers map
            self._snapshot, self._model = snapshot, model
        self._versions.add(snapshot.version)

    def _swap(self) -> None:
        old = self._snapshot.version
        try:
            self._accept(Snapshot.take(self._path))
        except Exception as error:  # whatever is wrong with the new file, the old model goes on
            self._monitoring.SWAPS.labels("refused").inc()
            say(f"Still serving version {old}. {error}")
        if self._snapshot.version != old:
            self._hand_over(self._workers)
            self._monitoring.SWAPS.labels("switched").inc()
            say(f"Switched to version {self._snapshot.version}.")
        gc.collect()  # a model's caches refer back to it, and the one let go holds a whole file

    def _hand_over(self, workers: list[_Worker]) -> bool:
        for worker in workers:
            worker.hand(self._snapshot)
        return all([worker.switched() for worker in workers])  # noqa: C419 - wait for every one

    def _replace_dead_workers(self) -> None:
        for place, worker in enumerate(self._workers):
            if not worker.process.is_alive():
                say(f"A worker ended with status {worker.process.exitcode}. Starting another.")
                self._monitoring.mark_process_dead(worker.process.pid)
                self._workers[place] = self._start_worker(place)
                if self._hand_over([self._workers[place]]):
                    say("The new worker is ready.")

    def _stop(self) -> None:
        """Workers finish the requests that they hold."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for listener in self._listeners:
            listener.close()
        for worker in self._workers:
            worker.process.terminate()
        for worker in self._workers:
            worker.process.join()
