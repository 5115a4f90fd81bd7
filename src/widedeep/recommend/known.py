"""The users and items that a model knows, be it a recommender or a model of labelled rows."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

from widedeep.model import Model
from widedeep.recommend.ids import IdTable, listed
from widedeep.recommend.recommender import Recommender

Role = Literal["user", "item"]
_GATHERED: WeakKeyDictionary[Model, dict[Role, IdTable]] = WeakKeyDictionary()


def known_ids(model: Model | Recommender, role: Role) -> IdTable:
    if isinstance(model, Recommender):
        return model.pipeline.records.users if role == "user" else model.pipeline.records.items
    gathered = _GATHERED.setdefault(model, {})
    if role not in gathered:
        gathered[role] = _gather(model, getattr(model.options, role))
    return gathered[role]


def unknown_ids(model: Model | Recommender, role: Role, ids: list[Any]) -> list[Any]:
    numbers = known_ids(model, role).numbers(listed(ids, role))
    return [each for each, number in zip(ids, numbers.tolist(), strict=True) if not number]


def _gather(model: Model, column: str) -> IdTable:
    """The ids of the side table, then the vocabulary's others."""
    ids = IdTable.empty(column)
    for table in model.parser.side_tables:
        if table.key == column:
            ids = ids.extended(table.frame[column])
    for names, vocabulary in zip(model.description.encoding.vocabularies, model.vocabularies(), strict=False):
        if column in names:
            ids = ids.extended(vocabulary.names)
    return ids
