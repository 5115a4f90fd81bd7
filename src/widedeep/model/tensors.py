"""A model's parts as named arrays, and back."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError
from widedeep.features.encoder import Encoder
from widedeep.features.parser import Parser
from widedeep.features.side_tables import SideTable
from widedeep.features.vocabulary import Vocabulary
from widedeep.model.description import Description
from widedeep.network.layout import Layout
from widedeep.network.weights import Weights

Tensors = dict[str, np.ndarray]
Archive = Mapping[str, np.ndarray]
"""What scoring does not need. A loaded model reads an array from its file each time that it is asked for one."""


def is_archived(name: str) -> bool:
    """Whether scoring can do without this array."""
    return name.startswith(("training/", "names/", "counts/"))


def pack(parser: Parser, encoder: Encoder, weights: Weights) -> Tensors:
    tables = {f"side/{index}": table.to_bytes() for index, table in enumerate(parser.side_tables)}
    return weights._asdict() | encoder.tensors() | tables


def unpack(description: Description, tensors: Tensors) -> tuple[Parser, Encoder, Weights]:
    """Kernels check no bounds, so all that they index by is checked here. Raises ValueError or LookupError."""
    encoding, layout = description.encoding, description.layout
    encoder = Encoder.from_tensors(encoding, tensors)
    columns = {"id": encoding.ids, "list": encoding.lists, "number": encoding.numbers}
    for slot in layout.slots:
        table = columns[slot.kind][slot.index].table
        if (slot.table, slot.size) != (table, len(encoder.tables[table]) if table >= 0 else 1):
            raise ValueError(f"the input {slot.name!r} does not fit its table")
    weights = checked_weights(layout, tensors)
    if (layout.task, layout.outputs) != (description.labels.task, description.labels.outputs):
        raise ValueError("its outputs do not fit its labels")
    tables = [SideTable.from_bytes(tensors[f"side/{index}"]) for index in range(description.side_tables)]
    return Parser(encoding.schema, tables), encoder, weights


def checked_weights(layout: Layout, tensors: Tensors, prefix: str = "") -> Weights:
    weights = Weights(*(tensors[prefix + name] for name in Weights._fields))
    for name, array in weights._asdict().items():
        if (array.dtype, array.shape) != (np.float32, layout.shapes[name]) or not np.isfinite(array.sum()):
            raise ValueError(f"the array {name!r} has the wrong shape, or is not finite")
    return weights


def writable(tensors: Tensors) -> Tensors:
    """Unpickled arrays may be read-only, for which kernels would compile a second time."""
    return {name: np.require(array, requirements=["C", "W"]) for name, array in tensors.items()}


def vocabulary_tensors(vocabularies: Sequence[Vocabulary]) -> Tensors:
    tensors = {f"counts/{table}": each.counts for table, each in enumerate(vocabularies)}
    return tensors | {f"names/{table}": each.names_as_bytes() for table, each in enumerate(vocabularies)}


def read_vocabularies(encoder: Encoder, archive: Archive) -> list[Vocabulary]:
    vocabularies = []
    try:
        for table in range(len(encoder.encoding.vocabularies) + len(encoder.encoding.crosses)):
            keys, counts = encoder.tables[table], archive[f"counts/{table}"]
            names = Vocabulary.names_from_bytes(archive[f"names/{table}"])
            if not counts.shape == names.shape == keys.shape:
                raise ValueError(f"table {table} has the wrong size")
            vocabularies.append(Vocabulary(keys, counts, names))
    except (ValueError, LookupError, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise WideDeepError(f"The model's vocabularies are damaged ({error}). Copy it again, or train again.") from None
    return vocabularies
