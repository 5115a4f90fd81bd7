"""Which role each column plays: as the options say, or else as its name, type and values suggest."""

from collections.abc import Collection

import polars as pl
from msgspec.structs import replace

from widedeep.config import Options
from widedeep.errors import WideDeepError
from widedeep.features import clues
from widedeep.features.cells import BadCell, match_columns, missing_column, naming
from widedeep.features.guess import RAGGED, ROW_ID, Role, category, given_number, guess_role, number, time_features
from widedeep.features.numbers import decimals_shown, read_numbers, readings_of
from widedeep.features.schema import MAX_COLUMNS, Feature, Schema, TimeSpelling
from widedeep.features.times import spelling_of

SAMPLE_ROWS = 131_072
_NOT_FEATURES = ("label", "weight", "ignore", "list_weights")
_ID_OPTIONS = ("user", "item", "group")
_USING_OPTIONS = ("crosses", "numeric_crosses", "shared", "wide", "deep", "training_only")


def infer_schema(sample: pl.DataFrame, options: Options, typed: bool | Collection[str] = True) -> Schema:
    """The schema of data that starts with `sample`.

    `typed` says whether columns came with their types, or which ones did. In the others, text may spell numbers.
    """
    if sample.width > MAX_COLUMNS:
        raise WideDeepError(
            f"The data has {sample.width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Drop some, or pack many numbers into one column of vectors."
        )
    named = named_columns(options)
    spelled = _spell_as_options(sample.columns, named)
    given = _given_roles(named)
    features: list[Feature] = []
    dropped: dict[str, str] = {}
    texts: dict[str, pl.Series] = {}
    times, fed = None, _fed_names(options, named)
    for original in sample.head(SAMPLE_ROWS):
        name = spelled.get(original.name, original.name)
        cells, option = original.alias(name), given.get(name)
        with naming(name):
            own_times = spelling_of(cells) if name == options.time else None
            times = times or own_times
            if cells.dtype == pl.String:
                texts[name] = cells
            if option in _NOT_FEATURES:
                continue
            if fed is not None and fed.isdisjoint((name, f"{name}.hour", f"{name}.weekday")):
                dropped[name] = "in neither `wide` nor `deep`"
                continue
            is_typed = typed if isinstance(typed, bool) else original.name in typed
            role = _role(cells, option, options, is_typed, own_times)
            if option is None:
                role = _as_used(role, cells, options, named)
        if isinstance(role, str):
            dropped[name] = role
            continue
        if option is None and options.scaling == "none" and role and role[-1].part == "year":
            role, dropped[f"{name}'s date"] = role[:-1], "too large unscaled; `numeric` keeps it"
        held = options.training_only
        features += [replace(f, training_only=True) if name in held or f.name in held else f for f in role]
    numeric = named["weight"] + ([] if options.task == "multiclass" else named["label"])
    targets = [texts[name] for name in numeric if name in texts and _holds_numbers(texts[name])]
    schema = Schema(_share_marks(features, texts, targets), dropped, times)
    _check(schema, named, [spelled.get(name, name) for name in sample.columns])
    return schema


def came_typed(table: pl.DataFrame) -> bool:
    """A table of nothing but text and lists of it, as CSV and JSON Lines give, says nothing of types."""
    return not set(table.dtypes) <= {pl.String(), pl.List(pl.String), pl.Null()}


def _fed_names(options: Options, named: dict[str, list[str]]) -> set[str] | None:
    """The columns and features that the model uses, or None if a part takes them all."""
    parts = ("wide", "deep") if options.parts == "both" else (options.parts,)
    if any(getattr(options, part) is None for part in parts):
        return None
    return {name for option in (*_USING_OPTIONS, "user", "item") for name in named[option]}


def _as_used(role: Role, cells: pl.Series, options: Options, named: dict[str, list[str]]) -> Role:
    """A guessed role, corrected by what the options do with the column."""
    is_used = any(cells.name in named[option] for option in _USING_OPTIONS)
    # Users may repeat only after the sample, as they do in a file of daily snapshots.
    may_repeat = len(cells) >= SAMPLE_ROWS and clues.named_after_entity(cells.name)
    if role == ROW_ID and (is_used or may_repeat):
        return [category(cells)]
    if role == RAGGED and is_used:
        return _role(cells, "lists", options, True, None)
    if cells.name in named["shared"] and role == [as_number := number(cells)]:
        if (read_numbers(cells, as_number.marks) % 1 > 0).any():
            raise BadCell("holds fractions, and `shared` is for ids. Remove it, or name it in `categorical`.")
        return [category(cells)]
    return role


def _holds_numbers(text: pl.Series) -> bool:
    return not readings_of(text.head(1024)).unreadable.any()


def _share_marks(features: list[Feature], texts: dict[str, pl.Series], targets: list[pl.Series]) -> list[Feature]:
    """A column whose numbers fit either decimal mark, as 2.911 does, takes the one that the other columns show."""
    written = {f.name: texts[f.column] for f in features if f.kind == "number" and not f.part and f.column in texts}
    shown = decimals_shown([*written.values(), *targets])

    def with_shared(feature: Feature) -> Feature:
        if (read := readings_of(written[feature.name])).marks:
            return feature
        if len(shown) == 1:
            (decimal,) = shown
            thousands = bool(read.text.str.contains("," if decimal == "." else ".", literal=True).any())
            return replace(feature, marks=replace(feature.marks, decimal=decimal, thousands=thousands))
        if read.ambiguous.any():
            raise WideDeepError(
                f"Column {feature.column!r} holds {read.text[int(read.ambiguous.argmax())]!r}, where the mark could "
                "be a decimal or a thousands mark, since other columns use both. Write all numbers in one way."
            )
        return feature

    return [with_shared(feature) if shown and feature.name in written else feature for feature in features]


def named_columns(options: Options) -> dict[str, list[str]]:
    """The column names in each option."""
    named = {
        option: list(getattr(options, option) or ())
        for option in ("label", "ignore", "categorical", "numeric", "lists", "text", "wide", "deep", "training_only")
    }
    for option in ("weight", "time", *_ID_OPTIONS):
        named[option] = [] if getattr(options, option) is None else [getattr(options, option)]
    for option in ("crosses", "numeric_crosses", "shared"):
        named[option] = [name for names in getattr(options, option) or () if names != "auto" for name in names]
    return named | {"list_weights": list(options.list_weights.values()), "weighted": list(options.list_weights)}


def _spell_as_options(columns: list[str], named: dict[str, list[str]]) -> dict[str, str]:
    """The options' spelling of each column that they name, since a header's letter case does not matter."""
    found = match_columns(dict.fromkeys(name for names in named.values() for name in names), columns)
    for option, names in named.items():
        for name in names:
            if name not in found and option not in _USING_OPTIONS:
                raise missing_column(name, columns, f"`{'list_weights' if option == 'weighted' else option}` names")
    return {column: name for name, column in found.items()}


def _given_roles(named: dict[str, list[str]]) -> dict[str, str]:
    """The option that settles each column's role."""
    given: dict[str, str] = {}
    for option in (*_NOT_FEATURES, "categorical", "numeric", "lists", "text"):
        for name in named[option]:
            first = given.setdefault(name, option)
            if first != option and {first, option} not in ({"weight", "ignore"}, {"list_weights", "ignore"}):
                raise _contradiction(name, first, option)
    if len(set(named["label"])) < len(named["label"]):
        raise WideDeepError("`label` names a column twice. Name each once.")
    for option in (*_ID_OPTIONS, "time"):
        for name in named[option]:
            allowed = ("categorical", "ignore", "numeric") if option in ("time", "group") else ("categorical", "ignore")
            if given.get(name, "categorical") not in allowed:
                raise _contradiction(name, given[name], option)
            if option != "time":
                given.setdefault(name, "categorical")
    for name in named["numeric_crosses"]:
        given.setdefault(name, "numeric")
    for name in named["weighted"]:
        if given.setdefault(name, "lists") != "lists":
            raise _contradiction(name, given[name], "list_weights")
    return given


def _contradiction(name: str, first: str, second: str) -> WideDeepError:
    return WideDeepError(f"Column {name!r} is named in both `{first}` and `{second}`. Remove it from one of them.")


def _role(cells: pl.Series, option: str | None, options: Options, typed: bool, times: TimeSpelling | None) -> Role:
    name = cells.name
    if option is None:
        if cells.dtype == pl.String and (name == "*" or (name.startswith("^") and name.endswith("$"))):
            raise BadCell("has a name that Polars takes for a pattern. Rename it, or name it in `ignore`.")
        if times is None:
            return guess_role(cells, typed)
        return time_features(cells, times)[:-1]  # rows to score come later than any that a number could learn from
    if option == "lists":
        return [
            Feature(name, name, "list", separator=_separator(cells, options), weights=options.list_weights.get(name))
        ]
    if cells.dtype.is_nested():
        raise WideDeepError(f"Column {name!r} holds {cells.dtype} values, so `{option}` does not fit. Try `lists`.")
    if option == "text":
        return [Feature(name, name, "list", words=True)]
    return [given_number(cells) if option == "numeric" else category(cells)]


def _separator(cells: pl.Series, options: Options) -> str:
    if cells.name in options.lists or cells.dtype != pl.String:
        return options.lists.get(cells.name, "")
    return clues.separator_of(cells.drop_nulls().head(1024).to_list() or [""]) or "|"


def _check(schema: Schema, named: dict[str, list[str]], columns: list[str]) -> None:
    names = [feature.name for feature in schema.features]
    for feature in schema.features:
        if feature.part and names.count(feature.name) > 1:
            raise WideDeepError(
                f"Column {feature.name!r} has the name of a feature made from {feature.column!r}. "
                "Rename it, or name one of the two in `ignore`."
            )
    usable = {*names, *schema.columns}
    for option in _USING_OPTIONS:
        for name in named[option]:
            if name not in usable and name not in columns:
                raise missing_column(name, dict.fromkeys(columns + names), f"`{option}` names")
            if name not in usable:
                cause = schema.dropped.get(name) or "the label, a weight, a plain `time` or in `ignore`"
                raise WideDeepError(f"`{option}` names {name!r}, which is not a feature ({cause}). Remove it.")
    if not names:
        causes = "".join(f" Column {column!r} is {reason}." for column, reason in list(schema.dropped.items())[:5])
        raise WideDeepError(f"No column is left to learn from.{causes} Add columns, or name one in `categorical`.")
