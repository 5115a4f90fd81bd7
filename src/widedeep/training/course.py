"""The order in which rows are learned, and the noise that they are learned under.

Both are functions of the seed and the position alone, so a run can go on from any leg.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from widedeep.batch import Block, Floats
from widedeep.kernels.hashing import draws
from widedeep.network.layout import Layout
from widedeep.network.wiring import MASK_OFFSETS, NO_NOISE, Noise, widest
from widedeep.training.blocks import Blocks
from widedeep.training.engine import Lesson
from widedeep.training.recipe import Recipe
from widedeep.training.statistics import Statistics

_FEWEST_STEPS_A_LEG, _MOST_ROWS_A_LEG = 10, 10_000_000


def steady_noise(layout: Layout, recipe: Recipe, counts: Floats, seed: int) -> Noise:
    """The noise that does not depend on the rows. `counts` says how often each embedding's id occurs."""
    noise = NO_NOISE
    if recipe.hide_rare:
        noise = noise._replace(rarity=(recipe.hide_rare / (recipe.hide_rare + counts)).astype(np.float32))
    if recipe.dropout:
        survives = np.random.default_rng([seed, 4]).random(MASK_OFFSETS + widest(layout)) >= recipe.dropout
        scale = 1 / float(survives.mean())
        noise = noise._replace(masks=(survives * scale).astype(np.float32), survivor_scale=scale)
    return noise


class Course:
    """Epochs over some blocks, each cut into `checks` legs."""

    def __init__(
        self, sets: Sequence[Blocks], counted: Sequence[Blocks], statistics: Statistics, noise: Noise,
        batch_size: int, checks: int, seed: int,
    ) -> None:  # fmt: skip
        """The statistics are counted over `counted`."""
        self._places = [(blocks, index) for blocks in sets for index in range(len(blocks))]
        self._sizes = np.array([size for blocks in sets for size in blocks.sizes])
        self._counted, self._statistics, self._noise = counted, statistics, noise
        self._batch_size, self._seed, self.checks = batch_size, seed, checks
        self.rows = int(self._sizes.sum())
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
            self._statistics.count((block for blocks in self._counted for block in blocks), draw)
            self._draw = draw

    def lessons(self, leg: int) -> Iterator[Lesson]:
        self.count(leg)
        epoch, (begin, end) = leg // self.checks, self.leg_rows(leg)
        start = 0
        for place in np.random.default_rng([self._seed, 5, epoch]).permutation(len(self._places)).tolist():
            if max(begin, start) < min(end, start + self._sizes[place]):
                if self._current is None or self._current[0] != (epoch, place):
                    self._current = None  # let go of one block before reading the next
                    self._current = (epoch, place), self._lesson(epoch, place)
                lesson = self._current[1]
                yield lesson._replace(order=lesson.order[max(begin - start, 0) : end - start])
            start += self._sizes[place]

    def _lesson(self, epoch: int, place: int) -> Lesson:
        blocks, index = self._places[place]
        block: Block = blocks[index]
        noise, statistics = self._noise, self._statistics
        if len(noise.rarity) or len(noise.masks):
            noise = noise._replace(seeds=draws(block.targets.serials, self._seed, 6, epoch).view(np.uint64))
        if statistics.by_fold.size:
            noise = noise._replace(folds=statistics.folds(block.targets), fold_count=statistics.fold_count)
        order = np.random.default_rng([self._seed, 7, epoch, place]).permutation(block.rows)
        return Lesson(block, order, noise, statistics.by_fold)


def checks_an_epoch(rows: int, batch_size: int, wanted: int) -> int:
    return max(min(max(wanted, rows // _MOST_ROWS_A_LEG), rows // (batch_size * _FEWEST_STEPS_A_LEG)), 1)
