"""Every frozen table of keys, laid end to end so that one call looks up many columns."""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from widedeep.batch import Ids, Indices, Keys
from widedeep.kernels import keytable
from widedeep.kernels.jit import kernel
from widedeep.kernels.keytable import look_ahead, seek

_ROWS_A_PASS = 4096  # their ids stay in the cache while one column after another is written
_CACHED_KEYS = 16_384  # a table this small stays there too, and prefetching only costs


class Tables:
    def __init__(self, tables: Sequence[Keys]) -> None:
        sizes = [(len(keys), keytable.slot_count(len(keys))) for keys in tables]
        self.starts = np.array([(0, 0), *sizes], np.int64).cumsum(0)  # [tables + 1, 2]: in `keys` and in the slots
        self.keys = np.concatenate([np.zeros(0, np.uint64), *tables])
        self._slots = np.zeros(self.starts[-1, 1], np.int32)
        for table in range(len(tables)):
            keytable.fill(self._slots[self.starts[table, 1] : self.starts[table + 1, 1]], self[table])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, table: int) -> Keys:
        return self.keys[self.starts[table, 0] : self.starts[table + 1, 0]]

    def look_up(self, wanted: Keys, tables: Indices, ids: Ids, first_column: int) -> None:
        """ids[row, first_column + i] = the id of wanted[i, row] in tables[i]."""
        _look_up(self._slots, self.keys, self.starts, wanted, tables, ids, first_column)

    def places(self, wanted: Keys, table: int = 0) -> Ids:
        """The id of each wanted key in one table, or 0."""
        ids = np.zeros((len(wanted), 1), np.int32)
        self.look_up(np.require(wanted, None, ["C", "W"])[None], np.array([table], np.int64), ids, 0)
        return ids[:, 0]

    def look_up_items(self, wanted: Keys, tables: Indices, spans: Indices, items: Ids) -> None:
        """The same for lists: the items of `spans[:, i]` are sought in tables[i]."""
        _look_up_items(self._slots, self.keys, self.starts, wanted, tables, spans, items)


@kernel
def _look_up(slots: Ids, keys: Keys, starts: Indices, wanted: Keys, tables: Indices, ids: Ids, first: int) -> None:
    for begin in range(0, len(ids), _ROWS_A_PASS):
        for column in range(len(tables)):
            table, sought = tables[column], wanted[column]
            own_keys = keys[starts[table, 0] : starts[table + 1, 0]]
            own_slots = slots[starts[table, 1] : starts[table + 1, 1]]
            for row in range(begin, min(begin + _ROWS_A_PASS, len(ids))):
                if len(own_keys) > _CACHED_KEYS:
                    look_ahead(own_slots, own_keys, sought, row)
                ids[uint64(row), uint64(first + column)] = own_slots[seek(own_slots, own_keys, sought[uint64(row)])]


@kernel
def _look_up_items(
    slots: Ids, keys: Keys, starts: Indices, wanted: Keys, tables: Indices, spans: Indices, items: Ids
) -> None:
    for column in range(len(tables)):
        table, done = tables[column], (0, 0)
        own_keys = keys[starts[table, 0] : starts[table + 1, 0]]
        own_slots = slots[starts[table, 1] : starts[table + 1, 1]]
        for row in range(len(spans)):
            span = spans[row, column, 0], spans[row, column, 1]
            if span != done:  # a request's rows share its context's lists
                for item in range(span[0], span[1]):
                    look_ahead(own_slots, own_keys, wanted, item)
                    items[item] = own_slots[seek(own_slots, own_keys, wanted[item])]
            done = span
