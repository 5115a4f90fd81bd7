"""Encoded rows on the workers, shuffled between them so that every worker's blocks resemble the whole data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from distributed import Future

from widedeep.batch import Block
from widedeep.errors import WideDeepError
from widedeep.integrations.dask.crew import Crew
from widedeep.training.blocks import blocks_for

_CUTS_A_BLOCK, _FEWEST_CUTS = 32, 8  # more would mix sorted data better, and each is a task


class Pile(NamedTuple):
    """The encoded rows of one piece of the data."""

    block: Future
    rows: int
    size: int  # in bytes


class Stripe(NamedTuple):
    """A block for each worker. A course takes a stripe for one block."""

    blocks: list[Future | None]  # None where there are too few rows to go round
    sizes: list[int]


class Stripes:
    """A `training.blocks.RowSet`."""

    def __init__(self, crew: Crew, piles: Sequence[Pile]) -> None:
        self.rows, seats = sum(pile.rows for pile in piles), crew.size
        count = seats * blocks_for(-(-sum(pile.size for pile in piles) // seats))
        cuts: list[list[Future]] = [[] for _ in range(count)]
        sizes, turn = [0] * count, 0
        for pile in filter(lambda pile: pile.rows, piles):
            ways = min(max(-(-_CUTS_A_BLOCK * count * pile.rows // self.rows), _FEWEST_CUTS), count, pile.rows)
            for way in range(ways):
                cuts[turn].append(crew.submit(_cut, pile.block, pile.rows, way, ways))
                sizes[turn] += len(range(way, pile.rows, ways))
                turn = (turn + 1) % count
        blocks = [crew.submit(_join, *own, seat=at % seats) if own else None for at, own in enumerate(cuts)]
        self._stripes = [Stripe(blocks[at : at + seats], sizes[at : at + seats]) for at in range(0, count, seats)]
        self.sizes = [sum(stripe.sizes) for stripe in self._stripes]

    def __getitem__(self, index: int) -> Stripe:
        return self._stripes[index]

    def at(self, seat: int) -> list[Future]:
        return [block for stripe in self._stripes if (block := stripe.blocks[seat]) is not None]


def _cut(block: Block | None, rows: int, way: int, ways: int) -> Block:
    if block is None or block.rows != rows:  # it was read again, for a worker that died
        raise WideDeepError("The data changed while the `cluster` was training on it. Train on files that stay still.")
    return block.take(np.arange(way, rows, ways))


def _join(*cuts: Block) -> Block:
    return Block.join(cuts)
