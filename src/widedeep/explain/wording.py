"""Counts, and a table's entries, in words."""

import math
from collections.abc import Sequence

import numpy as np

from widedeep.features.bins import MISSING_BIN
from widedeep.features.encoder import Encoder
from widedeep.features.vocabulary import Vocabulary


def counted(count: int, noun: str) -> str:
    """Such as "1 cross" or "1,200 crosses"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def condition(encoder: Encoder, vocabularies: Sequence[Vocabulary], feature: str, table: int, entry: int) -> str:
    """Such as `app=chess`, or for a bin `30 <= age < 40`."""
    if table < len(vocabularies):
        value = vocabularies[table].names[entry]
        return f"{feature} is missing" if value is None else f"{feature}={value}"
    if entry == MISSING_BIN:
        return f"{feature} is missing"
    scale = encoder.scales[[number.name for number in encoder.encoding.schema.numbers].index(feature)]
    ranks = np.flatnonzero(scale.bins[:-1, encoder.encoding.bins[table - len(vocabularies)][1]] == entry)
    edges = np.concatenate([[-math.inf], scale.edges, [math.inf]])
    return interval(feature, edges[ranks[0]], edges[ranks[-1] + 1])


def interval(feature: str, low: float, high: float) -> str:
    if math.isinf(low):
        return f"{feature} is present" if math.isinf(high) else f"{feature} < {high:.10g}"
    return f"{feature} >= {low:.10g}" if math.isinf(high) else f"{low:.10g} <= {feature} < {high:.10g}"
