"""A model's labels: its task and classes, and each value as the number that the network learns."""

import re
from collections import Counter
from reprlib import repr as short_repr

import numpy as np
import polars as pl
from msgspec import Struct

from widedeep.batch import Doubles, Floats
from widedeep.config import Task
from widedeep.data.text import MISSING_WORDS
from widedeep.errors import first_few
from widedeep.features.cells import BadCell, find_column, missing_column, naming
from widedeep.features.keys import canonical_texts, text_keys
from widedeep.features.numbers import read_numbers, settled
from widedeep.features.schema import DecimalMark, Marks

_WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")
_NOT_A_NUMBER = "Correct it, leave it empty, or train with task='multiclass'."
_LARGEST = 1e30


class Labels(Struct, frozen=True, omit_defaults=True):
    task: Task
    columns: list[str]
    center: list[float]  # [outputs]: a regression label is (value - center) / scale
    scale: list[float]
    classes: list[str] = []  # multiclass: in output order; binary: the negative and the positive of each column
    codes: list[dict[str, int]] = []  # [columns]: the code of each folded value
    marks: list[Marks] = []  # [columns], for regression

    @property
    def names(self) -> list[str]:
        """One for each output."""
        return self.classes if self.task == "multiclass" else self.columns

    @property
    def outputs(self) -> int:
        return len(self.names)

    def describe(self) -> str:
        if self.task == "regression":
            return f"Task: regression on {', '.join(self.columns)}"
        if self.task == "multiclass":
            shown = first_few(list(map(short_repr, self.classes)), 10)
            return f"Task: multiclass on {self.columns[0]}, with {len(self.classes):,} classes: {shown}"
        sides = zip(self.columns, self.classes[::2], self.classes[1::2], strict=True)
        return "Task: binary on " + ", ".join(f"{name} ({yes!r} is positive, {no!r} is not)" for name, no, yes in sides)

    def encode(self, frame: pl.DataFrame, decimal: DecimalMark | None = None) -> Floats:
        """[rows, label columns]: 0 or 1, a standardised value, or a class's index; NaN where missing.

        `decimal` is the mark that the rows' other numbers show.
        """
        encoded = np.empty((frame.height, len(self.columns)), np.float32)
        for place, column in enumerate(self.columns):
            cells = label_cells(frame, column)
            with naming(column):
                if self.task == "regression":
                    values = label_numbers(cells, settled(self.marks[place], decimal))
                    encoded[:, place] = ((values - self.center[place]) / self.scale[place]).clip(-_LARGEST, _LARGEST)
                else:
                    encoded[:, place] = self._encode_classes(cells, self.codes[place])
        return encoded

    def _encode_classes(self, cells: pl.Series, codes: dict[str, int]) -> Doubles:
        values, counts = distinct(cells)
        texts = canonical_texts(values).fill_null("").to_list()
        folded = [fold_label(text) for text in texts]
        unseen: Counter[str] = Counter()
        for text, value, count in zip(texts, folded, counts, strict=True):
            if value not in codes and value not in MISSING_WORDS:
                unseen[text] += count
        if unseen:
            known = self.classes if self.task == "multiclass" or len(self.columns) == 1 else list(codes)
            shown = first_few(list(map(short_repr, known)), 10)
            raise BadCell(
                f"holds labels that training never saw: {with_counts(unseen)}, and perhaps more in other rows. "
                f"Rewrite each as one of the model's ({shown}), or leave those rows out with `where`."
            )
        keys = text_keys(values)
        order = np.argsort(keys)
        table = np.array([codes.get(value, np.nan) for value in folded], np.float64)
        return table[order][keys[order].searchsorted(text_keys(cells))]


def label_cells(frame: pl.DataFrame, column: str) -> pl.Series:
    cells = find_column(frame, column)
    if cells is None:
        raise missing_column(column, frame.columns, "holds the label")
    return cells


def label_numbers(cells: pl.Series, marks: Marks) -> Doubles:
    return read_numbers(cells, marks, _NOT_A_NUMBER).clip(-_LARGEST, _LARGEST)


def distinct(cells: pl.Series) -> tuple[pl.Series, list[int]]:
    values, counts = cells.alias("value").value_counts()
    return values, counts.to_list()


def fold_label(text: str) -> str:
    """A label without what does not matter: letter case, spaces, a final full stop."""
    folded = " ".join(text.casefold().split()).removesuffix(".").rstrip()
    return whole[1] if (whole := _WHOLE.fullmatch(folded)) else folded


def with_counts(counts: Counter[str]) -> str:
    most = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:10]
    shown = ", ".join(f"{short_repr(text)} in {count:,} {'row' if count == 1 else 'rows'}" for text, count in most)
    return shown + (f" and {len(counts) - 10:,} more" if len(counts) > 10 else "")
