"""The options, declared once for Python, TOML and the command line."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from widedeep.errors import WideDeepError, near_match

Task = Literal["binary", "regression", "multiclass"]
Precision = Literal["float32", "bfloat16"]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Rate = Annotated[float, Meta(gt=0, le=1e30)]
Separator = Annotated[str, Meta(min_length=1)]
Names = tuple[str, ...]
Declared = TypeVar("Declared", bound=msgspec.Struct)
_EXAMPLES = {
    **dict.fromkeys(("crosses", "numeric_crosses", "shared"), 'lists of column names, such as [["a", "b"]]'),
    "lists": 'each column with its separator, such as {"tags": "|"}',
    "list_weights": 'each list with the column of its weights, such as {"history": "minutes"}',
    "device": "cpu, cuda, or a card such as cuda:1",
    "hidden": "a list of widths, such as [64, 32]",
    **dict.fromkeys(
        ("label", "categorical", "numeric", "text", "ignore", "training_only", "context", "wide", "deep"),
        'column names as strings, such as "a" or ["a", "2"]',
    ),
}


def about(text: str) -> Meta:
    return Meta(description=text)


class Reading(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to read files."""

    columns: Annotated[Names, about("Column names for a file without a header.")] = ()
    encoding: Annotated[str, about("The text encoding of the files.")] = "utf-8"
    separator: Annotated[str | None, about("The field separator, if it is not a usual one.")] = None
    where: Annotated[str | None, about("A condition that picks rows, such as 'rating >= 4'.")] = None


class Options(Reading, kw_only=True, frozen=True):
    """What to learn and how. `None` leaves the choice to the preset."""

    label: Annotated[Names, about("The column, or columns, to predict.")] = ()
    task: Annotated[
        Literal["binary", "regression", "multiclass", "recommend"] | None,
        about("The kind of prediction. Inferred from the label's values; 'recommend' where there is no label."),
    ] = None
    positive: Annotated[str | None, about("The label value that counts as positive.")] = None

    categorical: Annotated[Names, about("Columns to read as categories.")] = ()
    numeric: Annotated[Names, about("Columns to read as numbers.")] = ()
    lists: Annotated[dict[str, Separator], about("Columns that hold lists, each with its separator.")] = {}
    list_weights: Annotated[dict[str, str], about("List columns, each with the column of its items' weights.")] = {}
    text: Annotated[Names, about("Columns to read as bags of words.")] = ()
    ignore: Annotated[Names, about("Columns to leave out.")] = ()
    shared: Annotated[tuple[Names, ...], about("Groups of columns that share one embedding table.")] = ()
    training_only: Annotated[Names, about("Columns that are held constant when scoring without them.")] = ()
    weight: Annotated[str | None, about("The column of row weights.")] = None
    group: Annotated[str | None, about("The column for per-group AUC and NDCG.")] = None
    time: Annotated[str | None, about("The column of event times. Validation is then the latest rows.")] = None
    user: Annotated[str | None, about("The column of user ids.")] = None
    item: Annotated[str | None, about("The column of item ids.")] = None
    context: Annotated[Names, about("The other columns of an interaction log that are known at request time.")] = ()
    negatives_kept: Annotated[
        float, Meta(gt=0, le=1), about("The share of negatives that the log kept. Scores are corrected for it.")
    ] = 1.0

    preset: Annotated[Literal["auto", "paper"], about("The most accurate recipe, or the 2016 model.")] = "auto"
    crosses: Annotated[
        tuple[Literal["auto"] | Names, ...] | None, about("Lists of columns to cross; 'auto' searches for more.")
    ] = None
    numeric_crosses: Annotated[tuple[Names, ...], about("Lists of numeric columns whose product is a wide input.")] = ()
    scaling: Annotated[Literal["quantile", "none"], about("How numbers are scaled.")] = "quantile"
    parts: Annotated[Literal["both", "wide", "deep"], about("Which parts the model has.")] = "both"
    wide: Annotated[Names | None, about("The columns that feed the wide part. Default: all.")] = None
    deep: Annotated[Names | None, about("The columns that feed the deep part. Default: all.")] = None

    hidden: Annotated[tuple[Count, ...] | None, about("The widths of the hidden layers.")] = None
    embedding_dim: Annotated[Count | None, about("The width of an embedding.")] = None
    batch_size: Annotated[Count | None, about("Rows per step.")] = None
    epochs: Annotated[Count | None, about("The most passes over the data.")] = None
    min_count: Annotated[Count | None, about("Values seen fewer times than this are 'unknown'.")] = None
    max_entries: Annotated[Count, about("The most values that vocabularies keep in all; crosses get as many.")] = (
        3_000_000
    )
    l1: Annotated[Annotated[float, Meta(ge=0, le=1e30)] | None, about("The wide part's L1 penalty.")] = None
    learning_rate: Annotated[Rate | None, about("The learning rate of the layers.")] = None
    embedding_rate: Annotated[Rate | None, about("The learning rate of the embeddings.")] = None
    wide_rate: Annotated[Rate | None, about("The learning rate of the wide part.")] = None
    valid_fraction: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | None, about("The share of rows held out. With 0 there is no early stop.")
    ] = None

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1), about("The seed of every random choice.")] = 0
    threads: Annotated[Annotated[int, Meta(ge=1, le=256)] | None, about("Default: one for each core.")] = None
    precision: Annotated[
        Precision | None, about("Of the layers' products in training. Default: bfloat16 where the processor has it.")
    ] = None
    device: Annotated[
        Annotated[str, Meta(pattern=r"^(cpu|cuda(:\d+)?)$")],
        about("Where to train: cpu, or cuda with the torch extra."),
    ] = "cpu"
    memory: Annotated[Rate, about("Gigabytes of rows to keep in memory. The rest wait on disk.")] = 0.5
    verbose: Annotated[bool, about("Print progress to stderr.")] = True


def parse_options(given: Mapping[str, Any], base: Options | None = None) -> Options:
    """Check options from any interface, laid over `base`. One name may stand where a list of names is expected."""
    fields = msgspec.structs.asdict(Options())
    merged = msgspec.to_builtins(base) if base else {}
    for name, value in given.items():
        if name not in fields:
            raise WideDeepError(f"There is no option {name!r}.{near_match(name, fields)}")
        if value is None:
            continue
        if isinstance(value, str) and (fields[name] == () or name in ("crosses", "wide", "deep")):
            value = [value]
        merged[name] = str(value) if name == "positive" else value
    return parse_as(Options, merged)


def parse_as(kind: type[Declared], given: Mapping[str, Any]) -> Declared:
    """Check values against any declaration of options."""
    try:
        return msgspec.convert(msgspec.to_builtins(given, enc_hook=_plain), kind)
    except (msgspec.ValidationError, TypeError) as error:
        at = re.search(r"`\$\.(\w+)", str(error))
        example = f" `{at[1]}` takes {_EXAMPLES[at[1]]}." if at and at[1] in _EXAMPLES else ""
        raise WideDeepError(f"Bad option: {str(error).replace('`$.', '`')}.{example}") from None


def _plain(value: Any) -> Any:
    """NumPy and pandas values as Python's own."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"this {type(value).__name__} cannot be an option's value")
    return value.tolist()
