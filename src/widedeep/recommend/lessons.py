"""What the ranker learns from: past requests, answered by sources that had not seen what came of them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from widedeep.batch import Doubles, Floats, Ids, Indices, Keyed, span_positions
from widedeep.recommend.content import Content
from widedeep.recommend.log import Histories, Log
from widedeep.recommend.records import Records
from widedeep.recommend.retrieval import Retrieval
from widedeep.recommend.sparse import Sparse, union

_WINDOW, _FOLDS = 0.07, 8  # the share of rows that a cut holds out: by time, and else one in this many
_MOST_CUTS, _ROWS_TO_HOLD_OUT = 4, 150_000
_MOST_POSITIVES = 24  # of one request
_NEGATIVES_A_POSITIVE, _FEWEST_NEGATIVES, _MOST_NEGATIVES = 8, 24, 96
_FROM_THE_TAIL, _TAIL_POSITIVES = 0.15, 0.3
_SHARE_AS_NEW, _SHARE_ANONYMOUS, _SHARE_WITH_SEEN = 0.02, 0.03, 0.2


class Cut(NamedTuple):
    """Masks over the log."""

    known: np.ndarray  # what the sources are fitted on
    held: np.ndarray  # what they should find


class Asked(NamedTuple):
    """Requests, with the items that were chosen."""

    users: Ids
    requests: Keyed
    histories: Histories
    blocked: Sparse
    chosen: Sparse

    def take(self, rows: Indices) -> "Asked":
        return Asked(*(each.take(rows) for each in self))  # type: ignore[arg-type]


class Examples(NamedTuple):
    """Pairs of request and item."""

    asked: Asked
    pairs: Sparse  # 1 for a chosen item, and otherwise 0
    chances: Floats  # the log of how much likelier the pair was to be drawn as a negative than as a positive
    as_new: np.ndarray
    signals: Floats


def period_of(log: Log) -> float:
    """How long the latest window of rows took, or 0 if the times tell no rows apart."""
    first, last = np.quantile(log.times, 0.001, method="lower"), log.end
    if first == last:
        return 0.0
    start = min(np.quantile(log.times, 1 - _WINDOW), log.times[log.times < last].max())
    return float(max(last - start, (last - first) / 1000))


def cuts_of(log: Log, seed: int) -> list[Cut]:
    """With times, the latest windows, each after all that is known. Otherwise, random and disjoint shares."""
    rows, times = len(log.users), log.times
    if not period_of(log):
        folds = np.random.default_rng([seed, 21]).permutation(rows) % _FOLDS
        count = min(_MOST_CUTS, -(-_ROWS_TO_HOLD_OUT * _FOLDS // rows), rows - 1)
        return [Cut(folds != fold, folds == fold) for fold in range(1, count + 1)]
    count = min(_MOST_CUTS, int(np.ceil(_ROWS_TO_HOLD_OUT / (_WINDOW * rows))))
    starts = np.quantile(times, 1 - _WINDOW * np.arange(1, count + 1), method="lower")
    edges = np.unique(np.append(starts.clip(times[times > times.min()].min()), np.inf))[::-1]
    return [Cut(times < start, (times >= start) & (times < stop)) for stop, start in pairwise(edges)]


def past_requests(records: Records, cut: Cut, retrieval: Retrieval, most: int, random: np.random.Generator) -> Asked:
    """A request for each user and context of the held-out rows. Its history is all known rows.

    With times, a user who has no known row asks again part of the way through, knowing the strictly earlier rows.
    """
    log = records.log
    known, held = log.take(cut.known), log.take(cut.held)
    owners = Sparse.of_codes(held.users.astype(np.int64) << 32 | held.contexts, int(held.users.max()) + 1)
    picked = np.sort(random.permutation(len(owners.columns))[:most])
    users, contexts = owners.rows[picked].astype(np.int32), owners.columns[picked]
    spans = held.spans(users)
    if retrieval.period:
        now = np.full(len(users), known.end)
        again = np.flatnonzero(np.diff(known.spans(users))[:, 0] == 0)
        middles = held.times[random.integers(*spans[again].T)]
        again, middles = (array[middles > held.times[spans[again, 0]]] for array in (again, middles))
        starts = np.append(np.full(len(users), held.times.min()), middles)
        both = np.append(np.arange(len(users)), again)
        users, contexts, spans, now = users[both], contexts[both], spans[both], np.append(now, middles)
        earlier = log.spans(users)
        earlier[:, 1] = _first_from(log.times, earlier, starts)
        spans[:, 0] = _first_from(held.times, spans, starts)
    else:
        log, earlier, now = known, known.spans(users), np.zeros(len(users))
    anonymous = random.random(len(users)) < _SHARE_ANONYMOUS * (3 if records.request_columns else 1)
    earlier[anonymous, 1] = earlier[anonymous, 0]
    histories = log.histories(earlier, now)

    positions = span_positions(spans)
    requests = np.repeat(np.arange(len(users)), spans[:, 1] - spans[:, 0])
    fits = (held.contexts[positions] == contexts[requests]) & ~retrieval.is_new(held.items[positions])
    chosen = Sparse.of_codes((requests << 32 | held.items[positions])[fits], len(users))
    repeats = (histories.seen.find(chosen) >= 0).sum() > 0.02 * len(chosen.columns)
    with_seen = random.random(len(users)) < _SHARE_WITH_SEEN * repeats
    blocked = histories.seen.where(~with_seen[histories.seen.rows])
    unsaid = random.random(len(users)) < 3 * _SHARE_ANONYMOUS
    asked = Asked(
        users, records.logged_requests(users, contexts * ~unsaid), histories, blocked, chosen.without(blocked)
    )
    return asked.take(np.flatnonzero(asked.chosen.lengths))


def _first_from(times: Doubles, spans: Indices, starts: Doubles) -> Indices:
    """In each span of sorted times, the first position at or after its start."""
    return np.array(
        [a + times[a:b].searchsorted(t) for (a, b), t in zip(spans.tolist(), starts, strict=True)], np.int64
    )


def whole_lists(asked: Asked, retrieval: Retrieval, content: Content) -> Examples:
    """The short lists as a served model would rank them, but for new items, whose fate the log does not tell."""
    pairs = _short_lists(asked, retrieval, content)
    pairs, zeros = pairs.weighted(asked.chosen.find(pairs) >= 0), np.zeros(len(pairs.columns), np.float32)
    return Examples(asked, pairs, zeros, zeros > 0, retrieval.signals(asked.requests, asked.histories, content, pairs))


def sampled_lists(asked: Asked, retrieval: Retrieval, content: Content, random: np.random.Generator) -> Examples:
    """Some of each request's chosen items, with negatives from its short list and a few from the whole catalogue."""
    listed, chosen, requests = _short_lists(asked, retrieval, content), asked.chosen, len(asked.users)
    positives = chosen.where((listed.find(chosen) >= 0) | (random.random(len(chosen.columns)) < _TAIL_POSITIVES))
    positives = positives.weighted(random.random(len(positives.columns))).best(_MOST_POSITIVES)
    wanted = np.clip(_NEGATIVES_A_POSITIVE * positives.lengths, _FEWEST_NEGATIVES, _MOST_NEGATIVES)
    near_chance = np.minimum(wanted / listed.lengths.clip(1), 1)
    near = listed.where(random.random(len(listed.columns)) < near_chance[listed.rows])
    known, draws = np.flatnonzero(retrieval.facts.users), np.ceil(_FROM_THE_TAIL * wanted).astype(int)
    far = Sparse.of(np.repeat(np.arange(requests), draws), random.choice(known, draws.sum()), 1, requests)
    far_chance = -np.expm1(-draws / len(known))

    pairs = union(positives, union(near, far.without(listed).without(asked.blocked)).without(chosen))
    pairs, rows = pairs.weighted(positives.find(pairs) >= 0), pairs.rows
    chances = np.where(listed.find(pairs) >= 0, near_chance[rows], far_chance[rows] / _TAIL_POSITIVES)
    as_new = random.random(len(rows)) < _SHARE_AS_NEW * bool(content.affinities)
    signals = retrieval.signals(asked.requests, asked.histories, content, pairs, as_new)
    return Examples(asked, pairs, np.log(chances).astype(np.float32), as_new, signals)


def in_pieces(asked: Asked, size: int = 512) -> Iterator[Asked]:
    for first in range(0, len(asked.users), size):
        yield asked.take(np.arange(first, min(first + size, len(asked.users))))


def _short_lists(asked: Asked, retrieval: Retrieval, content: Content) -> Sparse:
    listed = retrieval.short_list(asked.requests, asked.histories, content, asked.blocked)
    return listed.where(~retrieval.is_new(listed.columns))
