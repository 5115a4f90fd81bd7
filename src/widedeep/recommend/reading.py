"""From a log's files and its side tables to `Records`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from widedeep.batch import Doubles
from widedeep.config import Options, Reading
from widedeep.data.source import Data, Source, open_source
from widedeep.errors import WideDeepError, near_match
from widedeep.features import clues
from widedeep.features.cells import BadCell, match_columns, naming
from widedeep.features.keys import MISSING
from widedeep.features.roles import SAMPLE_ROWS, came_typed, infer_schema
from widedeep.features.schema import Schema, TimeSpelling
from widedeep.features.side_tables import SideTable, keep_apart
from widedeep.features.times import read_times, spelling_of
from widedeep.messages import say
from widedeep.model.reading import read_side_table, refreshed
from widedeep.recommend.ids import IdTable, joined, keys_of
from widedeep.recommend.log import Log
from widedeep.recommend.records import Records, Roles, number_contexts

_ROLE_OPTIONS = ("categorical", "numeric", "text", "ignore")
_GRADES = {"rating": ">= 4", "stars": ">= 4", "score": ">= 4", "quantity": "> 0", "qty": "> 0"}


class Given(NamedTuple):
    records: Records
    columns: list[str]  # the log's
    paths: list[Path]  # of every file read


def read_records(
    data: Data, user_table: Data | None, item_table: Data | None, options: Options, earlier: Records | None
) -> Given:
    """With `earlier`, its roles and tables stand, and its log is joined by the rows that it lacks."""
    user, item = options.user, options.item
    if user is None or item is None:
        raise WideDeepError(
            "Name the column to predict in `label` (--label) or, to recommend from a log of interactions, "
            "the columns of ids in `user` and `item`."
        )
    own = [user, item, *([options.time] if options.time else [])]
    if len(set(own)) < len(own) or {user, item} & {*options.context}:
        raise WideDeepError("`user`, `item` and `time` need a column each, and `context` cannot name the ids.")
    used = list(dict.fromkeys([*own, *options.context]))
    source = open_source(data, options, expected=used)
    frame = read_interactions(source, used, user, item)
    left_out = tuple(name for name in source.columns if name not in used)
    _remark_on(left_out, options)

    tables, paths = read_tables({user: user_table, item: item_table}, options.encoding, earlier)
    roles = earlier.roles if earlier else _infer_roles(frame, tables, options, left_out)
    if not earlier and user in tables:
        tables[user] = tables[user].select(roles.of_requests.columns)
    if not earlier and item in tables:
        tables[item] = tables[item].select([name for name in tables[item].columns if name not in options.ignore])
    for key, option, given in ((user, "user_table", user_table), (item, "item_table", item_table)):
        if given is not None:
            tables[key].check_matches(frame[key], option)
    times = times_of(frame, roles)
    users = (earlier.users if earlier else IdTable.empty(user)).extended(frame[user])
    logged = IdTable(earlier.items.names[: earlier.log.items.max(initial=0) + 1]) if earlier else IdTable.empty(item)
    items = logged.extended(frame[item])
    log = Log(users.numbers(frame[user]), items.numbers(frame[item]), times, np.zeros(frame.height, np.int32))
    contexts = frame.select(roles.context)
    if earlier:
        new = ~are_in(log, earlier.log, repeats=True)
        say(f"{len(new) - new.sum():,} of {len(new):,} rows were in the earlier model's log, and are counted once.")
        log = Log.join([earlier.log, log.take(new)])
        contexts = pl.DataFrame(
            joined(earlier.contexts[column.name].gather(earlier.log.contexts), column.filter(new))
            for column in contexts
        )
    if roles.context:
        contexts, numbers = number_contexts(contexts)
        log = log._replace(contexts=numbers)
    log = log.take(np.lexsort((log.times, log.users)))
    records = with_tables(Records(roles, log, users, items, contexts, None, None), tables)
    return Given(records, source.columns, source.paths + paths)


def read_interactions(source: Source, columns: Sequence[str], user: str, item: str) -> pl.DataFrame:
    """The rows that have both ids."""
    frame = pl.concat(source.frames(columns))
    for column in (user, item):
        present = keys_of(frame[column]) != MISSING
        if not present.all():
            say(f"{len(present) - present.sum():,} of {len(present):,} rows have no {column}, and are left out.")
            frame = frame.filter(present)
    if not frame.height:
        raise WideDeepError(
            f"No row of {source.name} has both {user!r} and {item!r}. Check it, and `where` if you gave it."
        )
    return frame


def times_of(frame: pl.DataFrame, roles: Roles) -> Doubles:
    if roles.time is None:
        return np.zeros(frame.height)
    with naming(roles.time):
        times = read_times(frame[roles.time], roles.times)
        if np.isnan(times).any():
            raise BadCell("has rows with no `time`. Fill them in, or leave them out with `where`.")
    return np.array(times)


def are_in(rows: Log, log: Log, repeats: bool = False) -> np.ndarray:
    """Which rows `log` has too. With `repeats`, a row that it has n times accounts for only n of them."""
    names = ["user", "item", "time"]
    frames = [pl.DataFrame(dict(zip(names, each, strict=False))) for each in (rows, log)]
    if repeats:
        frames = [frame.with_columns(turn=pl.int_range(pl.len()).over(names)) for frame in frames]
    found = frames[0].with_row_index().join(frames[1], on=frames[1].columns, how="semi")
    return np.bincount(found["index"].to_numpy(), minlength=len(rows.users)) > 0


def read_tables(
    given: Mapping[str, Data | None], encoding: str, earlier: Records | None
) -> tuple[dict[str, SideTable], list[Path]]:
    """The side tables by key. Given ones take the place of those of `earlier`, and need the same features."""
    kept = earlier.tables if earlier else {}
    fresh, paths = [], []
    for (key, data), option in zip(given.items(), ("user_table", "item_table"), strict=True):
        if data is None:
            continue
        if earlier:
            table, read = refreshed(kept.get(key), data, option, encoding)
        else:
            source = open_source(data, Reading(encoding=encoding), expected=[key])
            table, read = read_side_table(key, source), source.paths
        fresh.append(table)
        paths += read
    return kept | {table.key: table for table in keep_apart(fresh)}, paths


def with_tables(records: Records, tables: Mapping[str, SideTable]) -> Records:
    """The item table's ids join the catalogue."""
    user_table, item_table = tables.get(records.roles.user), tables.get(records.roles.item)
    items = records.items.extended(item_table.frame[item_table.key]) if item_table else records.items
    return replace(records, items=items, user_table=user_table, item_table=item_table)


def _remark_on(left_out: Sequence[str], options: Options) -> None:
    if left_out:
        say(
            f"Left out: {', '.join(left_out)}. Such columns often give the item away. Name those that are known "
            "at request time in `context`, and put facts about items in `item_table`."
        )
    for name in left_out:
        words = clues.words_of(name)
        test = next((_GRADES[word] for word in words if word in _GRADES), None)
        if test and name.casefold() not in (options.where or "").casefold():
            column = name if name.isidentifier() else f'"{name}"'
            say(f"Every row counts as a liking, whatever its {name}. To pick rows, give `where`: {column} {test}")
        if options.time is None and clues.named_as_time(name):
            say(f"If {name} is when each row happened, name it in `time`: recent rows then count for more.")


def _infer_roles(
    frame: pl.DataFrame, tables: Mapping[str, SideTable], options: Options, left_out: tuple[str, ...]
) -> Roles:
    user, item, time = str(options.user), str(options.item), options.time
    of_users, of_items = (tables[key].frame if key in tables else frame.select(key).clear() for key in (user, item))
    if clashes := match_columns([*options.context, user], of_items.columns):
        raise WideDeepError(
            f"Column {min(clashes)!r} is in the item table, so it cannot describe a request too. "
            "Take it out of `context`, or out of the table."
        )
    contexts = frame.select(user, *options.context).head(SAMPLE_ROWS)
    readable = [*of_users.columns, *of_items.columns, *options.context]
    for option in (*_ROLE_OPTIONS, "lists"):
        known = [*readable, *left_out] if option == "ignore" else readable
        for name in set(getattr(options, option)) - match_columns(getattr(options, option), known).keys():
            raise WideDeepError(
                f"`{option}` names {name!r}, which is not in a side table or in `context`.{near_match(name, known)}"
            )
    of_users = of_users.drop(match_columns(options.context, of_users.columns).values())
    parts = [_schema(part, options, typed) for part, typed in ((of_users, of_users), (contexts, frame))]
    features = [feature for part in parts for feature in part.features[1:]]
    if time not in options.numeric:  # as for labelled rows, `time` gives only its hour and weekday
        features = [f for f in features if not (f.column == time and f.part and f.kind == "number")]
    times: TimeSpelling = "unambiguous"
    if time is not None:
        with naming(time):
            times = spelling_of(frame[time])
    of_requests = Schema(features, parts[0].dropped | parts[1].dropped)
    return Roles(user, item, time, options.context, times, _schema(of_items, options, of_items), of_requests, left_out)


def _schema(sample: pl.DataFrame, options: Options, whole: pl.DataFrame) -> Schema:
    """The roles of a table whose first column holds ids. If the `whole` is all text, it says nothing of types."""

    def present(names: Collection[str]) -> list[str]:
        return list(match_columns(names, sample.columns[1:]))

    named: dict[str, Any] = {option: tuple(present(getattr(options, option))) for option in _ROLE_OPTIONS}
    lists = {name: options.lists[name] for name in present(options.lists)}
    own = msgspec.structs.replace(Options(item=sample.columns[0], lists=lists), **named)
    return infer_schema(sample, own, came_typed(whole))
