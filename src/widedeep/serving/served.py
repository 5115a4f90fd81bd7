"""One version of the model, and what it answers. A request holds one of these from start to end."""

from collections import deque
from pathlib import Path
from typing import Any

import widedeep as wd
from widedeep.batch import Batch, Doubles
from widedeep.errors import WideDeepError
from widedeep.features.schema import Feature
from widedeep.model import Model
from widedeep.model.ranking import best_first, output_to_rank_by
from widedeep.release.dry_run import columns_of
from widedeep.serving import messages
from widedeep.serving.messages import Answer, Headers, Id, Refusal, Row, as_json, decode
from widedeep.serving.settings import Settings
from widedeep.store import Snapshot

MOST_JOINED_VALUES = 20_000_000
"""A context's lists count once for each candidate, since crosses and overrides repeat them."""

unknown_tallies: deque[list[tuple[str, int, int]]] = deque()
"""Each request's tallies, as `Model.unknown` gives them, until the metrics take it."""


class Served:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.model = wd.load(snapshot, threads=settings.threads, precision=settings.precision)
        self.version, self.name = snapshot.version, settings.name or Path(snapshot).stem
        self.columns: dict[str, tuple[Feature, bool]] = columns_of(self.model)
        self.settings = settings

    @property
    def scoring_model(self) -> Model:
        if not isinstance(self.model, Model):
            raise WideDeepError("This model recommends items, and does not score rows. Use /v1/recommend.")
        return self.model

    def score(self, rows: list[Row], context: Row | None, threads: int) -> Doubles:
        self.check_count(len(rows))
        if context and sum(map(_values_in, context.values())) * len(rows) > MOST_JOINED_VALUES:
            raise Refusal(413, f"The context's values times the candidates exceed {MOST_JOINED_VALUES:,}. Send fewer.")
        keyed, shared = self.scoring_model.parser.request(rows, context)
        return self.scoring_model.score(keyed, threads, shared, self._count_unknown)

    def check_count(self, rows: int) -> None:
        if rows > self.settings.max_rows:
            raise Refusal(413, f"The request has {rows:,} rows, and the limit is {self.settings.max_rows:,}. Split it.")

    def predict(self, body: bytes, headers: Headers, threads: int) -> Answer:
        scores = self.score(decode(body, messages.Predict).rows, None, threads)
        return as_json(messages.Scores((scores[:, 0] if scores.shape[1] == 1 else scores).tolist(), self.version))

    def rank(self, body: bytes, headers: Headers, threads: int) -> Answer:
        request = decode(body, messages.Rank)
        output = output_to_rank_by(self.scoring_model.description.labels, request.by)
        scores = self.score(request.candidates, request.context, threads)[:, output]
        order = best_first(scores, request.k)
        places = list(map(messages.Place, order.tolist(), scores[order].tolist()))
        return as_json(messages.Ranking(places, self.version))

    def recommend(self, body: bytes, headers: Headers, threads: int) -> Answer:
        request = decode(body, messages.Recommend)
        if request.user is None and request.history is None:
            raise WideDeepError('Send a "user", or a "history" of items.')
        self.check_count(max(request.k, len(request.candidates or ())))
        choices = {name: getattr(request, name) for name in request.__struct_fields__ if name not in ("user", "k")}
        users = [] if request.user is None else [request.user]
        table = self.model.recommend(users or None, request.k, **choices)
        self._count_unknown_ids(users, [*(request.history or ()), *(request.candidates or ())])
        items: Any = table.drop("user", "rank").to_dicts()
        return as_json(messages.Items(items, self.version))

    def describe(self) -> dict[str, Any]:
        """Only what a caller needs: nothing of the training data, and no paths."""
        labels = self.model.description.labels if isinstance(self.model, Model) else None
        return {
            "name": self.name,
            "version": self.version,
            "task": labels.task if labels else "recommend",
            "outputs": labels.names if labels else [],
            "columns": {
                name: {"kind": kind_of(feature), "required": required}
                for name, (feature, required) in self.columns.items()
            },
            "limits": {"body_bytes": self.settings.max_body, "rows": self.settings.max_rows},
        }

    def _count_unknown(self, batch: Batch) -> None:
        unknown_tallies.append(list(self.scoring_model.unknown(batch)))

    def _count_unknown_ids(self, users: list[Id], items: list[Id]) -> None:
        from widedeep.recommend.known import Role, unknown_ids

        sent: dict[Role, list[Id]] = {"user": users, "item": items}
        for role, ids in sent.items():
            if ids:
                column = getattr(self.model.options, role)
                unknown_tallies.append([(column, len(unknown_ids(self.model, role, ids)), len(ids))])


def kind_of(feature: Feature) -> str:
    return "time" if feature.part else "text" if feature.words else feature.kind


def _values_in(cell: Any) -> int:
    """About how many items a cell holds: text may be a delimited list."""
    return 1 + len(cell) // 4 if isinstance(cell, str) else len(cell) if isinstance(cell, list) else 1
