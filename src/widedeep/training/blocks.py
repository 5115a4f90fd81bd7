"""Encoded rows, dealt into blocks that each resemble the whole data, and the choice of rows to hold out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from widedeep.batch import Block, Targets
from widedeep.config import Options
from widedeep.kernels.hashing import draws
from widedeep.training.spool import Spool, size_of

_PIECE_BYTES, _BLOCK_BYTES = 1 << 17, 1 << 26
_MOST_HELD_OUT = 200_000
_FEWEST_HELD_OUT = 20

Summary = TypeVar("Summary")


class RowSet(Protocol):
    """Blocks of encoded rows, wherever they are. Only the site that made a set knows what indexing it gives."""

    rows: int

    @property
    def sizes(self) -> list[int]: ...

    def __getitem__(self, index: int) -> Any: ...


class Hand(NamedTuple):
    """The rows that one task has at hand: on one machine, all of them."""

    sets: Sequence[Iterable[Block]]
    rows: Sequence[int]  # in each set
    threads: int

    def blocks(self) -> Iterator[Block]:
        return chain.from_iterable(self.sets)


class Summarise(Protocol):
    def __call__(
        self, sets: Sequence[RowSet], work: Callable[[Hand], Summary], merge: Callable[[Summary, Summary], object]
    ) -> Summary:
        """Run `work` where the rows are. Where they are in several hands, `merge` adds its second to its first."""


class Blocks(Sequence[Block]):
    """A chunk is shuffled and cut into small pieces, and a block takes pieces from all along the data.

    So a file sorted by label or by user trains like a shuffled one, whether the pieces are in memory or on disk.
    """

    def __init__(self, budget: float) -> None:
        self.rows, self._bytes = 0, 0
        self._pieces = Spool[Block](budget)
        self._piece_rows: list[int] = []
        self._joined: dict[int, Block] = {}

    @staticmethod
    def cut(block: Block, rows: np.ndarray, seed: int) -> list[Block]:
        """The pieces for `add` that hold these rows of a chunk."""
        if not len(rows):
            return []
        rows = np.random.default_rng([seed, block.targets.serials[0]]).permutation(rows)
        count = min(size_of(block) * len(rows) // block.rows // _PIECE_BYTES + 1, len(rows))
        return [block.take(piece) for piece in np.array_split(rows, count)]

    def add(self, pieces: list[Block]) -> None:
        for piece in pieces:
            self._pieces.append(piece)
            self._piece_rows.append(piece.rows)
            self.rows, self._bytes = self.rows + piece.rows, self._bytes + size_of(piece)

    @property
    def sizes(self) -> list[int]:
        return [sum(self._piece_rows[index :: len(self)]) for index in range(len(self))]

    def __len__(self) -> int:
        return min(blocks_for(self._bytes), len(self._pieces))

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        places = range(index, len(self._pieces), len(self))
        if not self._pieces.in_memory:
            return Block.join([self._pieces[place] for place in places])
        if index not in self._joined:
            self._joined[index] = Block.join([self._pieces.take(place) for place in places])
        return self._joined[index]

    def __iter__(self) -> Iterator[Block]:
        return (self[index] for index in range(len(self)))


def blocks_for(size: int) -> int:
    """How many blocks this many bytes of encoded rows make."""
    return -(-size // _BLOCK_BYTES)


def choose_held_out(sample: Targets, rows: int, options: Options) -> Callable[[Targets], np.ndarray]:
    """A test for the rows to validate on: the latest with `time`, else rows at random."""
    share = options.valid_fraction
    if share is None:
        share = min(0.1, _MOST_HELD_OUT / rows) if 0.1 * rows >= _FEWEST_HELD_OUT else 0

    def by_row(targets: Targets) -> np.ndarray:
        return draws(targets.serials, options.seed, 2) < share

    if share and options.time and np.ptp(sample.times):
        # Rows of one moment stay together. Where those of the last are too many, only some of them are held out.
        cut = max(
            np.quantile(sample.times, 1 - share, method="higher"), sample.times[sample.times > sample.times.min()].min()
        )
        kept = (
            1.0
            if (sample.times >= cut).mean() <= 2 * share
            else (share - (sample.times > cut).mean()) / (sample.times == cut).mean()
        )
        return lambda t: (t.times > cut) | (t.times == cut) & (draws(t.serials, options.seed, 2) < kept)
    return by_row
