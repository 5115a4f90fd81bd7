"""What an encoder computes, and where in a `Batch` it puts each result."""

from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from widedeep.config import Names
from widedeep.features.bins import COARSE, FINE
from widedeep.features.schema import Schema


class Cross(msgspec.Struct, frozen=True, omit_defaults=True):
    features: Names
    searched: bool = False


class Column(NamedTuple):
    """One column of a batch's ids, spans or numbers."""

    role: Literal["category", "list", "bins", "coarse bins", "cross", "number", "flag", "product", "vector"]
    features: Names
    table: int = -1

    @property
    def name(self) -> str:
        return (" * " if self.role == "product" else " x ").join(self.features)


class Encoding(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Tables are numbered: first the vocabularies, then the crosses', then the bins'."""

    schema: Schema
    vocabularies: tuple[Names, ...]  # the features that share each one
    crosses: tuple[Cross, ...] = ()
    binned: Names = ()  # numbers whose fine bins are inputs
    crossable: Names = ()  # numbers whose coarse bins are computed
    flagged: Names = ()  # numbers that were sometimes missing in training
    products: tuple[Names, ...] = ()
    scaling: Literal["quantile", "none"] = "quantile"
    vector_scales: tuple[float, ...] = ()  # each vector feature is multiplied by one
    held: dict[str, int] = {}  # for a `training_only` category, the id that stands in when it is missing
    held_numbers: dict[str, float] = {}

    @cached_property
    def bins(self) -> list[tuple[str, int]]:
        """Each table of bins: its number's name, and its level."""
        return [(name, FINE) for name in self.binned] + [(name, COARSE) for name in self.crossable]

    @cached_property
    def ids(self) -> list[Column]:
        first = len(self.vocabularies) + len(self.crosses)
        return [
            *(Column("category", (f.name,), self._tables[f.name]) for f in self.schema.categories),
            *(
                Column("coarse bins" if level else "bins", (name,), first + i)
                for i, (name, level) in enumerate(self.bins)
            ),
            *self._crosses(with_lists=False),
        ]

    @cached_property
    def lists(self) -> list[Column]:
        plain = [Column("list", (f.name,), self._tables[f.name]) for f in self.schema.lists]
        return plain + self._crosses(with_lists=True)

    @cached_property
    def numbers(self) -> list[Column]:
        return [
            *(Column("number", (f.name,)) for f in self.schema.numbers),
            *(Column("flag", (name,)) for name in self.flagged),
            *(Column("product", names) for names in self.products),
            *(Column("vector", (f.name,)) for f in self.schema.vectors for _ in range(f.width)),
        ]

    @cached_property
    def members(self) -> dict[str, tuple[bool, int, int]]:
        """For each feature that can be crossed: whether it is a list, its column in the batch, and its table."""
        return {
            column.features[0]: (column.role == "list", index, column.table)
            for columns in (self.ids, self.lists)
            for index, column in enumerate(columns)
            if column.role in ("category", "list", "coarse bins")
        }

    @cached_property
    def _tables(self) -> dict[str, int]:
        return {name: table for table, names in enumerate(self.vocabularies) for name in names}

    def _crosses(self, with_lists: bool) -> list[Column]:
        lists = {feature.name for feature in self.schema.lists}
        return [
            Column("cross", cross.features, table)
            for table, cross in enumerate(self.crosses, len(self.vocabularies))
            if lists.isdisjoint(cross.features) != with_lists
        ]
