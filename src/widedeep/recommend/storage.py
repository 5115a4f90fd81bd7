"""A recommender's parts as a description and named arrays, and back."""

import io
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

from widedeep.config import Options
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Encoding
from widedeep.features.side_tables import SideTable
from widedeep.model.description import Check
from widedeep.model.tensors import Tensors, checked_weights
from widedeep.network.layout import Layout
from widedeep.recommend.ids import IdTable
from widedeep.recommend.log import Log
from widedeep.recommend.pipeline import Pipeline
from widedeep.recommend.planning import pair_schema
from widedeep.recommend.ranker import Ranker
from widedeep.recommend.records import Records, Roles
from widedeep.recommend.retrieval import HALF_LIVES, Facts, Retrieval
from widedeep.recommend.segments import Segments
from widedeep.recommend.sparse import Sparse
from widedeep.recommend.vectors import Vectors


class Description(msgspec.Struct, frozen=True):
    kind: Literal["recommender"]
    options: Options
    columns: tuple[str, ...]  # of the log, in order
    roles: Roles
    encoding: Encoding
    layout: Layout
    trust: float  # the network's share of a score
    ridge: float  # of the vectors
    period: float
    now: float
    history: tuple[Check, ...]
    held_out: dict[str, float]


def pack(pipeline: Pipeline) -> Tensors:
    records, retrieval, ranker = pipeline.records, pipeline.retrieval, pipeline.ranker
    frames = {"users": records.users.names.to_frame(), "items": records.items.names.to_frame()}
    frames |= {"contexts": records.contexts} if records.roles.context else {}
    tensors = {name: _frame_bytes(frame) for name, frame in frames.items()}
    for name, table in (("user_table", records.user_table), ("item_table", records.item_table)):
        tensors |= {name: table.to_bytes()} if table else {}
    groups: dict[str, Any] = {
        "log": records.log,
        "facts": retrieval.facts,
        "ranker": ranker.weights,
        "segments": retrieval.segments.table,
    }
    for group, arrays in (groups | {f"table{n}": table for n, table in enumerate(retrieval.tables)}).items():
        tensors |= {f"{group}/{name}": array for name, array in arrays._asdict().items()}
    tensors |= {f"vectors/{name}": getattr(retrieval.vectors, name) for name in ("items", "searched", "centroids")}
    return tensors | ranker.encoder.tensors() | {"standard": ranker.standard, "segments/keys": retrieval.segments.keys}


def unpack(description: Description, tensors: Tensors, threads: int) -> Pipeline:
    """Kernels check no bounds, so all that they index by is checked here. Raises ValueError or LookupError."""

    def group(name: str, fields: tuple[str, ...]) -> list[np.ndarray]:
        return [tensors[f"{name}/{field}"] for field in fields]

    user_table, item_table = (
        SideTable.from_bytes(tensors[n]) if n in tensors else None for n in ("user_table", "item_table")
    )
    users, items = (IdTable(_read_frame(tensors[name]).to_series()) for name in ("users", "items"))
    contexts = _read_frame(tensors["contexts"]) if description.roles.context else pl.DataFrame()
    log, facts = Log(*group("log", Log._fields)), Facts(*group("facts", Facts._fields))
    rows, known, timed = len(log.users), len(facts.users), bool(description.period)
    for numbers, limit in ((log.users, len(users)), (log.items, known), (log.contexts, max(contexts.height, 1))):
        _require(_fits(numbers, "i4", rows) and (numbers.view(np.uint32) < limit).all(), "its log")
    _require(_fits(log.times, "f8", rows) and (np.diff(log.users) >= 0).all() and 0 < known <= len(items), "its log")
    shapes = (known,), (known, len(HALF_LIVES) * timed), (known, 2 * timed)
    _require(
        all(_fits(a, "f4", *shape) and (a >= 0).all() for a, shape in zip(facts, shapes, strict=True)), "its counts"
    )
    tables = [Sparse(*group(f"table{n}", Sparse._fields)) for n in range(2 + timed)]
    for table in tables:
        table.check(known, known)
    vectors, searched, centroids = group("vectors", ("items", "searched", "centroids"))
    width = vectors.shape[1]
    _require(_fits(vectors, "f4", known, width) and _fits(centroids, "f4", len(centroids), width), "its vectors")
    _require(_fits(searched, "i4", max(len(searched), 1)) and (searched.view(np.uint32) < known).all(), "its index")
    segments = Segments(tensors["segments/keys"], Sparse(*group("segments", Sparse._fields)))
    segments.table.check(len(segments.keys), known)
    search = Vectors(vectors, searched, centroids, description.ridge, threads)
    retrieval = Retrieval(tables, search, segments, facts, description.period, threads)
    records = Records(description.roles, log, users, items, contexts, user_table, item_table)
    return Pipeline(records, retrieval, _unpack_ranker(description, tensors), description.now, threads)


def _unpack_ranker(description: Description, tensors: Tensors) -> Ranker:
    encoding, layout, standard = description.encoding, description.layout, tensors["standard"]
    encoder, weights = Encoder.from_tensors(encoding, tensors), checked_weights(layout, tensors, "ranker/")
    _require(
        encoding.schema == pair_schema(description.roles) and _fits(standard, "f4", 2, standard.shape[1]), "its roles"
    )
    for slot in layout.slots:
        if slot.kind == "number":
            sound = slot.index < len(encoding.numbers) + standard.shape[1] and slot.size == 1
        else:
            table = (encoding.ids if slot.kind == "id" else encoding.lists)[slot.index].table
            sound = (slot.table, slot.size) == (table, len(encoder.tables[table]))
        _require(sound and not slot.counted, f"the input {slot.name!r}")
    return Ranker(encoder, standard, layout, weights, description.trust)


def _fits(array: np.ndarray, dtype: str, *shape: int) -> bool:
    return (array.dtype.str[1:], array.shape) == (dtype, shape) and bool(np.isfinite(array.sum()))


def _require(sound: object, part: str) -> None:
    if not sound:
        raise ValueError(f"there is a fault in {part}")


def _frame_bytes(frame: pl.DataFrame) -> np.ndarray:
    buffer = io.BytesIO()
    frame.rechunk().write_parquet(buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def _read_frame(stored: np.ndarray) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(stored.tobytes()))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(str(error)) from None
