"""What a column's name and values say about its role."""

import re

import numpy as np

from widedeep.batch import Doubles

SMALLEST_HASH = 1e15

_ID_WORDS = {
    *("id", "ids", "uid", "uuid", "guid", "hash", "key", "code", "no", "sku", "isbn", "zip", "zipcode", "postcode"),
}
_ENTITIES = (
    "user|item|customer|client|member|account|product|article|movie|song|video|ad|app|site|shop|store|seller|merchant"
    "|brand|category|session|device|query|order|invoice|publisher|advertiser|author|artist"
)
_ENTITY_NAME = re.compile(rf"(?:{_ENTITIES})(?:id|number)?|(?:campaign|row|group|page)id")
_COUNTING_WORDS = {"n", "num", "count", "cnt", "total", "sum", "mean", "avg", "per", "max", "min"}
_QUANTITY_WORDS = _COUNTING_WORDS | {
    *("price", "amount", "cost", "income", "salary", "revenue", "balance", "population", "size", "length", "area"),
    *("weight", "age", "year", "duration", "distance", "score", "views", "followers", "quantity", "seconds", "days"),
}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "created", "updated"}
_ROW_NAME = re.compile(r"|id|index|idx|row|rowid|rownumber|rownum|unnamed0|indexlevel0")

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W_]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u0f00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_SEPARATORS = "|;,"


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def named_as_id(name: str) -> bool:
    words = [word for word in words_of(name) if not word.isdigit()]
    if not words or not _COUNTING_WORDS.isdisjoint(words):
        return False
    return words[-1] in _ID_WORDS or words[0] == "id" or bool(_ENTITY_NAME.fullmatch("".join(words)))


def named_after_entity(name: str) -> bool:
    """Whether the name speaks of something that a log mentions again and again, such as a user."""
    return any(map(_ENTITY_NAME.fullmatch, words_of(name)))


def named_as_row_id(name: str) -> bool:
    return bool(_ROW_NAME.fullmatch("".join(words_of(name))))


def named_as_quantity(name: str) -> bool:
    return not _QUANTITY_WORDS.isdisjoint(words_of(name))


def named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words_of(name))


def valued_as_ids(values: Doubles) -> bool:
    """Whether whole numbers behave as names rather than as amounts.

    Neighbouring amounts are about equally common, apart from round ones, a cap and a default.
    An id's popularity says nothing about the next id's.
    """
    if values.max() < 100 or values.min() < -1:
        return False
    distinct, counts = np.unique(values, return_counts=True)
    middle = distinct[counts.cumsum().searchsorted(len(values) / 2)]
    if middle >= SMALLEST_HASH:
        return True
    are_years = distinct[-1] <= 2100 and middle >= 1800
    if are_years or len(distinct) < 8 or middle < (1000 if len(distinct) < 100 else 50):
        return False
    counts[[0, -1, int(counts.argmax())]] = 0
    last_digits = distinct[np.argsort(-counts, kind="stable")[:20]] % 10
    if (
        np.isin(last_digits, (0, 5, 9)).mean() >= 0.65
        or np.gcd.reduce(distinct.clip(0, SMALLEST_HASH).astype(np.int64)) > 1
    ):
        return False
    same_pairs = (counts * (counts - 1)).sum()
    neighbour_pairs = (counts[1:] * counts[:-1])[np.diff(distinct) == 1].sum()
    return bool(same_pairs >= 4 * counts.sum() and same_pairs >= 3 * neighbour_pairs)


def separator_of(cells: list[str]) -> str | None:
    """The separator, if these cells are lists. "Paris, France" is not one, and neither is a sentence."""
    distinct = set(cells)
    for separator in _SEPARATORS:
        share = sum(separator in cell for cell in cells) / len(cells)
        if share < (0.01 if separator == "|" else 0.05):
            continue
        lists = [[item.strip() for item in cell.split(separator)] for cell in distinct]
        items = [item for items in lists for item in items]
        words = sum(len(item.split()) for item in items) / len(items)
        if words > (6 if separator == "|" else 3):
            continue
        lengths = set(map(len, lists))
        recur = len(set(items)) < len(distinct) if len(lengths) == 1 else len(set(items)) <= len(items) / 2
        tight = words <= 1 and len(lengths) > 1 and not any(separator + " " in cell for cell in distinct)
        if separator == "|" or recur or tight or (words <= 1 and len(lengths) > 2):
            return separator
    return None


def mean_words(cells: list[str]) -> float:
    """Words in a cell, on average. In scripts without spaces a word is about two characters."""
    text = " ".join(cells)
    unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return max(len(text.split()), unspaced / 2) / len(cells)
