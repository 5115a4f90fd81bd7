"""What `inspect` shows of a recommender."""

from typing import Any

import msgspec

from widedeep.explain.wording import counted
from widedeep.model.summary import side_table_contents, summarise_crosses, summarise_roles
from widedeep.recommend.pipeline import Pipeline
from widedeep.recommend.storage import Description
from widedeep.store import FORMAT_VERSION


def summarise(description: Description, pipeline: Pipeline) -> dict[str, Any]:
    records, roles, ranker = pipeline.records, description.roles, pipeline.ranker
    logged = dict.fromkeys(filter(None, (roles.user, roles.item, roles.time, *roles.context)))
    return {
        "format": FORMAT_VERSION,
        "task": "recommend",
        "rows": len(records.log.users),
        "users": len(records.users) - 1,
        "items": len(records.items) - 1,
        "context": list(records.request_columns),
        "left_out": list(roles.left_out),
        "roles": summarise_roles(ranker.encoder),
        "dropped": roles.of_items.dropped | roles.of_requests.dropped,
        "crosses": summarise_crosses(ranker.encoder, ranker.layout, ranker.weights),
        "side_tables": {key: table.columns for key, table in records.tables.items()},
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
            f"The whole log, with raw ids: {counted(len(records.log.users), 'row')} of {', '.join(logged)}.",
            *side_table_contents([*records.tables.values()]),
            "Each item's counts, neighbours and vector.",
        ],
    }
