"""Flags made from the declarations in `widedeep.config`, so that each option is declared once."""

import csv
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter
from msgspec import inspect as kinds

from widedeep.config import Options, Reading
from widedeep.errors import WideDeepError
from widedeep.messages import verbosity

ModelFile = Annotated[str, Parameter(help="A model file, as written by train.")]
DataFiles = Annotated[str, Parameter(help="Files, folders or globs: CSV, Parquet or JSON Lines.", required=True)]
AsJson = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]
Cluster = Annotated[str | None, Parameter(metavar="ADDRESS", help="A Dask scheduler whose workers share the work.")]
TableFile = Annotated[Path | None, Parameter(alias="-o", help="A CSV or Parquet file. Default: CSV on stdout.")]

Command = Callable[..., int | None]
_READING_FIELDS = frozenset(Reading.__struct_fields__)


def with_flags(options: type[msgspec.Struct]) -> Callable[[Command], Command]:
    """Give a command a flag for each field. Its `**keywords` then receive the flags that were given, as values."""
    struct = kinds.type_info(options)
    assert isinstance(struct, kinds.StructType)
    fields = {field.name: field for field in struct.fields}
    group = "Learning" if options is Options else "Options"

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **given: Any) -> int | None:
            values = {name: _value(name, fields[name].type, given[name]) for name in given.keys() & fields}
            return command(*arguments, **given | values)

        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        parameters = [*own, *(_parameter(field, group) for field in fields.values())]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def files_of(patterns: Iterable[str | Path]) -> list[Path]:
    """The files that data arguments stand for."""
    from widedeep.data.files import find_files

    paths: list[Path] = []
    with verbosity(False):  # reading them will say what is left out
        for pattern in patterns:
            try:
                paths += find_files(pattern)
            except WideDeepError as error:
                if paths and re.fullmatch(r"\w+", str(pattern)):
                    raise WideDeepError(f"{error} If it belongs to a flag, join the values with commas: a,b.") from None
                raise
    return paths


def split_names(texts: list[str]) -> list[str]:
    """The items of a flag that is repeated or comma-separated. An item that holds a comma is quoted, as in CSV."""
    return [name.strip() for row in csv.reader(texts, skipinitialspace=True) for name in row if name.strip()]


def _parameter(field: kinds.Field, group: str) -> inspect.Parameter:
    """Values arrive as text, since Cyclopts would read a column named 'none' as no value."""
    kind = _bare(field.type)
    about = (getattr(field.type, "extra_json_schema", None) or {}).get("description", "")
    if field.default and field.default is not msgspec.NODEFAULT:
        about += f" Default: {'yes' if field.default is True else field.default}."
    annotation: Any = str
    metavar = "NUMBER" if isinstance(kind, kinds.IntType | kinds.FloatType) else "TEXT"
    choices = None
    match kind:
        case kinds.BoolType():
            annotation = bool
        case kinds.DictType():
            annotation, metavar = list[str], "NAME=VALUE"
        case kinds.VarTupleType():
            annotation, metavar = list[str], "A,B"
        case kinds.LiteralType():
            choices = [str(choice) for choice in kind.values]
    flag = Parameter(
        help=about,
        metavar=metavar,
        choices=choices,
        group="Reading files" if field.name in _READING_FIELDS else group,
        negative=() if field.name.startswith("no_") else None,
    )
    unused = annotation()  # only flags that were given reach a command, but a default must fit its type
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=unused, annotation=Annotated[annotation, flag]
    )


def _value(name: str, declared: kinds.Type, given: Any) -> Any:
    """A flag's text as the option's type. Ranges and choices are left to `parse_options`."""
    flag = "--" + name.replace("_", "-")
    match kind := _bare(declared):
        case kinds.IntType() | kinds.FloatType():
            whole = isinstance(kind, kinds.IntType)
            try:
                return int(given) if whole else float(given)
            except ValueError:
                raise WideDeepError(f"{flag} takes a {'whole ' * whole}number, not {given!r}.") from None
        case kinds.DictType():
            # Only a comma that is followed by a name starts a pair: in `tags=,` it is the value.
            pairs = [pair.partition("=") for text in given for pair in re.split(r"(?<!=),(?=[^=,]+=)", text)]
            if not all(key and value for key, _, value in pairs):
                raise WideDeepError(f"{flag} takes NAME=VALUE, not {' '.join(given)!r}.")
            return {key.strip(): _value(name, kind.value_type, value) for key, _, value in pairs}
        case kinds.VarTupleType():
            item = _bare(kind.item_type)
            if given == ["none"] and not isinstance(item, kinds.StrType):
                return []
            if isinstance(item, kinds.UnionType | kinds.VarTupleType):  # each use of the flag is a list, or a word
                words = [word for part in getattr(item, "types", ()) for word in getattr(part, "values", ())]
                return [text if text in words else split_names([text]) for text in given]
            return [_value(name, item, text) for text in split_names(given)]
    return given


def _bare(kind: kinds.Type) -> kinds.Type:
    """A type without its annotations and without `| None`."""
    if isinstance(kind, kinds.Metadata):
        return _bare(kind.type)
    if isinstance(kind, kinds.UnionType):
        members = [member for member in kind.types if not isinstance(member, kinds.NoneType)]
        if len(members) == 1:
            return _bare(members[0])
    return kind
