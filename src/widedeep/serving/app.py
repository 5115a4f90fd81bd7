"""The ASGI application: who may ask, how much, and which function answers."""

import asyncio
import hmac
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from widedeep.errors import WideDeepError
from widedeep.serving import monitoring, open_inference
from widedeep.serving.messages import Answer, Failure, Headers, Refusal, as_json
from widedeep.serving.openapi import describe_api
from widedeep.serving.served import Served
from widedeep.serving.settings import is_loopback

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

BODY_SECONDS = 30
_BODIES_HELD = 8  # times the largest body
_SMALL_BODY = 1024  # scoring this much takes less time than handing it to a thread

_POSTS: dict[str, Callable[[Served, bytes, Headers, int], Answer]] = {
    "/v1/predict": Served.predict,
    "/v1/rank": Served.rank,
    "/v1/recommend": Served.recommend,
    "/v2/models/{name}/infer": open_inference.infer,
}
_PROBES: dict[str, Callable[[Served], Any]] = {
    "/health": lambda _: {"status": "ready"},
    "/v2/health/live": lambda _: {"live": True},
    "/v2/health/ready": lambda _: {"ready": True},
}
_GETS: dict[str, Callable[[Served], Any]] = _PROBES | {
    "/v1/model": Served.describe,
    "/metrics": lambda _: monitoring.report(),
    "/openapi.json": describe_api,
    "/v2": open_inference.describe_server,
    "/v2/models/{name}": open_inference.describe_model,
    "/v2/models/{name}/ready": lambda served: {"name": served.name, "ready": True},
}
_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


class App:
    """Assign to `served` to change models: requests in flight keep the one that they started with."""

    def __init__(self, served: Served, api_key: bytes | None) -> None:
        self.served, self._api_key, self._settings = served, api_key, served.settings
        self._threads = served.settings.threads or 1
        self._pool = ThreadPoolExecutor(self._threads, "widedeep-request")
        self._pending = self._bytes_held = 0

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        started, served, headers = time.perf_counter(), self.served, dict(scope["headers"])
        route, path = "other", scope["path"].rstrip("/")
        try:
            if path not in _PROBES:
                self._admit(headers)
            if path.startswith("/v2/models/"):
                path = open_inference.route_of(path, served)
            if path not in _POSTS and path not in _GETS:
                raise Refusal(404, "There is no such route. See /openapi.json.")
            route = path
            if scope["method"] not in (methods := ("POST",) if path in _POSTS else ("GET", "HEAD")):
                raise Refusal(405, f"Use {methods[0]} on this route.")
            if path in _POSTS:
                answer = await self._post(path, served, headers, receive)
            else:
                value = _GETS[path](served)
                answer = value if isinstance(value, Answer) else as_json(value)
        except WideDeepError as error:
            answer = as_json(Failure(str(error)[:2000]), getattr(error, "status", 400))
        except Exception:
            traceback.print_exc()
            answer = as_json(Failure("The server failed. Its log has the cause."), 500)
        monitoring.count_request(route, answer.status, time.perf_counter() - started)
        fields = [(b"content-type", answer.content_type), (b"content-length", b"%d" % len(answer.body))]
        fields += _EXTRA_HEADERS.get(answer.status, ())
        await send({"type": "http.response.start", "status": answer.status, "headers": fields})
        await send({"type": "http.response.body", "body": answer.body})

    def _admit(self, headers: Headers) -> None:
        if self._api_key:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            sent = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
            if not hmac.compare_digest(sent.strip(), self._api_key):
                raise Refusal(401, "Send the API key, as 'Authorization: Bearer KEY'.")
        elif not self._settings.no_auth:
            # A page in a browser can reach loopback too. It sends its Origin or, after DNS rebinding, its own Host.
            host = headers.get(b"host", b"localhost").decode("latin-1")
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if b"origin" in headers or not is_loopback(name):
                raise Refusal(403, "With no API key, only local programs are answered. Set a key, or pass --no-auth.")

    async def _post(self, path: str, served: Served, headers: Headers, receive: Receive) -> Answer:
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refusal(415, "Send the body uncompressed.")
        self._check_size(int(headers.get(b"content-length", 0)))
        if self._pending >= self._settings.max_pending:
            raise _overloaded()
        self._pending += 1
        body = bytearray()
        try:
            await self._read(receive, body)
            if len(body) <= _SMALL_BODY and path != "/v1/recommend":
                return _POSTS[path](served, bytes(body), headers, 1)
            threads = max(self._threads // self._pending, 1)  # a lone request is split over the idle threads
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._pool, lambda: _POSTS[path](served, bytes(body), headers, threads))
        finally:
            self._pending -= 1
            self._bytes_held -= len(body)

    async def _read(self, receive: Receive, body: bytearray) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise Refusal(499, "The caller went away.")
                    body += message["body"]
                    self._bytes_held += len(message["body"])
                    self._check_size(len(body))
                    if self._bytes_held > _BODIES_HELD * self._settings.max_body:
                        raise _overloaded()
                    if not message["more_body"]:
                        return
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body:
            raise Refusal(413, f"The body is over the limit of {self._settings.max_body:,} bytes. Split the request.")


def _overloaded() -> Refusal:
    return Refusal(503, "The server is overloaded. Try again shortly.")
