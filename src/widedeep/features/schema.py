"""What a model reads: each feature, its source column, and how the training data spelled it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Kind = Literal["category", "number", "list", "vector"]
DecimalMark = Literal[".", ","]
TimeSpelling = Literal["unambiguous", "day_first", "month_first", "epoch", "compact", "plain"]
"""`epoch` counts from 1970, `compact` is 20240131, and `plain` is a number that only orders rows."""

MAX_COLUMNS = 10_000
MAX_LIST_LENGTH = 100_000
_NAMES_SHOWN = 40


class Marks(Struct, frozen=True, omit_defaults=True):
    """How numbers were written. It settles what "1,234" and "1.234" mean where their neighbours do not."""

    decimal: DecimalMark = "."
    thousands: bool = False
    percent: bool = False  # 12.5% is 0.125, as a spreadsheet stores it


class Feature(Struct, frozen=True, omit_defaults=True):
    name: str
    column: str
    kind: Kind
    training_only: bool = False
    marks: Marks = Marks()
    separator: str = ""  # of lists and vectors written as text; empty if training saw real lists
    words: bool = False  # a list of the words of free text
    weights: str | None = None  # the column that holds a list's weights
    width: Annotated[int, Meta(ge=0, le=MAX_LIST_LENGTH)] = 0  # of a vector
    part: Literal["hour", "weekday", "year", "clock"] | None = None  # of a time, in UTC: see `times.part_of`
    times: TimeSpelling = "unambiguous"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.weights is None else (self.column, self.weights)


class Schema(Struct, frozen=True, omit_defaults=True):
    features: list[Feature]
    dropped: dict[str, str] = {}  # column: reason
    times: TimeSpelling | None = None  # of the `time` column

    @property
    def categories(self) -> list[Feature]:
        return self._of_kind("category")

    @property
    def lists(self) -> list[Feature]:
        return self._of_kind("list")

    @property
    def numbers(self) -> list[Feature]:
        return self._of_kind("number")

    @property
    def vectors(self) -> list[Feature]:
        return self._of_kind("vector")

    @property
    def columns(self) -> list[str]:
        """The source columns that scoring reads."""
        return list(dict.fromkeys(column for feature in self.features for column in feature.columns))

    def describe(self) -> list[str]:
        """One line for each role in use."""
        roles = {
            "Categories": [feature.name for feature in self.categories],
            "Numbers": [feature.name for feature in self.numbers],
            "Lists": [_describe_list(feature) for feature in self.lists if not feature.words],
            "Text": [feature.name for feature in self.lists if feature.words],
            "Vectors": [f"{feature.name} ({feature.width} wide)" for feature in self.vectors],
            "Training only": [feature.name for feature in self.features if feature.training_only],
            "Dropped": [f"{column} ({reason})" for column, reason in self.dropped.items()],
        }
        return [f"{role}: {_abridge(names)}" for role, names in roles.items() if names]

    def _of_kind(self, kind: Kind) -> list[Feature]:
        return [feature for feature in self.features if feature.kind == kind]


def _describe_list(feature: Feature) -> str:
    notes = [f"split at {feature.separator!r}"] if feature.separator else []
    notes += [f"weighted by {feature.weights}"] if feature.weights else []
    return f"{feature.name} ({', '.join(notes)})" if notes else feature.name


def _abridge(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
