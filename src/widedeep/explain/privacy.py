"""Which values may be shown. Rules and reports get passed around, so none should be about one person."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from widedeep.features.vocabulary import Vocabulary

if TYPE_CHECKING:
    from widedeep.model import Model

MIN_ROWS = 30
"""By default, nothing is said about fewer rows than this."""

MOST_VALUES = 2000
"""A category with more values than this is taken for an id, whatever its name."""

_FEW_VALUES = 50  # `user_country` or `device` with no more than this is a trait, not an id
_PERSON = (
    "user|uid|customer|cust|client|member|visitor|account|person|patient|student|employee|subscriber|buyer|shopper"
    "|player|author|owner|driver|household|session|cookie|login|email|mail|phone|ip|ssn|surname|lastname|fullname"
)
_NAMES_A_PERSON = re.compile(rf"({_PERSON})s? ?(id|key|no|number|name|hash|address)?|(first |last |full )?name")
_MENTIONS_A_PERSON = re.compile(rf"\b({_PERSON}|device|uuid|guid)s?(id|name)?\b")
_ADDRESS = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
_USERS_A_VALUE = 5  # a column of the user table with fewer than this, on average, tells users apart


def personal_features(model: "Model", vocabularies: Sequence[Vocabulary]) -> set[str]:
    """The categories and lists whose values may stand for people: those declared so, and those that look it."""
    options, encoding = model.options, model.encoder.encoding
    features = {feature.name: feature for feature in encoding.schema.features}
    telling = {options.user, options.group}
    for table in model.parser.side_tables:
        if table.key == options.user:
            telling |= {cells.name for cells in table.frame if cells.n_unique() * _USERS_A_VALUE > len(cells)}
    of_items = {options.item, *(c for t in model.parser.side_tables if t.key == options.item for c in t.columns)}

    def is_personal(name: str, values: Vocabulary) -> bool:
        feature, size = features[name], len(values.keys) - 1
        if feature.column in telling and (
            feature.kind == "category" or feature.column in (options.user, options.group)
        ):
            return not feature.part
        if feature.column in of_items or feature.part or feature.words:
            return False
        words = _words(name)
        return bool(
            _NAMES_A_PERSON.fullmatch(words)
            or (size > _FEW_VALUES and _MENTIONS_A_PERSON.search(words))
            or (size > MOST_VALUES and feature.kind == "category")
            or values.names.head(100).str.contains(_ADDRESS).any()
        )

    personal: set[str] = set()
    for names, values in zip(encoding.vocabularies, vocabularies, strict=False):
        if any(is_personal(name, values) for name in names):  # features that share a table hold the same ids
            personal.update(names)
    numbers = (feature.name for feature in encoding.schema.numbers)
    declared = options.user, options.group
    return personal | {name for name in numbers if name in declared or _NAMES_A_PERSON.fullmatch(_words(name))}


def safe_rows(model: "Model", vocabularies: Sequence[Vocabulary]) -> int:
    """So many training rows cannot all be one user's, or one group's, where the model has counted those."""
    members, rows = model.encoder.encoding.members, MIN_ROWS
    for name in (model.options.user, model.options.group):
        if name in members and members[name][2] < len(vocabularies):
            values = vocabularies[members[name][2]]
            rows = max(rows, round(values.counts[values.names.is_not_null().to_numpy()].max(initial=0)) + 1)
    return rows


def _words(name: str) -> str:
    """`customerID` and `customer_id` as "customer id"."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
