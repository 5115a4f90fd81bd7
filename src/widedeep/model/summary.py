"""What `inspect` shows."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from widedeep.explain.wording import counted
from widedeep.features.encoder import Encoder
from widedeep.features.parser import Parser
from widedeep.features.side_tables import SideTable
from widedeep.model.description import Description
from widedeep.network.layout import Layout
from widedeep.network.weights import Weights
from widedeep.store import FORMAT_VERSION


def summarise(description: Description, parser: Parser, encoder: Encoder, weights: Weights) -> dict[str, Any]:
    encoding, layout, labels = description.encoding, description.layout, description.labels
    sizes = {", ".join(names): len(encoder.tables[table]) - 1 for table, names in enumerate(encoding.vocabularies)}
    crosses = summarise_crosses(encoder, layout, weights)
    contents = [f"{counted(sum(sizes.values()), 'raw value')} of categories and lists, each with its count."]
    if crosses:
        contents.append("Which of those values occurred together in each cross, and how often.")
    if layout.counted:
        contents.append("Each value's sum of labels. For a value seen once, that is its row's label.")
    if encoder.scales:
        contents.append("Up to 1,024 quantiles of each number.")
    contents += side_table_contents(parser.side_tables)
    return {
        "format": FORMAT_VERSION,
        "task": labels.task,
        "label": labels.columns,
        "classes": labels.classes,
        "rows": description.rows,
        "roles": summarise_roles(encoder),
        "dropped": encoding.schema.dropped,
        "vocabularies": sizes,
        "crosses": crosses,
        "side_tables": {table.key: table.columns for table in parser.side_tables},
        "network": {
            "layers": list(layout.widths),
            "embedding_dim": layout.embedding_dim,
            "embeddings": len(weights.embeddings),
            "wide_weights": weights.wide.size,
            "wide_nonzero": int(np.count_nonzero(weights.wide)),
        },
        "options": msgspec.json.decode(msgspec.json.encode(description.options)),
        "history": msgspec.to_builtins(list(description.history)),
        "contents": contents,
    }


def summarise_roles(encoder: Encoder) -> dict[str, str]:
    return {feature.name: "text" if feature.words else feature.kind for feature in encoder.encoding.schema.features}


def summarise_crosses(encoder: Encoder, layout: Layout, weights: Weights) -> list[dict[str, Any]]:
    wide = {placed.slot.table: weights.wide[placed.row + 1 : placed.row + placed.slot.size] for placed in layout.wide}
    return [
        {
            "columns": list(cross.features),
            "entries": len(encoder.tables[table]) - 1,
            "nonzero": int(np.count_nonzero(wide[table].any(1))) if table in wide else 0,
            "searched": cross.searched,
        }
        for table, cross in enumerate(encoder.encoding.crosses, len(encoder.encoding.vocabularies))
    ]


def side_table_contents(tables: Sequence[SideTable]) -> list[str]:
    return [
        f"The side table for {table.key}: {counted(table.frame.height, 'row')} of {', '.join(table.frame.columns)}."
        for table in tables
    ]
