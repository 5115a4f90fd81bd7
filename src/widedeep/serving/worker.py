"""One process that answers requests. The supervisor hands it each model as an open file, and it reports back."""

import gc
import os
import shutil
import signal
import socket
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from widedeep.messages import verbosity
from widedeep.release.dry_run import warm_up
from widedeep.serving import monitoring
from widedeep.serving.app import BODY_SECONDS, App
from widedeep.serving.served import Served
from widedeep.serving.settings import Settings
from widedeep.store import Snapshot

_MOST_HEADER_BYTES = 1 << 16
_MOST_CONNECTIONS = 4096


class _Protocol(HttpToolsProtocol):
    """httptools would gather headers without end."""

    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too long.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)


class _Server(uvicorn.Server):
    async def on_tick(self, counter: int) -> bool:
        monitoring.count_unknown()
        return await super().on_tick(counter)


def work(path: str, settings: Settings, api_key: bytes | None, listener: socket.socket, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor, which stops the workers
    signal.signal(signal.SIGTERM, lambda *_: None if app else sys.exit())
    app: App | None = None

    def receive_model() -> Served:
        with os.fdopen(recv_handle(pipe), "rb") as file, verbosity(False):
            served = Served(Snapshot(path, file.fileno()), settings)
            warm_up(served.model)
        monitoring.note_version(app.served.version if app else None, served.version)
        return served

    def follow(app: App) -> None:
        try:
            while True:
                app.served = receive_model()
                pipe.send(True)
                gc.collect()  # a model's caches refer back to it, and the old one holds a whole file
        except (EOFError, ConnectionError):
            orphaned.set()
        except Exception:
            traceback.print_exc()
        server.should_exit = True

    gc.freeze()  # collections then skip the libraries' objects, and do not hold requests up
    app, orphaned = App(receive_model(), api_key), threading.Event()
    config = uvicorn.Config(
        app,
        http=_Protocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_keep_alive=75,  # longer than load balancers keep an idle connection
        timeout_graceful_shutdown=BODY_SECONDS,
    )
    server = _Server(config)
    listener.listen(config.backlog)
    pipe.send(True)
    threading.Thread(target=follow, args=[app], daemon=True).start()
    server.run([listener])
    if orphaned.is_set():
        shutil.rmtree(os.environ["PROMETHEUS_MULTIPROC_DIR"], ignore_errors=True)
