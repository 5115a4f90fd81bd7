"""Learning what the labels mean: the task, the classes, and which of two is positive."""

import re
from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import cast

import numpy as np
import polars as pl

from widedeep.config import Options, Task
from widedeep.data.text import MISSING_WORDS
from widedeep.errors import WideDeepError
from widedeep.features.cells import BadCell, naming
from widedeep.features.keys import canonical_texts
from widedeep.features.labels import Labels, distinct, fold_label, label_cells, label_numbers, with_counts
from widedeep.features.numbers import marks_of, settled
from widedeep.features.schema import DecimalMark, Marks
from widedeep.messages import say

MAX_CLASSES = 2_000

_YES, _NO = {"1", "+1", "true", "yes", "t", "y"}, {"0", "-1", "false", "no", "f", "n"}
_NEVER_CLASSES = {"", "?", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}  # unlike "none", "unknown" or "NA"
_DENIAL = re.compile(r"(?:not|non|no)[ _-]?")
_OPPOSITES = {"positive": "negative", "pos": "neg"}
_STRAY_SHARE, _STRAY_NUMBERS = 0.01, 3


@dataclass
class _Tally:
    """One label column so far: its values while they are few, and its moments while it holds only numbers."""

    texts: Counter[str] | None = field(default_factory=Counter)
    numbers: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared distances from the mean
    marks: Marks = field(default_factory=Marks)
    not_numbers: str | None = None  # why the column cannot be read as numbers

    def add(self, cells: pl.Series, decimal: DecimalMark | None) -> None:
        part = _Tally(None)
        if self.texts is not None:
            values, counts = distinct(cells)
            if len(values) <= 4 * MAX_CLASSES:
                part.texts = Counter()
                for text, count in zip(canonical_texts(values).fill_null(""), counts, strict=True):
                    part.texts[text] += count
        if self.not_numbers is None:
            try:
                part.marks = settled(marks_of(cells) if self.marks == Marks() else self.marks, decimal)
                numbers = label_numbers(cells, part.marks)
            except BadCell as error:
                part.not_numbers = str(error)
            else:
                numbers = numbers[~np.isnan(numbers)]
                if len(numbers):
                    part.numbers, part.mean = len(numbers), float(numbers.mean())
                    part.squares = float(numbers.var()) * len(numbers)
        self.merge(part)

    def merge(self, other: "_Tally") -> None:
        both = None if self.texts is None or other.texts is None else self.texts + other.texts
        self.texts = both if both is not None and len(both) <= 4 * MAX_CLASSES else None
        if other.numbers:  # Chan, Golub and LeVeque's pairwise update
            gap, share = other.mean - self.mean, other.numbers / (self.numbers + other.numbers)
            self.squares += other.squares + gap * gap * self.numbers * share
            self.mean += gap * share
            self.numbers += other.numbers
        self.marks = other.marks if self.marks == Marks() else self.marks
        self.not_numbers = self.not_numbers or other.not_numbers


class _Values:
    """A tally's distinct labels, by their folded text, without those that mean "missing"."""

    def __init__(self, column: str, tally: _Tally, task: Task | None) -> None:
        self.column, self.tally = column, tally
        self.counts: Counter[str] = Counter()
        self.spelling: dict[str, str] = {}
        for text, count in sorted((tally.texts or {}).items()):
            self.counts[fold_label(text)] += count
            self.spelling.setdefault(fold_label(text), text)
        words = self.counts.keys() - MISSING_WORDS
        beside_plain_values = words <= _YES | _NO or (tally.not_numbers is None and len(words) > 1)
        for word in MISSING_WORDS if beside_plain_values and task != "multiclass" else _NEVER_CLASSES:
            del self.counts[word]
        self.too_many = tally.texts is None or len(self.counts) > MAX_CLASSES
        self.yes_or_no = not self.too_many and self.counts.keys() <= _YES | _NO and not {"0", "-1"} <= set(self.counts)

    def in_order(self) -> list[str]:
        try:
            return sorted(self.counts, key=float)
        except ValueError:
            return sorted(self.counts)

    def check_varied(self) -> None:
        if self.too_many:
            return
        if not self.counts:
            raise WideDeepError(f"Column {self.column!r} has no label in any row. Name another column in `label`.")
        if len(self.counts) == 1 or (self.yes_or_no and len({value in _YES for value in self.counts}) == 1):
            raise WideDeepError(
                f"Every label in column {self.column!r} is the same ({self.spelling[next(iter(self.counts))]!r}), so "
                "there is nothing to tell apart. For a log of positives only, give `user` and `item` and no `label`."
            )

    def check_no_strays(self) -> None:
        """Refuse two labels and a few slips, which would otherwise change the task."""
        if self.too_many or self.yes_or_no or len(self.counts) < 3:
            return
        usual = [value for value, _ in self.counts.most_common(2)]
        yes_and_no = not (_YES.isdisjoint(usual) or _NO.isdisjoint(usual))
        others = [value for value in self.counts if value not in (_YES | _NO if yes_and_no else usual)]
        strays = Counter({self.spelling[value]: self.counts[value] for value in others})
        if not 0 < strays.total() <= _STRAY_SHARE * self.counts.total():
            return
        if self.tally.not_numbers is None:  # a count may well be 0 or 1 in most rows
            are_slips, task = yes_and_no and strays.total() <= _STRAY_NUMBERS, "regression"
        else:
            are_slips = yes_and_no or all(get_close_matches(value, usual, cutoff=0.75) for value in others)
            task = "multiclass"
        if are_slips:
            first, second = (self.spelling[value] for value in usual)
            raise WideDeepError(
                f"Column {self.column!r} holds {first!r} or {second!r} but for {with_counts(strays)}. "
                f"Correct those, leave them out with `where`, or train with task={task!r}."
            )

    def task(self) -> Task:
        if not self.too_many and (self.yes_or_no or len(self.counts) == 2):
            return "binary"
        if self.tally.not_numbers is None:
            return "regression"
        digits = sum(value[-1].isdigit() and value.lstrip("+-")[:1].isdigit() for value in self.counts)
        return "regression" if digits > max(20, 0.9 * len(self.counts)) else "multiclass"  # numbers, and a mistake

    def positives(self, positive: str | None) -> set[str]:
        """The values that `positive` names."""
        chosen = "" if positive is None else fold_label(canonical_texts([positive])[0] or "")
        alike = next((side for side in (_YES, _NO) if self.yes_or_no and chosen in side), {chosen})
        return alike & self.counts.keys()

    def binary_codes(self, positive: str | None) -> tuple[dict[str, int], list[str]]:
        """Each value's code, and the names of the negative and the positive class."""
        positives = self.positives(positive)
        if not positives and not self.yes_or_no and (self.too_many or len(self.counts) > 2):
            raise WideDeepError(
                f"Column {self.column!r} has more than two values ({self.listed()}), so the task cannot be binary. "
                "Name one in `positive`, or choose another `task`."
            )
        if not positives and self.yes_or_no:
            positives = _YES & self.counts.keys()
        elif not positives and not (positives := _affirmed(*self.counts)):
            last_first = self.in_order()[::-1]
            are_numbers = self.tally.not_numbers is None
            positives = {last_first[0] if are_numbers else min(last_first, key=self.counts.__getitem__)}
        codes = {value: int(value in positives) for value in self.in_order()}
        sides = [[self.spelling[value] for value in codes if codes[value] == code] for code in (0, 1)]
        if self.yes_or_no:
            yes = int(positives <= _YES)
            codes = dict.fromkeys(sorted(_YES), yes) | dict.fromkeys(sorted(_NO), 1 - yes)
        return codes, [side[0] if self.yes_or_no or len(side) == 1 else "other" for side in sides]

    def listed(self) -> str:
        named = Counter({self.spelling[value]: count for value, count in self.counts.items()})
        return f"over {MAX_CLASSES:,} values" if self.too_many else with_counts(named)


class LabelCounter:
    """Learns what the labels mean from every row, in bounded memory: a file may be sorted by label."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._rows = 0
        self._tallies = {column: _Tally() for column in options.label}

    def add(self, frame: pl.DataFrame, decimal: DecimalMark | None = None) -> None:
        self._rows += frame.height
        for column, tally in self._tallies.items():
            with naming(column):
                tally.add(label_cells(frame, column), decimal)

    def merge(self, other: "LabelCounter") -> None:
        self._rows += other._rows
        for column, tally in self._tallies.items():
            tally.merge(other._tallies[column])

    def freeze(self) -> Labels:
        if not self._rows:
            raise WideDeepError("The data has no rows to learn from. Check the files, and `where` if you gave it.")
        given = cast(Task | None, self._options.task)  # a recommender has no labels
        columns = [_Values(column, tally, given) for column, tally in self._tallies.items()]
        for values in columns:
            values.check_varied()
        task = given or self._infer_task(columns)
        if self._options.positive is not None and task != "binary":
            raise WideDeepError(f"`positive` is for a binary task, and this one is {task}. Leave one of them out.")
        labels = {"binary": self._binary, "regression": _regression, "multiclass": _multiclass}[task](columns)
        for values in columns:
            if missing := self._rows - (values.tally.numbers if task == "regression" else values.counts.total()):
                say(f"{missing:,} of {self._rows:,} rows have no label in {values.column!r}; they do not count.")
        return labels

    def _infer_task(self, columns: list[_Values]) -> Task:
        if self._options.positive is not None:
            return "binary"
        for values in columns:
            values.check_no_strays()
        tasks = {values.task(): values.column for values in columns}
        if tasks.keys() == {"binary", "regression"}:
            raise WideDeepError(
                f"Label {tasks['binary']!r} is binary and {tasks['regression']!r} is a number, and a model has one "
                "task. Train a model for each, or learn both as numbers, not probabilities, with task='regression'."
            )
        return "multiclass" if "multiclass" in tasks else next(iter(tasks))

    def _binary(self, columns: list[_Values]) -> Labels:
        positive = self._options.positive
        if positive is not None and not any(values.positives(positive) for values in columns):
            first = columns[0]
            raise WideDeepError(f"`positive` is {positive!r}, but column {first.column!r} holds {first.listed()}.")
        codes, sides = zip(*(values.binary_codes(positive) for values in columns), strict=True)
        names, count = [values.column for values in columns], len(columns)
        return Labels("binary", names, [0.0] * count, [1.0] * count, [s for side in sides for s in side], list(codes))


def _regression(columns: list[_Values]) -> Labels:
    for values in columns:
        if values.tally.not_numbers:
            raise BadCell(values.tally.not_numbers).about(values.column)
        if not values.tally.squares:
            raise WideDeepError(f"Every finite label in column {values.column!r} is the same. Name another `label`.")
    tallies = [values.tally for values in columns]
    return Labels(
        "regression",
        [values.column for values in columns],
        center=[tally.mean for tally in tallies],
        scale=[(tally.squares / tally.numbers) ** 0.5 for tally in tallies],
        marks=[tally.marks for tally in tallies],
    )


def _multiclass(columns: list[_Values]) -> Labels:
    if len(columns) > 1:
        raise WideDeepError("Several labels must be all binary or all numbers. Train a multiclass label on its own.")
    (values,) = columns
    if values.too_many:
        raise WideDeepError(
            f"Column {values.column!r} has {values.listed()}, the limit for classes. "
            + (f"As a number it {values.tally.not_numbers.split('. ')[0]}. " if values.tally.not_numbers else "")
            + "Merge rare classes, or rank them with `user` and `item`."
        )
    codes = {value: code for code, value in enumerate(values.in_order())}
    classes = [values.spelling[value] for value in codes]
    return Labels("multiclass", [values.column], [0.0] * len(codes), [1.0] * len(codes), classes, [codes])


def _affirmed(first: str, second: str) -> set[str]:
    """The one of two labels that the other denies, as "not clicked" does "clicked"."""
    pairs = (first, second), (second, first)
    return {
        yes
        for yes, no in pairs
        if _OPPOSITES.get(yes) == no or (no.endswith(yes) and _DENIAL.fullmatch(no.removesuffix(yes)))
    }
