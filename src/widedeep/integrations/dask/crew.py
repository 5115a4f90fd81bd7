"""A cluster's workers, and the few ways in which they are given work.

Every task is a pure function of things that the scheduler holds. So when a worker dies, Dask can recompute whatever
it had, back to the files if need be.
"""

import copy
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker
from distributed.client import FutureCancelledError
from distributed.comm import get_address_host
from distributed.deploy import Cluster

from widedeep.data.files import find_files
from widedeep.data.source import Data, Source, paths_in
from widedeep.errors import WideDeepError
from widedeep.features.parser import Parser

FAN = 4
"""The most summaries that one task merges."""

_PATIENCE = 60  # seconds to wait for a first worker


@contextmanager
def connect(cluster: Any) -> Iterator["Crew"]:
    """`cluster` is a client, which stays open, or a Dask cluster or a scheduler's address."""
    with ExitStack() as stack:
        client = cluster if isinstance(cluster, Client) else stack.enter_context(_client_of(cluster))
        if client.status != "running" or client.asynchronous:
            raise WideDeepError("The `cluster` client is closed or asynchronous. Give an open, blocking one.")
        try:
            yield Crew(client)
        except KilledWorker:
            raise WideDeepError(
                "One task killed several workers of the `cluster`, most likely by running out of memory. Give them "
                "more, split large text files, or lower `max_entries` or `embedding_dim`."
            ) from None
        except FutureCancelledError as error:
            raise WideDeepError(
                f"The `cluster` dropped the work ({error.reason}). Run it again; training can resume from `checkpoint`."
            ) from None


def _client_of(cluster: Any) -> Client:
    if not (isinstance(cluster, Cluster) or (isinstance(cluster, str) and cluster.strip())):
        raise WideDeepError(f"`cluster` takes a Dask client or a scheduler's address, not {cluster!r}.")
    try:
        if isinstance(cluster, str):
            get_address_host(cluster)  # a client left half built by a malformed address holds up the exit
        return Client(cluster, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WideDeepError(
            f"Cannot reach a Dask scheduler at {cluster!r}: {error}. Give its address in `cluster`, as tcp://HOST:PORT."
        ) from None


class Crew:
    def __init__(self, client: Client) -> None:
        self._client = client
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise WideDeepError(f"The `cluster` had no worker for {_PATIENCE} seconds. Start some.") from None
        threads = client.nthreads()
        self.size, self._slots, self._homes = len(threads), sum(threads.values()), sorted(threads)
        ours = version("widedeep")
        for address, theirs in client.run(version, "widedeep", on_error="return").items():
            if theirs != ours and isinstance(theirs, str | ImportError):
                raise WideDeepError(f"The worker {address} of the `cluster` lacks widedeep {ours}. Install it there.")

    def files(self, data: Data, what: str = "data") -> list[Path]:
        """The files that `data` stands for, by paths that mean the same to the workers."""
        if not (given := paths_in(data)):
            raise WideDeepError(
                f"With `cluster` the workers read the rows, so the {what} must be files, not a {type(data).__name__}. "
                "Write it as Parquet where they can see it, or leave `cluster` out."
            )
        files = [file.absolute() for each in given for file in find_files(each)]
        for file in {files[0], files[-1]}:
            for address, found in self._client.run(os.path.isfile, file, on_error="return").items():
                if found is False:
                    raise WideDeepError(
                        f"The worker {address} of the `cluster` cannot see {file}. "
                        "Put the data where every machine has it under the same path."
                    )
        return files

    def pieces(self, source: Source, parser: Parser, others: Iterable[str]) -> list[Source]:
        """The source in pieces for a task each, to read the parser's columns and these others from."""
        wanted = {*parser.required, *parser.optional, *others}
        return source.pieces([name for name in source.columns if name in wanted], self._slots)

    def share(self, thing: Any) -> Future:
        """Send something once, for many tasks to read. Unlike scattered data, it outlives any worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(partial(_same, thing))

    def submit(self, work: Callable[..., Any], *arguments: Any, seat: int | None = None) -> Future:
        """Tasks with the same `seat`, which is below `size`, run on the same worker while it lives."""
        where = {} if seat is None else {"workers": [self._homes[seat]], "allow_other_workers": True}
        return self._client.submit(work, *arguments, pure=False, **where)

    def reseat(self) -> None:
        """Give dead workers' seats to those with the fewest, such as their replacements."""
        living = sorted(self._client.nthreads())
        for seat, home in enumerate(self._homes):
            if living and home not in living:
                self._homes[seat] = min(living, key=self._homes.count)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        return self._client.gather(list(futures))

    def stream(self, work: Callable[..., Any], shared: Future, items: Iterable[Any]) -> Iterator[Any]:
        """`work(shared, item)` for each item, in order, running only a little ahead of the caller."""
        pending = deque[Future]()
        for item in items:
            pending.append(self.submit(work, shared, item))
            if len(pending) > 2 * self._slots:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def narrow(self, futures: Sequence[Future], combine: Callable[..., Any], most: int) -> Sequence[Future]:
        """Combine neighbours, in a tree of tasks, until at most this many are left."""
        while len(futures) > most:
            futures = [self.submit(combine, *futures[first : first + FAN]) for first in range(0, len(futures), FAN)]
        return futures

    def total(self, futures: Sequence[Future], merge: Callable[[Any, Any], object]) -> Any:
        """Merge summaries on the workers, in order, and fetch the result. `merge` adds its second to its first."""
        return self.narrow(futures, partial(_merged, merge), 1)[0].result()


def own_threads(asked: int | None) -> int:
    """For a task that has its worker to itself."""
    return asked or get_worker().state.nthreads


def _same(thing: Any) -> Any:
    return thing


def _merged(merge: Callable[[Any, Any], object], first: Any, *others: Any) -> Any:
    total = copy.deepcopy(first) if others else first  # a task that is run again must find its inputs as they were
    for other in others:
        merge(total, other)
    return total
