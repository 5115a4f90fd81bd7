"""The sources of the short list, and what each of them says about a pair of request and item."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Floats, Ids, Keyed, span_positions
from widedeep.recommend.content import Content
from widedeep.recommend.log import Histories, Log
from widedeep.recommend.neighbours import regression_neighbours, walk_neighbours
from widedeep.recommend.segments import Segments
from widedeep.recommend.sparse import Multiplier, Sparse, repeated, union
from widedeep.recommend.vectors import Vectors

SCORED_WHOLE = 500
"""A catalogue of up to this many items needs no short list."""

LONGEST_HISTORY = 500
_FROM_EACH_SOURCE = 60
HALF_LIVES = (1 / 16, 1 / 4, 1, 4, 1 / 2)  # in periods: of new users of an item, and last of all its rows
ORDER = 0
"""The column of the signals that is retrieval's own order."""


def short_list_size(k: int) -> int:
    """About how many candidates a request for `k` items gets."""
    return 5 * max(k, _FROM_EACH_SOURCE)


class Facts(NamedTuple):
    """What was counted for each item."""

    users: Floats  # [items]
    recent: Floats  # [items, half-lives]: interactions, faded; no columns without `time`
    ages: Floats  # [items, 2]: periods since its first and its last interaction; no columns without `time`


class Retrieval:
    """Knows the first `items` of the catalogue. Later ones, and those with no interactions, are *new*."""

    def __init__(
        self, tables: list[Sparse], vectors: Vectors, segments: Segments, facts: Facts, period: float, threads: int
    ) -> None:
        """`tables` are item to item: a regression, with `time` another on late rows alone, and last the walks.

        `period` is the length of time that "recent" is measured in, or 0 without `time`.
        """
        self.tables, self.vectors, self.segments, self.facts, self.period = tables, vectors, segments, facts, period
        self.items = len(facts.users)
        self._multiplier = Multiplier(self.items, threads)
        counts = np.column_stack([facts.users, facts.recent])
        shares = (counts + 0.3) / (counts.sum(0) + 1e-9) * np.count_nonzero(facts.users)
        self._item_signals = np.column_stack([np.log(shares), np.log(facts.ages + 0.05), facts.users == 0])
        self._item_signals = self._item_signals.astype(np.float32)
        trending = counts[:, 2 if period else 0]
        self._trending = (trending / max(trending.max(), 1e-9)).astype(np.float32)
        self.popular = np.argsort(-facts.users, kind="stable").astype(np.int32)
        self._by_trend = np.lexsort((-facts.users, -trending)).astype(np.int32)

    @staticmethod
    def fit(
        log: Log, items: int, period: float, segments: Segments, seed: int, threads: int, indexed: bool = False
    ) -> "Retrieval":
        owned, ages = log.histories(log.spans(np.unique(log.users)), log.end)
        owned, facts = owned.weighted(np.ones(len(ages))), _count(log, items, period)
        tables = [regression_neighbours(owned, facts.users, 1.0)]
        if period:
            lately = owned.weighted(0.5 ** (ages / np.float32(period))).where(ages < 3 * period)
            tables.append(regression_neighbours(lately, np.bincount(lately.columns, lately.values, items), 0.8))
            owned = owned.weighted(_faded(ages, period))
        tables.append(walk_neighbours(owned, Multiplier(items, threads), items))
        vectors = Vectors.fit(owned, facts.users, seed, threads, indexed)
        return Retrieval(tables, vectors, segments, facts, period, threads)

    def short_list(
        self, requests: Keyed, histories: Histories, content: Content, blocked: Sparse, k: int = 0
    ) -> Sparse:
        """Each request's candidates: at least `k`, where the catalogue has that many that are not blocked."""
        count, blocked = max(_FROM_EACH_SOURCE, k), union(blocked, repeated(np.zeros(1), requests.rows))
        if content.items <= SCORED_WHOLE:
            return repeated(np.arange(content.items), requests.rows).without(blocked)
        known, views = blocked.where(blocked.columns < self.items), self._views(histories)
        found = [self._multiplier.best(view, table, known, count) for view, table in self._readings(views)]
        found.append(self.vectors.best(self.vectors.of_histories(views[0]), known, count))
        if len(self.segments.keys):
            found.append(self._multiplier.best(self.segments.of(requests), self.segments.table, known, count))
        found.append(self.leading(self._by_trend, blocked, 2 * count, content.items))
        found.append(content.new_items(histories.seen.last(LONGEST_HISTORY), blocked))
        return union(*found, histories.seen.last(count).without(blocked))

    def leading(self, order: Ids, blocked: Sparse, count: int, items: int) -> Sparse:
        """For each request, the first items of `order`, and then of the later ones, that are not blocked."""
        depths = np.minimum(count + 1 + blocked.lengths, items)
        places = span_positions(np.stack([0 * depths, depths], 1))
        firsts = np.where(places < self.items, order.take(places, mode="clip"), places)
        found = Sparse.of(np.repeat(np.arange(len(depths)), depths), firsts, 1, len(depths))
        found = found.where(firsts > 0).without(blocked)
        return found.where(found.places() < count)

    def signals(
        self, requests: Keyed, histories: Histories, content: Content, pairs: Sparse, as_new: np.ndarray | None = None
    ) -> Floats:
        """[pairs, signals]. Training shows some pairs `as_new`, to teach the ranker about items that are."""
        known = pairs.columns < self.items if as_new is None else ~as_new
        wanted, rows, views = pairs._replace(columns=pairs.columns * known), pairs.rows, self._views(histories)
        lifts, _ = self._multiplier.at(self.segments.of(requests), self.segments.table, wanted, histories.nothing)
        order, columns = 0.1 * (self._trending[wanted.columns] + lifts), [lifts]
        for view, table in self._readings(views):
            scores, peaks = self._multiplier.at(view, table, wanted, view)
            shares = (scores / (peaks + 1e-12)[rows]).clip(-2, 4)
            order += (0.3 if table is self.tables[-1] else 1 / len(views) ** 2) * shares
            columns += [np.arcsinh(10 * shares), np.log(peaks + 1e-4)[rows]]
        for view in views:
            dots, cosines = self.vectors.at(self.vectors.of_histories(view), wanted).T
            order += 5 / len(views) * dots
            columns += [np.arcsinh(50 * dots), cosines]
        history, tastes = views[0], content.affinity(histories.seen.last(LONGEST_HISTORY), pairs)
        mainstream = history.weighted(self._item_signals[history.columns, 0]).sums() / history.lengths.clip(1)
        columns += [np.log1p(histories.seen.lengths)[rows], mainstream[rows]]
        again = histories.seen.find(wanted)
        columns.append(np.log1p(np.append(histories.seen.values, 0))[again])
        if self.period:
            faded = np.append(_faded(histories.ages, self.period), 0)
            columns += [faded[again], np.where(histories.seen.lengths, faded[histories.seen.starts[1:] - 1], 0)[rows]]
        order = np.arcsinh(10 * (order + 0.05 * tastes.sum(1)))
        return np.concatenate(
            [np.array([order, *columns], np.float32).T, self._item_signals[wanted.columns], np.sqrt(tastes.clip(0))], 1
        )

    def signal_count(self, no_requests: Keyed, content: Content) -> int:
        histories = Histories.of_items(np.zeros(0, np.int32), 0)
        return self.signals(no_requests, histories, content, histories.nothing).shape[1]

    def is_new(self, items: Ids) -> np.ndarray:
        return self.facts.users[items * (items < self.items)] == 0

    def _readings(self, views: list[Sparse]) -> list[tuple[Sparse, Sparse]]:
        """Which view of the histories is multiplied by which table."""
        return [(view, table) for table in self.tables[:-1] for view in views] + [(views[-1], self.tables[-1])]

    def _views(self, histories: Histories) -> list[Sparse]:
        """The histories as the sources read them: all items alike, and with `time` also the latest foremost."""
        seen = histories.seen
        weights: list[np.ndarray] = [np.ones(len(seen.columns))]
        if self.period:
            idle = np.repeat(np.append(histories.ages, 0)[seen.starts[1:] - 1], seen.lengths)
            weights.append(_faded(2 * (histories.ages - idle), self.period))
        known = ~self.is_new(seen.columns)
        return [seen.weighted(values).where(known).last(LONGEST_HISTORY) for values in weights]


def _faded(ages: np.ndarray, period: float) -> np.ndarray:
    """Slowly, so that old interactions still count for something."""
    return 1 / (1 + ages / np.float32(period))


def _count(log: Log, items: int, period: float) -> Facts:
    """Popularity counts a user's first interaction with an item, since what others repeat may not win new users."""
    firsts = np.unique(log.users.astype(np.int64) << 32 | log.items, return_index=True)[1]
    users = np.bincount(log.items[firsts], minlength=items).astype(np.float32)
    if not period:
        return Facts(users, np.zeros((items, 0), np.float32), np.zeros((items, 0), np.float32))
    elapsed = (log.end - log.times).clip(0) / period
    recent = [np.bincount(log.items[firsts], 0.5 ** (elapsed[firsts] / half), items) for half in HALF_LIVES[:-1]]
    recent.append(np.bincount(log.items, 0.5 ** (elapsed / HALF_LIVES[-1]), items))
    oldest, latest = np.zeros(items), np.full(items, elapsed.max())
    np.maximum.at(oldest, log.items, elapsed)
    np.minimum.at(latest, log.items, elapsed)
    ages = np.stack([oldest, latest], 1) * (users > 0)[:, None]
    return Facts(users, np.stack(recent, 1).astype(np.float32), ages.astype(np.float32))
