"""The order in which rows are learned, and the noise that they are learned under.

Both are functions of the seed and the position alone, so a run can go on from any leg.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widedeep.batch import Block, Floats
from widedeep.kernels.hashing import draws
from widedeep.network.wiring import NO_NOISE, Noise
from widedeep.training.blocks import RowSet, Summarise
from widedeep.training.engine import Lesson
from widedeep.training.recipe import Recipe
from widedeep.training.statistics import Folding, Statistics

_FEWEST_STEPS_A_LEG, _MOST_ROWS_A_LEG = 10, 10_000_000


def steady_noise(recipe: Recipe, counts: Floats) -> Noise:
    """The noise that does not depend on the rows. `counts` says how often each embedding's id occurs."""
    if not recipe.hide_rare:
        return NO_NOISE
    return NO_NOISE._replace(rarity=(recipe.hide_rare / (recipe.hide_rare + counts)).astype(np.float32))


class Tutor(NamedTuple):
    """Makes one epoch's lessons."""

    noise: Noise
    folding: Folding
    statistics: Floats  # by fold
    seed: int
    epoch: int

    def lesson(self, block: Block, place: int) -> Lesson:
        noise = self.noise
        if len(noise.rarity):
            noise = noise._replace(seeds=draws(block.targets.serials, self.seed, 6, self.epoch).view(np.uint64))
        if self.statistics.size:
            noise = noise._replace(folds=self.folding.of(block.targets), fold_count=self.folding.folds)
        order = np.random.default_rng([self.seed, 7, self.epoch, place]).permutation(block.rows)
        return Lesson(block, order, noise, self.statistics)


class Course:
    """Epochs over some blocks, each cut into `checks` legs."""

    def __init__(
        self, sets: Sequence[RowSet], counted: Sequence[RowSet], summarise: Summarise, statistics: Statistics,
        noise: Noise, batch_size: int, checks: int, seed: int,
    ) -> None:  # fmt: skip
        """The statistics are counted over `counted`."""
        self._places = [(blocks, index) for blocks in sets for index in range(len(blocks.sizes))]
        self._sizes = [size for blocks in sets for size in blocks.sizes]
        self._counted, self._summarise, self._statistics, self._noise = counted, summarise, statistics, noise
        self._batch_size, self._seed, self.checks = batch_size, seed, checks
        self.rows = sum(self._sizes)
        self._draw: int | None = None
        self._current: tuple[tuple[int, int], Lesson] | None = None

    def leg_rows(self, leg: int) -> tuple[int, int]:
        """Where the leg starts and stops, in rows of its epoch."""
        steps, part = -(-self.rows // self._batch_size), leg % self.checks
        begin, end = (edge * steps // self.checks * self._batch_size for edge in (part, part + 1))
        return begin, min(end, self.rows)

    def count(self, leg: int) -> None:
        """Have the statistics ready for this leg. Folds are drawn anew each epoch."""
        draw = 0 if self._statistics.by_time else leg // self.checks
        if draw != self._draw:
            self._draw, self._current = draw, None
            self._statistics.count(self._counted, self._summarise, draw)

    def tutor(self, leg: int) -> Tutor:
        self.count(leg)
        return Tutor(self._noise, self._statistics.folding, self._statistics.by_fold, self._seed, leg // self.checks)

    def spans(self, leg: int, begin: int, end: int) -> Iterator[tuple[int, int, int]]:
        """These rows of the leg's epoch: the place of a block, and where they start and stop in its lesson."""
        start = 0
        for place in np.random.default_rng([self._seed, 5, leg // self.checks]).permutation(len(self._places)).tolist():
            if max(begin, start) < min(end, start + self._sizes[place]):
                yield place, max(begin - start, 0), min(end - start, self._sizes[place])
            start += self._sizes[place]

    def block(self, place: int) -> Any:
        blocks, index = self._places[place]
        return blocks[index]

    def lessons(self, leg: int) -> Iterator[Lesson]:
        """The leg's lessons, from blocks that are in this process."""
        tutor = self.tutor(leg)
        for place, begin, end in self.spans(leg, *self.leg_rows(leg)):
            if self._current is None or self._current[0] != (tutor.epoch, place):
                self._current = None  # let go of one block before reading the next
                self._current = (tutor.epoch, place), tutor.lesson(self.block(place), place)
            yield self._current[1].part(begin, end)


def checks_an_epoch(rows: int, batch_size: int, wanted: int, workers: int) -> int:
    needed = rows // (workers * _MOST_ROWS_A_LEG)
    return max(min(max(wanted, needed), rows // (batch_size * _FEWEST_STEPS_A_LEG)), 1)
