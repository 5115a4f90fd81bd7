"""What users can do with a trained model."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
import numpy as np
import polars as pl

from widedeep import store
from widedeep.batch import UNKNOWN, Batch, Doubles, Keyed, span_positions
from widedeep.config import Options, Precision, parse_options
from widedeep.data.output import check_output, mode_of
from widedeep.data.source import Data, Source
from widedeep.errors import WideDeepError
from widedeep.explain.wording import counted
from widedeep.features.encoder import Encoder
from widedeep.features.parser import Parser, Row
from widedeep.features.targets import read_targets, target_columns
from widedeep.features.vocabulary import Vocabulary
from widedeep.kernels.threads import cores, map_ahead
from widedeep.model.assessment import Assessment, Scored
from widedeep.model.description import Description
from widedeep.model.fingerprints import Hasher, read_prints
from widedeep.model.ranking import best_first, output_to_rank_by, read_request
from widedeep.model.reading import check_overlap, column_names, open_for, open_like, refreshed
from widedeep.model.summary import summarise
from widedeep.model.tensors import Archive, Tensors, is_archived, pack, read_vocabularies, unpack, writable
from widedeep.network.losses import activate
from widedeep.network.scorer import Scorer, is_paired
from widedeep.network.weights import Weights

if TYPE_CHECKING:
    from widedeep.torch import WideAndDeep

_MOST_RECORDS = 10_000  # longer lists of dicts are read as frames


class Model:
    """Get one from `widedeep.train` or `widedeep.load`. It never changes, so many threads may use it at once."""

    def __init__(
        self,
        description: Description,
        parser: Parser,
        encoder: Encoder,
        weights: Weights,
        archive: Archive,
        sources: Sequence[Path] = (),
        mode: int = 0o666,
        threads: int | None = None,
        precision: Precision = "float32",
    ) -> None:
        """`archive` has what scoring does not need: the optimisers' state, and the vocabularies' values."""
        self.description, self.parser, self.encoder, self.weights = description, parser, encoder, weights
        self.archive, self.sources, self.mode = archive, [path.resolve() for path in sources], mode
        self.threads = threads or description.options.threads or cores()
        self.precision, self.scorer = precision, Scorer(description.layout, weights, is_paired(precision))
        self._variants: dict[tuple[int | None, Precision | None], Model] = {}

    @property
    def options(self) -> Options:
        return self.description.options

    @property
    def classes(self) -> list[str]:
        """The classes that the columns of a multiclass model's scores stand for. Otherwise, the labels."""
        return self.description.labels.names

    def predict(
        self,
        data: Data,
        *,
        threads: int | None = None,
        precision: Precision | None = None,
        cluster: Any = None,
        **reading: Any,
    ) -> Doubles:
        """One score for each row, in order; [rows, outputs] for several classes or labels.

        With `cluster`, a Dask client or a scheduler's address, its workers read and score the files.
        """
        if threads is not None and cluster is not None:
            raise WideDeepError("On a `cluster`, the workers' own threads do the scoring. Leave `threads` out.")
        if threads is not None or precision is not None:
            return self._variant(threads, precision).predict(data, cluster=cluster, **reading)
        if cluster is not None:
            frames = self.predict_frames(data, cluster=cluster, **reading)
            scores = np.concatenate([frame.to_numpy(order="c") for frame in frames])
        elif isinstance(data, list) and 0 < len(data) <= _MOST_RECORDS and isinstance(data[0], Mapping) and not reading:
            scores = self.score(self.parser.records(data), self.threads)
        else:
            frames = open_for(self.open(data, reading), self.parser, threads=self.threads)
            scores = np.concatenate([scores for _, scores in self._score_frames(frames)])
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def rank(
        self,
        context: Row | None,
        candidates: Data,
        k: int | None = None,
        *,
        by: str | None = None,
        threads: int | None = None,
        precision: Precision | None = None,
    ) -> pl.DataFrame:
        """The best `k` candidates, best first: `index` (in the candidates) and `score`. Ties keep their order.

        Scores are those of `predict` on each candidate laid over the context, whose share is computed once.
        With several outputs, `by` names the label (by default the first) or the class to rank by.
        """
        if threads is not None or precision is not None:
            return self._variant(threads, precision).rank(context, candidates, k, by=by)
        output, parts = output_to_rank_by(self.description.labels, by), read_request(self.parser, context, candidates)
        scores = np.concatenate([self.score(keyed, self.threads, shared)[:, output] for keyed, shared in parts])
        order = best_first(scores, k)
        return pl.DataFrame([pl.Series("index", order), pl.Series("score", scores[order])])

    def predict_frames(
        self, data: Data, keep: Sequence[str] = (), *, cluster: Any = None, **reading: Any
    ) -> Iterator[pl.DataFrame]:
        """Stream the scores, each frame with the `keep` columns beside them as they were written."""
        names = ["score"] if len(self.classes) == 1 else [f"score_{name}" for name in self.classes]
        keep = column_names(keep)
        if clashes := set(keep) & set(names):
            raise WideDeepError(f"`keep` names {clashes.pop()!r}, which is the name of the scores. Rename that column.")
        if cluster is not None:
            return import_module("widedeep.integrations.dask").predict_frames(cluster, self, data, keep, reading)
        scored = self._score_frames(open_for(self.open(data, reading, keep), self.parser, keep, threads=self.threads))
        return (
            pl.DataFrame([*map(frame.get_column, keep), *map(pl.Series, names, scores.T)]) for frame, scores in scored
        )

    def evaluate(self, data: Data, *, cluster: Any = None, **reading: Any) -> dict[str, Any]:
        """The task's metrics, the count of "unlabelled" rows, and each feature's rate of "unknown" values."""
        if cluster is not None:
            return import_module("widedeep.integrations.dask").assess(cluster, self, data, reading).result()
        source = self.open(data, reading)
        return Assessment(self.description.labels, self.options.group in source.columns, self.scored(source)).result()

    def open(self, data: Data, reading: Mapping[str, Any], keep: Sequence[str] = ()) -> Source:
        """Open rows to score."""
        return open_like(self.options, data, reading, [*self.description.columns, *self.parser.optional, *keep])

    def scored(self, source: Source) -> Iterator[Scored]:
        """Labelled rows, a frame at a time, as `evaluate` measures them."""
        untimed = msgspec.structs.replace(self.options, time=None)

        def score(frame: pl.DataFrame) -> Scored:
            tallies: list[tuple[str, int, int]] = []
            scores = self.score(self.parser.frame(frame), self.threads, watch=lambda b: tallies.extend(self.unknown(b)))
            targets = read_targets(frame, self.description.labels, untimed, 0)
            return Scored(scores, targets._replace(labels=self.in_units(targets.labels)), tallies)

        frames = open_for(source, self.parser, untimed.label, target_columns(untimed), self.threads)
        return map_ahead(score, frames, self.threads)

    def score(
        self,
        keyed: Keyed,
        threads: int,
        shared: frozenset[str] = frozenset(),
        watch: Callable[[Batch], None] | None = None,
    ) -> Doubles:
        """[rows, outputs] for parsed rows, in which the `shared` features are constant. `watch` sees each batch."""
        parts = []
        for _, piece in self.encoder.pieces(keyed):
            batch = self.encoder.encode(piece)
            parts.append(self.scorer.logits(batch, threads, shared))
            if watch:
                watch(batch)
        logits = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self.options.negatives_kept < 1:
            logits += math.log(self.options.negatives_kept)
        return self.in_units(activate(logits, self.description.labels.task))

    def in_units(self, values: np.ndarray) -> np.ndarray:
        """Outputs or labels, [rows, outputs], as the user wrote them: regression is learned on standardised ones."""
        labels = self.description.labels
        return values * np.array(labels.scale) + labels.center if labels.task == "regression" else values

    def unknown(self, batch: Batch) -> Iterator[tuple[str, int, int]]:
        """For each category and list: its name, how many of its values are unknown, and how many it has."""
        schema = self.parser.schema
        missed = (batch.ids[:, : len(schema.categories)] == UNKNOWN).sum(0).tolist()
        for feature, count in zip(schema.categories, missed, strict=True):
            yield feature.name, count, batch.rows
        for index, feature in enumerate(schema.lists):
            items = batch.items[span_positions(batch.spans[:, index])]
            yield feature.name, int((items == UNKNOWN).sum()), len(items)

    def share_seen(self, data: Data, **reading: Any) -> float:
        """About what share of these rows the model, or one that it was warm-started from, has learned."""
        hasher = Hasher(self.parser, self.description.labels, self.options)
        return hasher.overlap(self.open(data, reading), read_prints(self.archive)).share

    def with_tables(
        self,
        user_table: Data | None = None,
        item_table: Data | None = None,
        *,
        encoding: str = "utf-8",
        check: bool = True,
    ) -> "Model":
        """A copy with fresh side tables, which needs no retraining. With `check`, they must share ids with the old."""
        tables, paths = {table.key: table for table in self.parser.side_tables}, list[Path]()
        for option, key, data in (
            ("user_table", self.options.user, user_table),
            ("item_table", self.options.item, item_table),
        ):
            if data is not None:
                fresh, read = refreshed(tables.get(key or ""), data, option, encoding)
                if check:
                    check_overlap(fresh, tables[fresh.key], option)
                tables[fresh.key], paths = fresh, paths + read
        parts = self.description, Parser(self.parser.schema, list(tables.values())), self.encoder, self.weights
        return Model(
            *parts, self.archive, self.sources + paths, self.mode & mode_of(paths), self.threads, self.precision
        )

    def forget(self, users: Any) -> NoReturn:
        raise WideDeepError(
            "Only a recommender can `forget` users. A model trained with a `label` holds their rows in its weights, "
            "counts and crosses. Train afresh without them: `where` can leave them out."
        )

    def vocabularies(self) -> list[Vocabulary]:
        """The values and counts of each vocabulary, and then of each cross."""
        return read_vocabularies(self.encoder, self.archive)

    def recommend(self, users: Any = None, k: int = 10, **choices: Any) -> pl.DataFrame:
        """Each user's best items: user, item, rank, score. The model must have been trained with `user` and `item`."""
        return pl.concat(self.recommend_frames(users, k, **choices))

    def recommend_frames(self, users: Any = None, k: int = 10, **choices: Any) -> Iterator[pl.DataFrame]:
        """The same, a user at a time."""
        return import_module("widedeep.recommend.labelled").recommend_frames(self, users, k, **choices)

    def explain(self, data: Data, **reading: Any) -> pl.DataFrame:
        """Each feature's and cross's contribution to each row's logit. With "bias", a row sums to the logit."""
        return import_module("widedeep.explain.contributions").explain(self, data, **reading)

    def importance(self, data: Data, **reading: Any) -> pl.DataFrame:
        """The features and crosses, by how far they move these rows' logits."""
        return import_module("widedeep.explain.contributions").importance(self, data, **reading)

    def rules(self, k: int | None = 50, min_rows: int | None = None, allow: Sequence[str] = ()) -> pl.DataFrame:
        """What the model memorised, strongest first: rule, rows, rate, lift, weight."""
        return import_module("widedeep.explain.rules").rules(self, k, min_rows, allow)

    def embeddings(self, feature: str) -> pl.DataFrame:
        """Each value of a category or list, with its embedding."""
        return import_module("widedeep.explain.embeddings").embeddings(self, feature)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one ONNX graph from raw columns to scores. Needs the `onnx` extra."""
        import_module("widedeep.integrations.onnx").export(self, path)

    def to_torch(self) -> "WideAndDeep":
        """The network as a PyTorch module, with these weights. Needs the `torch` extra."""
        return import_module("widedeep.torch").from_model(self)

    def _repr_html_(self) -> str:
        return import_module("widedeep.report.notebook").summary_html(self)

    def describe(self) -> dict[str, Any]:
        """Roles, vocabulary sizes, crosses, options and history, as plain values."""
        return summarise(self.description, self.parser, self.encoder, self.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It is no more widely readable than the data that the model came from."""
        check_output(path, self.sources)
        history = tuple(msgspec.structs.replace(check, seconds=None) for check in self.description.history)
        store.write(path, msgspec.structs.replace(self.description, history=history), self._tensors(), self.mode)

    def __reduce__(self) -> tuple[Any, ...]:
        described = msgspec.json.encode(self.description)
        return _unpickle, (described, self._tensors(), self.mode, self.threads, self.precision)

    def __repr__(self) -> str:
        labels, encoding = self.description.labels, self.description.encoding
        sizes = f"{counted(len(encoding.schema.features), 'feature')}, {counted(len(encoding.crosses), 'cross')}"
        return f"<widedeep.Model: {labels.task} on {', '.join(labels.columns)}, {sizes}>"

    def _variant(self, threads: int | None, precision: Precision | None) -> "Model":
        """This model, scoring in another way. It shares all but the packed layers."""
        if (threads, precision) not in self._variants:
            parts = self.description, self.parser, self.encoder, self.weights, self.archive, self.sources, self.mode
            count = parse_options({"threads": threads}).threads or self.threads
            self._variants[threads, precision] = Model(*parts, count, precision or self.precision)
        return self._variants[threads, precision]

    def _tensors(self) -> Tensors:
        return pack(self.parser, self.encoder, self.weights) | dict(self.archive)

    def _score_frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Doubles]]:
        return map_ahead(
            lambda frame: (frame, self.score(self.parser.frame(frame), self.threads)), frames, self.threads
        )


def load(path: str | os.PathLike[str]) -> Model:
    return restore(store.File(path, is_archived), cores(), "float32")


def restore(file: store.File, threads: int, precision: Precision) -> Model:
    description = file.description(Description)
    with file.checking():
        parts = unpack(description, file.tensors)
    return Model(description, *parts, file.rest, mode=mode_of([file.path]), threads=threads, precision=precision)


def _unpickle(described: bytes, tensors: Tensors, mode: int, threads: int, precision: Precision) -> Model:
    description, tensors = msgspec.json.decode(described, type=Description), writable(tensors)
    archive = {name: array for name, array in tensors.items() if is_archived(name)}
    return Model(description, *unpack(description, tensors), archive, mode=mode, threads=threads, precision=precision)
