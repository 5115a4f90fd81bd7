"""Embeddings as a table."""

from typing import TYPE_CHECKING

import polars as pl

from widedeep.errors import WideDeepError, near_match

if TYPE_CHECKING:
    from widedeep.model import Model


def embeddings(model: "Model", feature: str) -> pl.DataFrame:
    """value, count, embedding: each value that the model knows, commonest first. A missing value is null."""
    places = {placed.slot.name: placed for placed in model.description.layout.embedded}
    if feature not in places:
        raise WideDeepError(
            f"There is no embedding for {feature!r}.{near_match(str(feature), places)} Categories and lists that feed "
            f"the deep part have one: {', '.join(list(places)[:20]) or 'none in this model'}."
        )
    slot, row, *_ = places[feature]
    vocabulary = model.vocabularies()[slot.table]
    return pl.DataFrame(
        {
            "value": vocabulary.names[1:],
            "count": vocabulary.counts[1:].round().astype(int),
            "embedding": model.weights.embeddings[row + 1 : row + slot.size].copy(),
        }
    )
