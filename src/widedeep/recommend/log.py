"""Interactions as arrays, and the histories that requests are made of."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Doubles, Floats, Ids, Indices, span_positions
from widedeep.recommend.sparse import Sparse, repeated


class Log(NamedTuple):
    """Sorted by user, then by time. Users, items and contexts are numbered from 1: 0 is the unknown one."""

    users: Ids
    items: Ids
    times: Doubles  # all 0 without `time`
    contexts: Ids

    @property
    def end(self) -> float:
        """When the log ends, whatever a few rows with mistaken dates may say."""
        return float(np.quantile(self.times, 0.999, method="higher"))

    def take(self, rows: np.ndarray) -> "Log":
        return Log(*(array[rows] for array in self))

    @staticmethod
    def join(parts: list["Log"]) -> "Log":
        return Log(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def spans(self, users: Ids) -> Indices:
        """The rows of each of these users."""
        return np.stack([self.users.searchsorted(users, "left"), self.users.searchsorted(users, "right")], 1)

    def histories(self, spans: Indices, now: Doubles | float) -> "Histories":
        """What each run of rows amounts to, for a request made at `now`."""
        rows, lengths = span_positions(spans), spans[:, 1] - spans[:, 0]
        owners = np.repeat(np.arange(len(spans)), lengths)
        codes = owners << 32 | self.items[rows]
        order = np.argsort(codes, kind="stable")
        lasts = np.flatnonzero(np.diff(codes[order], append=-1))
        counts = np.zeros(len(rows), np.float32)
        counts[order[lasts]] = np.diff(lasts, prepend=-1)
        latest = np.flatnonzero(counts)
        ages = np.broadcast_to(now, len(spans))[owners[latest]] - self.times[rows[latest]]
        seen = Sparse.of(owners[latest], self.items[rows[latest]], counts[latest], len(spans))
        return Histories(seen, ages.clip(0).astype(np.float32))


class Histories(NamedTuple):
    """For each request, its distinct items with the latest last."""

    seen: Sparse  # the values count the interactions
    ages: Floats  # for each entry, the time since its latest interaction

    @property
    def nothing(self) -> Sparse:
        """An empty row for each request."""
        return repeated(np.zeros(0), self.seen.height)

    def take(self, rows: Indices) -> "Histories":
        return Histories(self.seen.take(rows), self.seen._replace(values=self.ages).take(rows).values)

    @staticmethod
    def of_items(items: Ids, requests: int) -> "Histories":
        """Requests that have all just had these items, in this order."""
        zeros = np.zeros(len(items), np.int32)
        return Log(zeros, items, np.zeros(len(items)), zeros).histories(np.tile([0, len(items)], (requests, 1)), 0.0)
