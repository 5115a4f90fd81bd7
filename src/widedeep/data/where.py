"""The `where` option: a SQL condition that picks the same rows from text as from typed data.

The condition is only parsed as SQL. It is worked out here, from a short list of operations, so it cannot reach a file
or a function. Each comparison reads its column as the kind of value that it is compared with.
"""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from widedeep.data.names import folded
from widedeep.data.text import MISSING_WORDS, column_text, composed, composed_column
from widedeep.errors import WideDeepError

Operations = dict[type, Callable[[Any, Any], Any]]
COMPARISONS: Operations = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
ARITHMETIC: Operations = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
    exp.Div: operator.truediv,
    exp.Mod: operator.mod,
}
CONNECTIVES: Operations = {exp.And: operator.and_, exp.Or: operator.or_}
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
ISO_TIME = r"^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?)?$"
SUPPORTED = "comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, ILIKE, IS NULL, arithmetic, lower and upper"


class Condition:
    def __init__(self, text: str, known: list[str]) -> None:
        if date := re.search(r"\b\d{4}-\d\d-\d\d\b", re.sub(r"'[^']*'|\"[^\"]*\"", "", text)):
            raise WideDeepError(f"In `where`, {date[0]} would be a subtraction. Put a date in quotes: '{date[0]}'.")
        try:
            # In brackets, a statement is a syntax error and a name such as `show` is a column.
            parsed: list[Any] = sqlglot.parse(f"({composed(text)}\n)", read="duckdb")
            [tree] = parsed
        except (sqlglot.errors.SqlglotError, ValueError, RecursionError):
            raise WideDeepError(
                f"`where` is not a SQL condition: {text!r}. Write it like rating >= 4 AND \"home country\" = 'UK'."
            ) from None
        spelling = {folded(name): name for name in known}
        self._tree = tree
        self._names = {
            name: name if name in known else spelling.get(folded(name), name)
            for name in map(_column_name, tree.find_all(exp.Column))
        }
        self.columns = list(dict.fromkeys(self._names.values()))
        # A run on no rows refuses what is not supported, before any work.
        self.holds(pl.DataFrame(schema=dict.fromkeys(self.columns, pl.String)), "")

    def holds(self, frame: pl.DataFrame, place: str) -> pl.Series:
        rows = _Rows({written: frame[name] for written, name in self._names.items()}, place)
        truth = rows.truth(self._tree).fill_null(False)
        return truth if len(truth) == frame.height else truth.new_from_index(0, frame.height)


def _column_name(node: exp.Column) -> str:
    return ".".join(part.name for part in node.parts)  # emp.var.rate is one name


class _Rows:
    """Works out parts of a condition on one frame. A constant is a Series of length one."""

    def __init__(self, columns: dict[str, pl.Series], place: str) -> None:
        self.columns, self.place = columns, place

    def truth(self, node: Any) -> pl.Series:
        if type(node) in CONNECTIVES:
            return reduce(CONNECTIVES[type(node)], map(self.truth, node.flatten()))
        if type(node) in COMPARISONS:
            return self.compare(COMPARISONS[type(node)], node.this, node.expression)
        if node.args.get("negate"):
            plain = node.copy()
            plain.set("negate", False)
            return ~self.truth(plain)
        match node:
            case exp.Paren():
                return self.truth(node.this)
            case exp.Not():
                return ~self.truth(node.this)
            case exp.Between() if not node.args.get("symmetric"):
                low, high = node.args["low"], node.args["high"]
                return self.compare(operator.ge, node.this, low) & self.compare(operator.le, node.this, high)
            case exp.In() if node.expressions:
                return self.is_among(node.this, node.expressions)
            case exp.Is() if isinstance(node.expression, exp.Null):
                return self.text(node.this, lists=True).is_null()
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                return self.compare(operator.eq, node.this, node.expression).fill_null(False)
            case exp.Like() | exp.ILike() if node.expression.is_string:
                wildcards = {"%": ".*", "_": "."}
                pattern = "".join(wildcards.get(sign) or pl.escape_regex(sign) for sign in node.expression.name)
                return self.text(node.this).str.contains(f"(?s{'i' * isinstance(node, exp.ILike)})^{pattern}$")
        return self.number(node) != 0

    def compare(self, relation: Callable[[Any, Any], pl.Series], left: Any, right: Any) -> pl.Series:
        kinds = {_kind(left), _kind(right)}
        if "number" in kinds:
            return self.compare_numbers(relation, left, right, strict=True)
        if "time" in kinds:
            return relation(self.time(left), self.time(right))
        as_texts = relation(self.text(left), self.text(right))
        if "text" in kinds:
            if relation in (operator.eq, operator.ne):
                return as_texts
            return self.compare_numbers(relation, left, right, strict=False).fill_null(as_texts)  # '10' > '9'
        # Two columns: as numbers or times in the rows where both are.
        as_times = relation(self.time(left, strict=False), self.time(right, strict=False))
        return self.compare_numbers(relation, left, right, strict=False).fill_null(as_times).fill_null(as_texts)

    def compare_numbers(self, relation: Any, left: Any, right: Any, *, strict: bool) -> pl.Series:
        """Whole numbers are compared exactly, since long ids differ by less than a float can tell."""
        floats = [self.number(node, strict=strict) for node in (left, right)]
        result = relation(*floats)
        if all(side.abs().ge(2.0**53).any() for side in floats):
            whole = [self.text(node).cast(pl.Int128, strict=False) for node in (left, right)]
            result = relation(*whole).fill_null(result)
        return result

    def is_among(self, node: Any, choices: list[Any]) -> pl.Series:
        kinds = set(map(_kind, choices))
        if kinds == {"text"} and all(choice.is_string for choice in choices):
            return self.text(node).is_in([self.text(choice).item() for choice in choices])
        if all(choice.is_number for choice in choices):
            numbers = [float(choice.to_py()) for choice in choices]
            if max(map(abs, numbers)) < 2.0**53:
                return self.number(node).is_in(numbers)
        return reduce(operator.or_, (self.compare(operator.eq, node, choice) for choice in choices))

    def text(self, node: Any, *, lists: bool = False) -> pl.Series:
        """Values as a text file would hold them, less spaces round them and the .0 of a whole number."""
        match node:
            case exp.Paren():
                return self.text(node.this)
            case exp.Lower():
                return self.text(node.this).str.to_lowercase()
            case exp.Upper():
                return self.text(node.this).str.to_uppercase()
            case exp.Literal():
                return _trimmed(pl.Series([node.name]))
            case exp.Column():
                column = self.columns[_column_name(node)]
                if column.dtype.is_nested() and not lists:
                    raise WideDeepError(f"`where` cannot compare {column.name!r}, which holds lists in {self.place}.")
                return _trimmed(composed_column(column_text(column))).replace(["", "[]"], None)
            case exp.Cast() if _kind(node) == "time" and node.this.is_string:
                return self.text(node.this)
            case exp.Neg() if node.is_number:
                return pl.Series([str(node.to_py())])
            case exp.Null():
                raise WideDeepError("In `where`, write IS NULL or IS NOT NULL: a comparison with NULL picks no rows.")
        if _kind(node) == "number":
            return column_text(self.number(node))
        raise WideDeepError(f"`where` cannot use {node.sql()}. It takes {SUPPORTED}.")

    def number(self, node: Any, *, strict: bool = True) -> pl.Series:
        if type(node) in ARITHMETIC:
            return ARITHMETIC[type(node)](self.number(node.this), self.number(node.expression)).fill_nan(None)
        match node:
            case exp.Paren():
                return self.number(node.this, strict=strict)
            case exp.Neg():
                return -self.number(node.this)
            case exp.Boolean():
                return pl.Series([float(node.this)])
            case exp.Column():
                column = self.columns[_column_name(node)]
                if column.dtype.is_integer() or column.dtype in (pl.Float64, pl.Boolean):
                    return column.cast(pl.Float64).fill_nan(None)
                if column.dtype == pl.String:
                    numbers = column.cast(pl.Float64, strict=False)
                    if numbers.null_count() == column.null_count():
                        return numbers.fill_nan(None)
        text = self.text(node)
        # 4,5 has a decimal comma. 1,234 might not, and is left to be refused.
        is_unclear = text.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$")
        plain = text.zip_with(is_unclear.fill_null(False), text.str.replace(",", ".", literal=True))
        numbers = plain.str.to_lowercase().replace(TRUTH).cast(pl.Float64, strict=False).fill_nan(None)
        if strict:
            self.refuse_unread(node, text, numbers, "a plain number. To compare as text, put the value in 'quotes'")
        return numbers

    def time(self, node: Any, *, strict: bool = True) -> pl.Series:
        text = self.text(node)
        year, month, day, clock, seconds, zone, zone_minutes = text.str.extract_groups(ISO_TIME).struct.unnest()
        time_of_day = clock.fill_null("00:00") + seconds.fill_null(":00")
        offset = zone.fill_null("+00") + zone_minutes.fill_null("00")
        spelled = year + "-" + month + "-" + day + " " + time_of_day + offset
        times = spelled.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
        if strict:
            self.refuse_unread(node, text, times, "a time with the year first, such as 2024-01-31 or 2024-01-31 18:00")
        return times

    def refuse_unread(self, node: Any, text: pl.Series, values: pl.Series, wanted: str) -> None:
        unread = text.filter(values.is_null() & ~text.str.to_lowercase().is_in(list(MISSING_WORDS)))
        if len(unread):
            found = f", in {node.sql()} of {self.place}," if node.find(exp.Column) else ""
            raise WideDeepError(f"`where` cannot be applied: {unread[0]!r}{found} is not {wanted}.")


def _trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "${1}")


def _kind(node: Any) -> str | None:
    """The kind of value that a side of a comparison is, if that shows without the data."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if node.is_string:
        return "time" if re.match(ISO_TIME, node.name) else "text"
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        return "time"
    if type(node) in ARITHMETIC or isinstance(node, exp.Literal | exp.Neg | exp.Boolean):
        return "number"
    return "text" if isinstance(node, exp.Lower | exp.Upper) else None
