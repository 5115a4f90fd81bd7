"""`widedeep train`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import Cluster, DataFiles, files_of, with_flags
from widedeep.config import Options, parse_options
from widedeep.errors import WideDeepError
from widedeep.messages import say, verbosity

_DATA_OPTIONS = ("valid", "user_table", "item_table")
_PATH_OPTIONS = (*_DATA_OPTIONS, "warm_start", "checkpoint")


@with_flags(Options)
def train(
    *data: DataFiles,
    output: Annotated[Path, Parameter(alias="-o", help="The model file to write.")],
    config: Annotated[Path | None, Parameter(help="A TOML file of options. Flags win over it.")] = None,
    valid: Annotated[
        list[str] | None, Parameter(metavar="PATH", help="Validation data. Default: held-out rows.")
    ] = None,
    user_table: Annotated[Path | None, Parameter(help="A table of users' features, joined on --user.")] = None,
    item_table: Annotated[Path | None, Parameter(help="A table of items' features, joined on --item.")] = None,
    warm_start: Annotated[Path | None, Parameter(help="A model to go on from.")] = None,
    checkpoint: Annotated[Path | None, Parameter(help="A folder from which an interrupted run resumes.")] = None,
    cluster: Cluster = None,
    **flags: Any,
) -> None:
    """Learn a model from labelled rows, or a recommender from a log of who had what.

    A flag that takes several values is comma-separated or repeated. Each --crosses is one cross.

    For example:

        widedeep train clicks.csv --label clicked -o model.wd
        widedeep train orders.csv --user customer --item product --time when -o shop.wd
        widedeep train logs/ --label y --crosses site,ad --crosses auto -o model.wd
        widedeep train log.csv --label y --lists tags='|' --hidden 64,32 -o m.wd
        widedeep train log.parquet --config options.toml --crosses none -o model.wd
    """
    options = (_read_config(config) if config else {}) | flags
    given = dict(zip(_PATH_OPTIONS, (valid, user_table, item_table, warm_start, checkpoint), strict=True))
    configured = {name: options.pop(name, None) for name in _PATH_OPTIONS}
    paths: dict[str, Any] = {name: given[name] or configured[name] for name in _PATH_OPTIONS}
    address = options.pop("cluster", None)
    verbose = parse_options(options).verbose

    from widedeep.data.output import check_output

    patterns: list[Any] = list(data)
    for source in filter(None, (paths[name] for name in _DATA_OPTIONS)):
        patterns += source if isinstance(source, list) else [source]
    check_output(output, [*files_of(patterns), *(path for path in (config, paths["warm_start"]) if path)], "model")
    wd.train(list(data), **paths, cluster=address if cluster is None else cluster, **options).save(output)
    with verbosity(verbose):
        say(f"Saved {str(output)!r}.")


def _read_config(path: Path) -> dict[str, Any]:
    """The file's options. Paths in it start from its own folder."""
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise WideDeepError(f"Cannot read {path} as a TOML file of options: {error}") from None
    for name in options.keys() & _PATH_OPTIONS:
        match options[name]:
            case str(text):
                options[name] = path.parent / Path(text).expanduser()
            case list(texts) if name in _DATA_OPTIONS and all(isinstance(text, str) for text in texts):
                options[name] = [path.parent / Path(text).expanduser() for text in texts]
            case _:
                raise WideDeepError(f"In {path}, {name} must be a path in quotes.")
    return options
