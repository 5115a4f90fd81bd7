"""The one pass over the raw data: parse it, count its values, and sample it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices, Keyed, Targets, compact, span_positions
from widedeep.config import Names, Options
from widedeep.errors import WideDeepError, near_match
from widedeep.features.encoder import Encoder
from widedeep.features.labels import Labels
from widedeep.features.parser import Parser
from widedeep.features.schema import DecimalMark, Schema
from widedeep.features.targets import decimal_of, read_targets, target_columns
from widedeep.features.tasks import LabelCounter
from widedeep.features.vocabulary import Census, Counter
from widedeep.kernels.hashing import draws
from widedeep.kernels.threads import map_ahead
from widedeep.messages import say
from widedeep.model.fingerprints import labelled_rows
from widedeep.training.spool import size_of

_SAMPLE_ROWS = {"auto": 200_000, "paper": 50_000}  # the search for crosses needs more than bins do
_SAMPLE_BYTES = 100e6


class Chunk(NamedTuple):
    keyed: Keyed
    targets: pl.DataFrame  # raw, since labels can be encoded only once all have been seen
    serials: Indices
    decimal: DecimalMark | None  # see `decimal_of`


@dataclass
class Survey:
    parser: Parser
    options: Options
    groups: tuple[Names, ...]  # the features that share each of the census's counters
    census: Census
    labels: Labels
    rows: int
    sample: tuple[Keyed, Targets]  # labelled rows from all over the data, in random order
    count_crosses: Callable[[Census, Encoder], None]  # over all the rows


def labelled(chunk: Chunk, labels: Labels, options: Options, schema: Schema) -> tuple[Keyed, Targets]:
    """The chunk's rows that have a label and some weight."""
    targets = read_targets(chunk.targets, labels, options, 0, schema, chunk.decimal)._replace(serials=chunk.serials)
    kept = labelled_rows(targets)
    if len(kept) == len(chunk.serials):
        return chunk.keyed, targets
    return compact(chunk.keyed.take(kept)), targets.take(kept)


def parse_chunks(
    frames: Iterable[pl.DataFrame], parser: Parser, options: Options, threads: int
) -> Iterator[tuple[pl.DataFrame, Chunk]]:
    rows = 0
    for frame, keyed in map_ahead(lambda frame: (frame, parser.frame(frame)), frames, threads):
        targets = frame.select(name for name in target_columns(options) if name in frame.columns)
        yield frame, Chunk(keyed, targets, np.arange(rows, rows + frame.height), decimal_of(frame, options))
        rows += frame.height


class Counts:
    """How often each value and each label occurs."""

    def __init__(self, schema: Schema, options: Options) -> None:
        self.groups = vocabulary_groups(schema, options)
        self.census = Census([Counter(pl.String()) for _ in self.groups], options.max_entries)
        self.labels, self.rows, self._options = LabelCounter(options), 0, options
        self._places = {f.name: (at, f) for kind in (schema.categories, schema.lists) for at, f in enumerate(kind)}

    def add(self, frame: pl.DataFrame, keyed: Keyed, parser: Parser, threads: int) -> None:
        def count(table: int) -> None:
            for at, feature in map(self._places.__getitem__, self.groups[table]):
                keys = keyed.items[span_positions(keyed.spans[:, at])] if feature.kind == "list" else keyed.keys[at]
                self.census.counters[table].add(keys, partial(parser.texts, frame, feature))

        self.labels.add(frame, decimal_of(frame, self._options))
        for _ in map_ahead(count, range(len(self.groups)), threads):
            pass
        self.census.trim()
        self.rows += frame.height

    def merge(self, other: "Counts") -> None:
        merge_census(self.census, other.census)
        self.labels.merge(other.labels)
        self.rows += other.rows


def merge_census(census: Census, other: Census) -> None:
    for counter, others in zip(census.counters, other.counters, strict=True):
        counter.merge(others.held())
    census.floor = max(census.floor, other.floor)
    census.trim()


def cross_census(encoder: Encoder, options: Options) -> Census:
    counters = [Counter(pl.Array(pl.Int32, len(cross.features))) for cross in encoder.encoding.crosses]
    return Census(counters, options.max_entries)


def count_crosses(census: Census, encoder: Encoder, chunks: Iterable[Chunk], threads: int) -> None:
    first = len(encoder.encoding.vocabularies)
    pieces = (piece for chunk in chunks for _, piece in encoder.pieces(chunk.keyed))
    for found in map_ahead(encoder.cross_keys, pieces, threads):
        for _ in map_ahead(lambda item: census.counters[item[0] - first].add(*item[1]), found.items(), threads):
            pass
        census.trim()


def conclude(
    counts: Counts,
    sampled: Chunk,
    labels: Labels,
    parser: Parser,
    options: Options,
    count_crosses: Callable[[Census, Encoder], None],
) -> Survey:
    sample, rows = labelled(sampled, labels, options, parser.schema), counts.rows
    if not len(sample[1].labels):
        raise WideDeepError(
            f"Too few of the {rows:,} rows have a label and a weight above 0. Pick those that do with `where`."
        )
    say(f"Read {rows:,} rows. {labels.describe()}")
    rows = round(rows * len(sample[1].labels) / len(sampled.serials))  # about how many can be learned from
    return Survey(parser, options, counts.groups, counts.census, labels, rows, sample, count_crosses)


def vocabulary_groups(schema: Schema, options: Options) -> tuple[Names, ...]:
    """The features that share each vocabulary, and so its embeddings."""
    names = [feature.name for feature in schema.categories + schema.lists]
    listed = [name for group in options.shared for name in group]
    for name in listed:
        if name not in names:
            raise WideDeepError(
                f"`shared` names {name!r}, which is not a category or a list.{near_match(name, names)} "
                "A column of ids can be named in `categorical`."
            )
        if listed.count(name) > 1:
            raise WideDeepError(f"`shared` names {name!r} twice. Put the columns that share a table in one group.")
    return (*filter(None, options.shared), *((name,) for name in names if name not in listed))


class Sampler:
    """Keeps the rows with the smallest hashes, which makes a uniform sample however the data is cut or sorted."""

    def __init__(self, options: Options) -> None:
        self._rows, self._seed, self._bar = _SAMPLE_ROWS[options.preset], options.seed, 1.0
        self._parts: list[tuple[Chunk, Doubles]] = []

    def expect(self, rows: int, size: int) -> None:
        """Given the rows and bytes of all the data, keep little more of any part of it than the sample will."""
        self._bar = min(1.1 * self._rows / max(rows, 1), 1.1 * _SAMPLE_BYTES / max(size, 1), 1)

    def add(self, chunk: Chunk) -> None:
        part = self._under_bar(chunk, draws(chunk.serials, self._seed, 1))
        if len(part[1]) or not self._parts:
            self._parts.append(part)
        if self._fullness() > 2:
            self._thin()

    def sample(self) -> Chunk:
        self._thin()
        chunks, hashes = zip(*self._parts, strict=True)
        keyed, frames, serials, decimals = zip(*chunks, strict=True)
        targets, decimal = pl.concat(frames, how="vertical_relaxed"), next(filter(None, decimals), None)
        whole = Chunk(Keyed.join(keyed), targets, np.concatenate(serials), decimal)
        return _take(whole, np.argsort(np.concatenate(hashes)))

    def _thin(self) -> None:
        if self._fullness() > 1:
            hashes = np.concatenate([hashes for _, hashes in self._parts])
            kept = int(len(hashes) / self._fullness())
            self._bar = np.partition(hashes, kept)[kept]
            self._parts = [part for part in starmap(self._under_bar, self._parts) if len(part[1])]

    def _under_bar(self, chunk: Chunk, hashes: Doubles) -> tuple[Chunk, Doubles]:
        kept = np.flatnonzero(hashes <= self._bar)
        return (chunk, hashes) if len(kept) == len(hashes) else (_take(chunk, kept), hashes[kept])

    def _fullness(self) -> float:
        rows = sum(len(hashes) for _, hashes in self._parts)
        return max(rows / self._rows, size_of(tuple(self._parts)) / _SAMPLE_BYTES)


def _take(chunk: Chunk, rows: Indices) -> Chunk:
    return Chunk(compact(chunk.keyed.take(rows)), chunk.targets[rows], chunk.serials[rows], chunk.decimal)
