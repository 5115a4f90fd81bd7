"""The server's options, declared once for Python and the command line."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from widedeep.config import Count, Precision, about
from widedeep.errors import WideDeepError

KEY_VARIABLE = "WIDEDEEP_API_KEY"
_Several = Annotated[int, Meta(ge=1, le=256)]


class Settings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    host: Annotated[str, about("The address to listen on. Any but loopback needs a key, or --no-auth.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535), about("The port; 0 takes a free one.")] = 8000
    workers: Annotated[_Several, about("Processes that answer requests.")] = 1
    threads: Annotated[_Several | None, about("Scoring threads in each worker. Default: its share of cores.")] = None
    precision: Annotated[Precision, about("Of the layers' products.")] = "float32"
    name: Annotated[str | None, about("The model's name under /v2. Default: the file's, less its suffix.")] = None
    api_key_file: Annotated[
        str | None, about(f"A file with the key that callers must send; or set {KEY_VARIABLE}.")
    ] = None
    no_auth: Annotated[bool, about("Answer anyone who can reach the port, with no key.")] = False
    max_body: Annotated[Count, about("The most bytes in a request.")] = 8 << 20
    max_rows: Annotated[Count, about("The most rows or candidates in a request.")] = 10_000
    max_pending: Annotated[Count, about("The most requests that a worker holds. Others get 503.")] = 256


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_api_key(settings: Settings) -> bytes | None:
    """The key, if there is one. It is never a flag, since every user of a machine can read command lines."""
    source = settings.api_key_file or KEY_VARIABLE
    key = os.environb.get(KEY_VARIABLE.encode())
    if settings.api_key_file is not None:
        try:
            key = Path(settings.api_key_file).read_text("utf-8-sig", "replace").encode()
        except OSError as error:
            raise WideDeepError(f"Cannot read the API key in {source}: {error.strerror}. Check the path.") from None
    if key is None:
        if not (is_loopback(settings.host) or settings.no_auth):
            raise WideDeepError(
                f"Listening on {settings.host!r} would let anyone who can reach it use the model. "
                f"Set {KEY_VARIABLE} or --api-key-file, or pass --no-auth."
            )
        return None
    if settings.no_auth:
        raise WideDeepError(f"Both --no-auth and {source} are given. Leave one of them out.")
    if not (key := key.strip()) or not (key.isascii() and key.decode().isprintable()):
        raise WideDeepError(f"The API key in {source} must be one line of ASCII text, and not empty.")
    return key
