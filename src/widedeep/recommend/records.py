"""All the raw data that a recommender holds: the log, the ids and the side tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import polars as pl

from widedeep.batch import Ids, Keyed
from widedeep.config import Names
from widedeep.explain.wording import counted
from widedeep.features.parser import Parser
from widedeep.features.schema import Schema, TimeSpelling
from widedeep.features.side_tables import SideTable
from widedeep.recommend.ids import IdTable
from widedeep.recommend.log import Log


class Roles(msgspec.Struct, frozen=True):
    user: str
    item: str
    time: str | None
    context: Names
    times: TimeSpelling
    of_items: Schema  # the id, then the item table's features
    of_requests: Schema  # the user table's features and the context's
    left_out: Names  # the log's other columns


@dataclass(frozen=True)
class Records:
    roles: Roles
    log: Log
    users: IdTable
    items: IdTable  # those of the log, then the item table's others
    contexts: pl.DataFrame  # the distinct ones, after a row of nulls; no rows without `context`
    user_table: SideTable | None
    item_table: SideTable | None

    @property
    def tables(self) -> dict[str, SideTable]:
        """The side tables, by key."""
        return {table.key: table for table in (self.user_table, self.item_table) if table}

    @cached_property
    def catalogue(self) -> Keyed:
        """A parsed row for each item."""
        parser = Parser(self.roles.of_items, [self.item_table] if self.item_table else [])
        return parser.frame(self.items.names.to_frame(self.roles.item))

    @cached_property
    def request_parser(self) -> Parser:
        return Parser(self.roles.of_requests, [self.user_table] if self.user_table else [])

    def requests(self, users: pl.Series, contexts: pl.DataFrame) -> Keyed:
        """A parsed row for each user and its context. A column that `contexts` lacks is missing."""
        absent = [
            pl.repeat(None, len(users), eager=True).alias(name)
            for name in self.roles.context
            if name not in contexts.columns
        ]
        return self.request_parser.frame(pl.DataFrame([users.alias(self.roles.user), *contexts, *absent]))

    def live_requests(self, users: pl.Series, context: Mapping[str, Any]) -> Keyed:
        """The same for users who share one context."""
        is_read = self.roles.user in self.request_parser.required
        rows = [{self.roles.user: user} if is_read else {} for user in users.to_list()]
        return self.request_parser.records(rows, dict.fromkeys(self.roles.context) | dict(context))

    def check_tables(self) -> None:
        """Parse the side tables now, so that a bad cell is named before any work and not in a request."""
        _ = self.catalogue, self.request_parser

    @property
    def sizes(self) -> str:
        counts = {"interaction": len(self.log.users), "user": len(self.users) - 1, "item": len(self.items) - 1}
        return ", ".join(counted(count, noun) for noun, count in counts.items())

    @property
    def request_columns(self) -> list[str]:
        """What a request may say: its context, and values in place of the user table's."""
        return list(dict.fromkeys([*self.roles.context, *self.roles.of_requests.columns]))

    def logged_requests(self, users: Ids, contexts: Ids) -> Keyed:
        return self.requests(
            self.users.names.gather(users), self.contexts[contexts] if self.roles.context else self.contexts
        )

    def without(self, ids: pl.Series) -> "Records":
        """With no trace of these users."""
        stays = np.ones(len(self.users), bool)
        stays[self.users.numbers(ids)], stays[0] = False, True
        log, contexts, table = self.log.take(stays[self.log.users]), self.contexts, self.user_table
        log = log._replace(users=(stays.cumsum(dtype=np.int32) - 1)[log.users])
        if self.roles.context:
            used, numbers = np.unique(np.append(0, log.contexts), return_inverse=True)
            log, contexts = log._replace(contexts=numbers[1:].astype(np.int32)), contexts[used]
        if table:
            table = SideTable(
                table.key, table.frame.filter(~np.isin(np.arange(table.frame.height), table.rows_of(ids)))
            )
        return replace(
            self, log=log, users=IdTable(self.users.names.filter(stays)), contexts=contexts, user_table=table
        )


def number_contexts(frame: pl.DataFrame) -> tuple[pl.DataFrame, Ids]:
    """The distinct rows after a row of nulls, and each row's number among them."""
    padded = pl.concat([frame.clear(1), frame])
    firsts = (
        padded.with_columns(pl.int_range(pl.len()).alias("")).select(pl.col("").first().over(frame.columns)).to_series()
    )
    distinct, numbers = np.unique(firsts.to_numpy(), return_inverse=True)
    return padded[distinct], numbers[1:].astype(np.int32)
