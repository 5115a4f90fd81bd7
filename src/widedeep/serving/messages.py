"""What requests and answers hold. These types check the requests, and describe them in /openapi.json."""

from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec

from widedeep.errors import WideDeepError

Row = dict[str, Any]
Id = str | int | float
Natural = Annotated[int, msgspec.Meta(ge=0)]
Headers = dict[bytes, bytes]


class Refusal(WideDeepError):
    """A request that gets another status than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Answer(NamedTuple):
    body: bytes
    status: int = 200
    content_type: bytes = b"application/json"


def as_json(value: Any, status: int = 200) -> Answer:
    return Answer(msgspec.json.encode(value), status)


class Predict(msgspec.Struct, forbid_unknown_fields=True):
    """Score each row."""

    rows: list[Row]


class Rank(msgspec.Struct, forbid_unknown_fields=True):
    """Order the candidates, each laid over the context. `by` names the label or class to order them by."""

    candidates: list[Row]
    context: Row | None = None
    k: Natural | None = None
    by: str | None = None


class Recommend(msgspec.Struct, forbid_unknown_fields=True):
    """The best items for a user or a history. `seen` lets in those they have; `keep` adds the item table's columns."""

    user: Id | None = None
    k: Annotated[int, msgspec.Meta(ge=1)] = 10
    history: list[Id] | None = None
    context: Row | None = None
    candidates: list[Id] | None = None
    allow: list[Id] | None = None
    deny: list[Id] | None = None
    seen: bool = False
    keep: list[str] = []


class Scores(msgspec.Struct):
    scores: list[float | list[float]]
    version: str


class Place(msgspec.Struct, gc=False):
    index: int
    score: float


class Ranking(msgspec.Struct):
    ranking: list[Place]
    version: str


class Item(TypedDict):
    """With the columns that `keep` names."""

    item: Id
    score: float


class Items(msgspec.Struct):
    items: list[Item]
    version: str


class Failure(msgspec.Struct):
    error: str


def decode(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WideDeepError(f"The body is not a valid request: {str(error)[:300]}. See /openapi.json.") from None
