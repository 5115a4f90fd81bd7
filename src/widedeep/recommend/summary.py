"""What `inspect` shows of a recommender."""

from typing import Any

import msgspec
import numpy as np

from widedeep.recommend.pipeline import Pipeline
from widedeep.recommend.storage import Description
from widedeep.store import FORMAT_VERSION


def summarise(description: Description, pipeline: Pipeline) -> dict[str, Any]:
    records, roles, encoding, ranker = pipeline.records, description.roles, description.encoding, pipeline.ranker
    tables = [table for table in (records.user_table, records.item_table) if table]
    logged = dict.fromkeys(filter(None, (roles.user, roles.item, roles.time, *roles.context)))
    wide = {p.slot.table: ranker.weights.wide[p.row + 1 : p.row + p.slot.size] for p in ranker.layout.wide}
    return {
        "format": FORMAT_VERSION,
        "task": "recommend",
        "rows": len(records.log.users),
        "users": len(records.users) - 1,
        "items": len(records.items) - 1,
        "context": list(records.request_columns),
        "left_out": list(roles.left_out),
        "roles": {feature.name: "text" if feature.words else feature.kind for feature in encoding.schema.features},
        "dropped": roles.of_items.dropped | roles.of_requests.dropped,
        "crosses": [
            {
                "columns": list(cross.features),
                "entries": len(ranker.encoder.tables[table]) - 1,
                "nonzero": int(np.count_nonzero(wide.get(table, 0))),
            }
            for table, cross in enumerate(encoding.crosses, len(encoding.vocabularies))
        ],
        "side_tables": {table.key: table.columns for table in tables},
        "retrieval": {
            "neighbours": sum(len(table.columns) for table in pipeline.retrieval.tables),
            "vectors_searched": len(pipeline.retrieval.vectors.searched),
            "index": "faiss" if len(pipeline.retrieval.vectors.centroids) else None,
        },
        "network": {
            "layers": list(ranker.layout.widths),
            "embedding_dim": ranker.layout.embedding_dim,
            "share_of_score": ranker.trust,
        },
        "held_out": description.held_out,
        "options": msgspec.json.decode(msgspec.json.encode(description.options)),
        "history": msgspec.to_builtins(list(description.history)),
        "contents": [
            f"The whole log, with raw ids: {len(records.log.users):,} rows of {', '.join(logged)}.",
            *(f"The side table for {t.key}: {t.frame.height:,} rows of {', '.join(t.frame.columns)}." for t in tables),
            "Each item's counts, neighbours and vector.",
        ],
    }
