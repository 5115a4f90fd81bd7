"""The one pass over the raw data: parse it, count its values, sample it, and keep the parsed rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices, Keyed, Targets, compact, span_positions
from widedeep.config import Names, Options
from widedeep.errors import WideDeepError, near_match
from widedeep.features.labels import LabelCounter, Labels
from widedeep.features.parser import Parser
from widedeep.features.schema import Schema
from widedeep.features.targets import read_targets, target_columns
from widedeep.features.vocabulary import Census, Counter
from widedeep.kernels.hashing import draws
from widedeep.kernels.threads import map_ahead
from widedeep.messages import say
from widedeep.model.fingerprints import labelled_rows
from widedeep.training.inheritance import Inheritance
from widedeep.training.spool import Spool, size_of

_SAMPLE_ROWS, _SAMPLE_BYTES = (
    {"auto": 200_000, "paper": 50_000},
    100e6,
)  # the search for crosses needs more than bins do


class Chunk(NamedTuple):
    keyed: Keyed
    targets: pl.DataFrame  # raw, since labels can be encoded only once all have been seen
    serials: Indices


@dataclass
class Survey:
    parser: Parser
    options: Options
    groups: tuple[Names, ...]  # the features that share each of the census's counters
    census: Census
    labels: Labels
    chunks: Spool[Chunk]
    rows: int
    sample: tuple[Keyed, Targets]  # labelled rows from all over the data, in random order

    def labelled(self, chunk: Chunk) -> tuple[Keyed, Targets]:
        return labelled(chunk, self.labels, self.options, self.parser.schema)


def labelled(chunk: Chunk, labels: Labels, options: Options, schema: Schema) -> tuple[Keyed, Targets]:
    """The chunk's rows that have a label and some weight."""
    targets = read_targets(chunk.targets, labels, options, 0, schema)._replace(serials=chunk.serials)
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
        yield frame, Chunk(keyed, targets, np.arange(rows, rows + frame.height))
        rows += frame.height


def survey(
    frames: Iterable[pl.DataFrame], parser: Parser, options: Options, threads: int, inherited: Inheritance | None
) -> Survey:
    schema = parser.schema
    groups = vocabulary_groups(schema, options)
    census = Census([Counter(pl.String()) for _ in groups], options.max_entries)
    if inherited:
        inherited.seed_values(census)
        frames = inherited.new_only(frames)
    label_counter, sampler = LabelCounter(options), _Sampler(_SAMPLE_ROWS[options.preset], options.seed)
    chunks, rows = Spool[Chunk](options.memory * 1e9 / 2), 0
    places = {f.name: (place, f) for kind in (schema.categories, schema.lists) for place, f in enumerate(kind)}

    def count(frame: pl.DataFrame, keyed: Keyed, table: int) -> None:
        for place, feature in map(places.__getitem__, groups[table]):
            keys = keyed.items[span_positions(keyed.spans[:, place])] if feature.kind == "list" else keyed.keys[place]
            census.counters[table].add(keys, partial(parser.texts, frame, feature))

    for frame, chunk in parse_chunks(frames, parser, options, threads):
        label_counter.add(frame)
        for _ in map_ahead(partial(count, frame, chunk.keyed), range(len(groups)), threads):
            pass
        census.trim()
        sampler.add(chunk)
        chunks.append(chunk)
        rows += frame.height
    labels = inherited.model.description.labels if inherited else label_counter.freeze()
    sample = labelled(sampler.sample(), labels, options, schema)
    if not len(sample[1].labels):
        raise WideDeepError(
            f"Too few of the {rows:,} rows have a label and a weight above 0. Pick those that do with `where`."
        )
    say(f"Read {rows:,} rows. {labels.describe()}")
    return Survey(parser, options, groups, census, labels, chunks, rows, sample)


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


class _Sampler:
    """Keeps the rows with the smallest hashes, which makes a uniform sample however the data is cut or sorted."""

    def __init__(self, rows: int, seed: int) -> None:
        self._rows, self._seed, self._bar = rows, seed, 1.0
        self._parts: list[tuple[Chunk, Doubles]] = []

    def add(self, chunk: Chunk) -> None:
        part = self._under_bar(chunk, draws(chunk.serials, self._seed, 1))
        if len(part[1]) or not self._parts:
            self._parts.append(part)
        if self._fullness() > 2:
            self._thin()

    def sample(self) -> Chunk:
        self._thin()
        chunks, hashes = zip(*self._parts, strict=True)
        keyed, frames, serials = zip(*chunks, strict=True)
        whole = Chunk(Keyed.join(keyed), pl.concat(frames, how="vertical_relaxed"), np.concatenate(serials))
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
    return Chunk(compact(chunk.keyed.take(rows)), chunk.targets[rows], chunk.serials[rows])
