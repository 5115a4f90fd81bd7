"""Ranking: one context, many candidates."""

from collections.abc import Mapping
from numbers import Integral, Number
from typing import Any

import numpy as np

from widedeep.batch import Doubles, Indices, Keyed
from widedeep.data.source import Data, open_source
from widedeep.errors import WideDeepError, first_few, near_match
from widedeep.features.labels import Labels
from widedeep.features.parser import Parser, Row
from widedeep.model.reading import frame_rows


def read_request(parser: Parser, context: Row | None, candidates: Data) -> list[tuple[Keyed, frozenset[str]]]:
    """The candidates laid over the context, in parts, each with the features that the context alone settles."""
    if not isinstance(context, Mapping | None):
        raise WideDeepError(f"The context is a {type(context).__name__}. Give a dict from column to value, or None.")
    if isinstance(candidates, list | tuple) and (not candidates or isinstance(candidates[0], Mapping)):
        rows: Any = candidates
        return [parser.request(rows, context)]
    wanted = [*parser.required, *parser.optional]
    try:
        source = open_source(candidates, expected=wanted)
    except WideDeepError as error:
        if not (isinstance(candidates, list | tuple) and isinstance(candidates[0], str | Number)):
            raise
        # Text is taken for paths, as everywhere. To guess that it is ids would turn a mistyped path into scores.
        lacking = [name for name in parser.required if name not in (context or {})] or wanted[:1]
        example = ", ".join(f"{name!r}: ..." for name in lacking)
        raise WideDeepError(
            f"Each candidate is a row, such as {{{example}}}, and {candidates[0]!r} is a bare value. "
            "Put each in a dict." + f" If it is a path: {error}" * isinstance(candidates[0], str)
        ) from None
    columns = [name for name in wanted if name in source.columns] or source.columns
    return [parser.request(frame, context) for frame in source.frames(columns, frame_rows(len(columns)))]


def output_to_rank_by(labels: Labels, by: str | None) -> int:
    """The column of the scores that orders candidates. Labels have a first one; classes do not."""
    names = labels.names
    if by is None and labels.task != "multiclass":
        return 0
    if str(by) not in names:
        known = first_few([*map(repr, names)], 12)
        hint = "" if by is None else near_match(str(by), names)
        raise WideDeepError(f"Say which score to rank by, with `by`: one of {known}.{hint}")
    return names.index(str(by))


def best_first(scores: Doubles, k: int | None) -> Indices:
    """The places of the `k` highest scores. Ties keep their order."""
    if k is not None and (not isinstance(k, Integral) or k < 0):
        raise WideDeepError(f"`k` is {k!r}. Give a whole number of 0 or more, or None for every candidate.")
    return np.argsort(-scores, kind="stable")[:k]
