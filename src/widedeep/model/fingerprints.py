"""Recognising rows that a model has already learned, from a few hashes and not from the rows.

Rows can repeat by chance, so one matching row proves nothing. Three kinds of evidence are kept for each training run:
hashes of runs of neighbouring rows, which find any stretch of the same file; one hash of all the rows in any order;
and a sample of the rows' hashes, which estimates the overlap of shuffled data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices, Keyed, Keys, Targets, span_positions
from widedeep.config import Options
from widedeep.data.source import Source
from widedeep.features.labels import Labels
from widedeep.features.parser import Parser
from widedeep.features.targets import read_targets, target_columns
from widedeep.kernels.hashing import GOLDEN, MIX_FACTORS
from widedeep.model.reading import open_for
from widedeep.model.tensors import Archive, Tensors

RUN = 64
MOST_PRINTS = 32  # older data has faded from the counts
_SAMPLE, _MOST_RUNS = 8192, 1 << 20
_INVERSE = np.uint64(pow(int(GOLDEN), -1, 2**64))
_FEWEST_MATCHES = 5


class Print(NamedTuple):
    """One training run's rows."""

    runs: Keys  # sorted
    sample: Keys  # the smallest hashes, sorted
    whole: Keys  # [2]: the hash of all rows, and the largest hash that the sample covers
    facts: Doubles  # [3]: the chance that a fresh row equals one of them; the first time; the last


def _mixed(bits: Keys) -> Keys:
    bits = (bits ^ bits >> np.uint64(32)) * MIX_FACTORS[0]
    return bits ^ bits >> np.uint64(29)


def row_hashes(parser: Parser, keyed: Keyed, targets: Targets) -> Keys:
    """Of the values, labels and time. Side tables are left out, since they get refreshed."""
    schema, joined = parser.schema, {column for table in parser.side_tables for column in table.columns}

    def own(features: Sequence[Any]) -> list[int]:
        return [place for place, feature in enumerate(features) if feature.column not in joined]

    def bits(values: np.ndarray) -> Keys:
        singles = values.clip(-1e38, 1e38).astype(np.float32) + np.float32(0)  # adding 0 turns -0.0 into 0.0
        return singles.view(np.uint32).astype(np.uint64) * ~np.isnan(values)

    def columns() -> Iterator[Keys]:
        yield from (keyed.keys[place] for place in own(schema.categories))
        yield from (_mixed(bits(keyed.numbers[place])) for place in own(schema.numbers))
        yield from (_mixed(bits(labels + 1)) for labels in targets.labels.T)
        yield _mixed(targets.times.view(np.uint64))
        if len(own(schema.vectors)) == len(schema.vectors):
            yield _mixed(bits(keyed.vectors[:, :16]).sum(1))
        for place in own(schema.lists):
            spans = keyed.spans[:, place]
            sums = np.append(np.uint64(0), keyed.items[span_positions(spans)].cumsum())
            yield np.diff(sums[np.append(0, (spans[:, 1] - spans[:, 0]).cumsum())])

    hashes = np.zeros(keyed.rows, np.uint64)
    for column in columns():
        hashes *= GOLDEN
        hashes += column
    return _mixed(_mixed(hashes))


class Printer:
    """Takes row hashes in order. It makes their `Print`, and notes the runs of rows that `known` prints have."""

    def __init__(self, known: Sequence[Print] = ()) -> None:
        self._known = np.sort(np.concatenate([np.zeros(0, np.uint64), *(each.runs for each in known)]))
        self._tail, self._tail_serials = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self._head, self._head_serials = self._tail, self._tail_serials
        self._runs, self._last_run = [np.zeros(0, np.uint64)], np.zeros(0, np.uint64)
        self._whole, self._bar = np.zeros(1, np.uint64), ~np.uint64(0)
        self.sample, self.sample_counts, self.sample_times = np.zeros(0, np.uint64), np.zeros(0), np.zeros(0)
        self._times = [np.inf, -np.inf]
        self.rows, self.order = 0, 0
        """`order` is a hash that also depends on the order of the rows."""
        self.matches = [np.zeros((0, 2), np.int64)]  # the first and last serial of each known run

    def add(self, hashes: Keys, targets: Targets) -> None:
        if not len(hashes):
            return
        self._follow(hashes, targets.serials)
        self.rows += len(hashes)
        self._whole += hashes.sum()
        placed = hashes * (2 * targets.serials + 1).view(np.uint64) + targets.weights.view(np.uint32)
        self.order = (self.order + int(placed.sum())) % 2**64
        self._times = [min(self._times[0], targets.times.min()), max(self._times[1], targets.times.max())]
        small = hashes <= self._bar
        self._sample(hashes[small], np.ones(small.sum()), targets.times[small])

    def merge(self, later: "Printer") -> None:
        """Take what another noted of the rows that come next."""
        self._runs.append(self._last_run)  # the other's runs count from its own first row, so this closes a gap
        self._follow(later._head, later._head_serials)  # for the runs that span the two
        if later.rows >= RUN:
            self._tail, self._tail_serials = later._tail, later._tail_serials
            self._runs, self._last_run = self._runs + later._runs, later._last_run
        self.matches += later.matches
        self.rows += later.rows
        self._whole += later._whole
        self.order = (self.order + later.order) % 2**64
        self._times = [min(self._times[0], later._times[0]), max(self._times[1], later._times[1])]
        self._bar = min(self._bar, later._bar)
        self._sample(later.sample, later.sample_counts, later.sample_times)

    def _follow(self, hashes: Keys, serials: Indices) -> None:
        """Note the runs that end in these rows."""
        self._head = np.append(self._head, hashes[: RUN - 1 - len(self._head)])
        self._head_serials = np.append(self._head_serials, serials[: RUN - 1 - len(self._head_serials)])
        first = self.rows - len(self._tail)
        joined, serials = np.append(self._tail, hashes), np.append(self._tail_serials, serials)
        self._tail, self._tail_serials = joined[1 - RUN :].copy(), serials[1 - RUN :].copy()
        if len(joined) >= RUN:
            runs, varied = _run_hashes(joined)
            self._runs.append(runs[-first % RUN :: RUN][varied[-first % RUN :: RUN]])
            self._last_run = runs[-1:][varied[-1:]]
            starts = np.flatnonzero(_within(runs, self._known))
            self.matches.append(np.stack([serials[starts], serials[starts + RUN - 1]], 1))

    def _sample(self, hashes: Keys, counts: Doubles, times: Doubles) -> None:
        keys, firsts, places = np.unique(np.append(self.sample, hashes), return_index=True, return_inverse=True)
        self.sample_counts = np.bincount(places, np.append(self.sample_counts, counts))[:_SAMPLE].astype(float)
        self.sample, self.sample_times = keys[:_SAMPLE], np.append(self.sample_times, times)[firsts[:_SAMPLE]]
        if len(keys) > _SAMPLE:
            self._bar = self.sample[-1]

    def finish(self) -> Print:
        # Good and Turing: a fresh row is new about as often as a row at hand is the only one of its kind.
        alone = (self.sample_counts == 1).sum() * 2.0**64 / (float(self._bar) + 1) / max(self.rows, 1)
        runs = np.unique(np.concatenate([*self._runs, self._last_run])[-_MOST_RUNS:])
        return Print(runs, self.sample, np.append(self._whole, self._bar), np.array([max(1 - alone, 0), *self._times]))


def _run_hashes(hashes: Keys) -> tuple[Keys, np.ndarray]:
    """A rolling hash of each RUN neighbours, and whether they vary enough not to recur by chance."""
    sums = np.append(np.uint64(0), (hashes * np.full(len(hashes), GOLDEN).cumprod()).cumsum())
    runs = (sums[RUN:] - sums[:-RUN]) * np.full(len(hashes) - RUN + 1, _INVERSE).cumprod()
    changes = np.append(0, (hashes[1:] != hashes[:-1]).cumsum())
    return runs, changes[RUN - 1 :] - changes[: 1 - RUN] >= RUN // 3


def _within(keys: Keys, sorted_keys: Keys) -> np.ndarray:
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    return sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys


class Overlap(NamedTuple):
    """Which of some rows a model has learned."""

    rows: int
    covered: int  # how many of them `covers` picks out
    stretches: Indices  # [n, 2]: the first and last serial of stretches that it has, in order
    periods: list[tuple[float, float]]  # the times within which it has the rows, in whatever order
    share: float  # an estimate that includes scattered rows, which cannot be picked out

    def covers(self, serials: Indices, times: Doubles) -> np.ndarray:
        lasts = np.append(-1, self.stretches[:, 1])
        covered = serials <= lasts[self.stretches[:, 0].searchsorted(serials, "right")]
        for first, last in self.periods:
            covered |= (first <= times) & (times <= last)
        return covered


def compare(prints: Sequence[Print], printer: Printer, count: Callable[[Overlap], int]) -> Overlap:
    """`printer` has seen the rows. `count` says how many an overlap covers, and is called only if some are known."""
    whole = printer.finish().whole[0]
    if printer.rows and any(each.whole[0] == whole for each in prints):
        return Overlap(printer.rows, printer.rows, np.array([[0, np.iinfo(np.int64).max]]), [], 1.0)
    stretches = np.concatenate(printer.matches)
    scattered, periods = 0.0, []
    for each in prints:
        chance, first, last = each.facts
        comparable = printer.sample <= each.whole[1]
        found, counts = _within(printer.sample, each.sample), printer.sample_counts
        if chance > 0.5 or found.sum() < _FEWEST_MATCHES:
            continue
        # Rows with a time repeat by chance only within the same period.
        inside = comparable & (first <= printer.sample_times) & (printer.sample_times <= last)
        luck = chance * counts[inside].sum() + 3 * np.sqrt(chance * np.square(counts[inside]).sum())
        excess = counts[found].sum() - luck
        scattered += max(excess, 0) / (1 - chance) / counts[comparable].sum()
        if (first, last) != (0, 0) and found.sum() >= 0.98 * inside.sum():
            periods.append((first, last))
    overlap = Overlap(printer.rows, 0, stretches, periods, 0.0)
    covered = count(overlap) if len(stretches) or periods else 0
    return overlap._replace(covered=covered, share=float(min(max(scattered, covered / max(printer.rows, 1)), 1)))


def labelled_rows(targets: Targets) -> Indices:
    """The rows that training learns from."""
    return np.flatnonzero(~np.isnan(targets.labels).all(1) & (targets.weights > 0))


@dataclass(frozen=True)
class Hasher:
    """Reads rows as a model would have learned them. Their serials count from `first`."""

    parser: Parser
    labels: Labels
    options: Options
    first: int = 0

    def overlap(self, source: Source, prints: Sequence[Print]) -> Overlap:
        return compare(prints, self.printer(source, prints), lambda overlap: self.covered(source, overlap))

    def printer(self, source: Source, prints: Sequence[Print]) -> Printer:
        printer = Printer(prints)
        for frame, targets, kept in self._labelled(self._frames(source)):
            printer.add(row_hashes(self.parser, self.parser.frame(frame), targets)[kept], targets.take(kept))
        return printer

    def covered(self, source: Source, overlap: Overlap) -> int:
        read = self._labelled(self._frames(source))
        return sum(int(overlap.covers(targets.serials, targets.times)[kept].sum()) for _, targets, kept in read)

    def new_only(self, frames: Iterable[pl.DataFrame], overlap: Overlap) -> Iterator[pl.DataFrame]:
        for frame, targets, kept in self._labelled(frames):
            yield frame[kept[~overlap.covers(targets.serials, targets.times)[kept]]]

    def _frames(self, source: Source) -> Iterator[pl.DataFrame]:
        return open_for(source, self.parser, self.options.label, target_columns(self.options))

    def _labelled(self, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Targets, Indices]]:
        serial = self.first
        for frame in frames:
            targets = read_targets(frame, self.labels, self.options, serial, self.parser.schema)
            serial += frame.height
            yield frame, targets, labelled_rows(targets)


def print_tensors(prints: Sequence[Print]) -> Tensors:
    kept = enumerate(prints[-MOST_PRINTS:])
    return {f"training/prints/{run}/{name}": array for run, each in kept for name, array in each._asdict().items()}


def read_prints(archive: Archive) -> list[Print]:
    runs = (run for run in range(MOST_PRINTS) if f"training/prints/{run}/runs" in archive)
    return [Print(*(archive[f"training/prints/{run}/{name}"] for name in Print._fields)) for run in runs]
