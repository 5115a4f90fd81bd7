"""Finding crosses that explain what the single columns do not.

The single columns are fitted additively. A candidate is then scored by the loss that it saves when each row gets
its cell's Newton weight without the row itself, -(G - g) / (H - h + 2), under one line search. The best candidate
joins the fit if rows that were held out gain too, and its extensions by one column become candidates.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numba import float32, uint32, uint64

from widedeep.batch import Block, Floats, Ids, Indices, span_positions
from widedeep.config import Names, Task
from widedeep.features.encoding import Encoding
from widedeep.kernels.hashing import mix
from widedeep.kernels.jit import inline, kernel
from widedeep.kernels.keytable import AHEAD, slot_count
from widedeep.kernels.threads import cores, together
from widedeep.kernels.vector import prefetch
from widedeep.network.losses import activate

_RIDGE = 2.0
_STEP = 0.7  # of a chosen cross's weights
_MOST_OUTPUTS = 3
_MOST_CROSSES, _MOST_COLUMNS, _HIGHEST_ORDER = 32, 256, 4
_LEAST_GAIN = 0.1
_MOST_REFUSED = 8  # by the held-out rows. Noise passes them half of the time, so this also bounds the false finds
_RESCORED = 12  # candidates, each round
_SCREENING = 40_000_000  # rows times candidates: more candidates are first tried on fewer rows
_ITEMS = 1_000_000  # of one list, in the sample
_LONGEST_LIST = 200  # on average; longer ones would multiply the cost of training


class _Cells(NamedTuple):
    """A column or a cross: for each entry (a row, or a list's item), its cell and its row, in row order."""

    cells: Ids
    rows: Ids
    size: int  # the count of cells


def search_crosses(
    encoding: Encoding, sample: Block, held_out: np.ndarray, task: Task, offset: Sequence[float],
    allowed: Sequence[str], given: Sequence[Names], threads: int,
) -> list[Names]:  # fmt: skip
    """Crosses of the `allowed` features, best first, beyond those `given`. The sample must be in random order."""
    lengths = (sample.batch.spans[..., 1] - sample.batch.spans[..., 0]).mean(0)
    rows = min(sample.rows, int(_ITEMS / max([1, *lengths[lengths <= _LONGEST_LIST]])))
    sample = sample.take(np.argsort(held_out[:rows], kind="stable"))
    fit = _Fit(sample, rows - int(held_out[:rows].sum()), task, offset, threads)
    everyone = np.arange(rows, dtype=np.int32)
    columns, lists = {}, set()
    for name, (is_list, index, _) in encoding.members.items():
        if not is_list:
            columns[name] = _compact(sample.batch.ids[:, index], everyone)
        elif lengths[index] <= _LONGEST_LIST:
            spans = sample.batch.spans[:, index]
            columns[name] = _compact(
                sample.batch.items[span_positions(spans)], everyone.repeat(spans[:, 1] - spans[:, 0])
            )
            lists.add(name)
    fine = {
        c.features[0]: _compact(sample.batch.ids[:, i], everyone)
        for i, c in enumerate(encoding.ids)
        if c.role == "bins"
    }
    singles = list((columns | fine).items())
    gains = {name: fit.gains([(cells, None)], rows)[0] for name, cells in singles}
    for _ in range(5):
        for _, cells in sorted(singles, key=lambda single: -gains[single[0]]):
            fit.absorb(cells, None, _STEP)

    names = [name for name in allowed if name in columns and columns[name].size > 1]
    names = sorted(names, key=lambda name: -gains[name])[:_MOST_COLUMNS]
    names.sort(key=lambda name: name not in lists)  # a list can only be a cross's first member
    parents: dict[Names, _Cells] = {(name,): columns[name] for name in names}
    pool: dict[Names, float] = {}
    offered = {frozenset(cross) for cross in given}

    def operands(cross: Names) -> tuple[_Cells, _Cells]:
        return parents[cross[:-1]], columns[cross[-1]]

    def offer(crosses: list[Names], budget: int) -> None:
        crosses = [cross for cross in crosses if cross[-1] not in lists and frozenset(cross) not in offered]
        offered.update(map(frozenset, crosses))
        if crosses:
            tried = min(max(budget // len(crosses), 4000), fit.rows)
            screened = fit.gains(list(map(operands, crosses)), tried) * fit.rows / tried
            pool.update(zip(crosses, screened, strict=True))

    offer(list(combinations(names, 2)), _SCREENING)
    found: list[Names] = []
    refused = 0
    for _ in range(2 * _MOST_CROSSES):
        leaders = sorted(pool, key=lambda cross: -pool[cross])[:_RESCORED]
        if len(found) == _MOST_CROSSES or refused == _MOST_REFUSED or not leaders or pool[leaders[0]] < _LEAST_GAIN:
            break
        pool.update(zip(leaders, fit.gains(list(map(operands, leaders)), fit.rows), strict=True))
        best = max(leaders, key=lambda cross: pool[cross])
        # The best of many candidates gains about log(their count) by luck. A search must beat that once to go on.
        if pool[best] < (_LEAST_GAIN if found else 2 * math.log(1 + len(offered))):
            if not found and max(pool.values()) == pool[best]:
                break
            continue
        del pool[best]
        if crossed := fit.absorb(*operands(best), _STEP, checked=True):
            found.append(best)
            if len(best) < _HIGHEST_ORDER:
                parents[best] = crossed
                offer([(*best, name) for name in names if name not in best], _SCREENING // _MOST_CROSSES)
        else:
            refused += 1
    return found


def _compact(ids: Ids, rows: Ids) -> _Cells:
    seen = np.bincount(ids, minlength=1) > 0
    return _Cells((seen.cumsum(dtype=np.int32) - 1)[ids], rows, int(seen.sum()))


class _Fit:
    """A running additive model. The first `rows` rows are fitted; the rest are held out."""

    def __init__(self, sample: Block, rows: int, task: Task, offset: Sequence[float], threads: int) -> None:
        self.rows, self._threads, self._squared = rows, min(threads, cores()), task == "regression"
        priors = activate(np.array([offset], np.float32), task)[0]
        outputs = np.argsort(-priors, kind="stable")[:_MOST_OUTPUTS]
        labels = sample.targets.labels == outputs if task == "multiclass" else sample.targets.labels[:, outputs]
        self._weights = np.ascontiguousarray((sample.targets.weights[:, None] * ~np.isnan(labels)).T, np.float32)
        self._labels = np.ascontiguousarray(np.nan_to_num(labels).T, np.float32)
        start = priors[outputs] if self._squared else np.log(priors[outputs] / (1 - priors[outputs]))
        self._logits = np.repeat(start[:, None], sample.rows, 1).astype(np.float32)
        self._slopes = np.empty((*self._logits.shape, 2), np.float32)  # the loss's first and second derivatives
        self._nothing = _Cells(np.zeros(sample.rows, np.int32), np.zeros(0, np.int32), 1)
        self._buffers: dict[int, tuple[np.ndarray, ...]] = {}
        self._differentiate()

    def gains(self, candidates: Sequence[tuple[_Cells, _Cells | None]], rows: int) -> np.ndarray:
        """The loss that each candidate would save on the first `rows` rows."""
        gains, rows = np.zeros(len(candidates)), min(rows, self.rows)
        parts = min(self._threads, len(candidates))

        def score(part: int) -> None:
            for place in range(part, len(candidates), parts):
                gains[place] = self._try(part, *candidates[place], rows, rows)[1]

        together(score, parts)
        return gains

    def absorb(self, first: _Cells, second: _Cells | None, share: float, checked: bool = False) -> _Cells | None:
        """Add a share of the candidate's weights, and return its cells. If `checked`, only where held-out rows gain."""
        total = self._logits.shape[1]
        count, _ = self._try(0, first, second, self.rows, total)
        _, cells, _, steps = self._buffers[0]
        held, slopes = share * steps[:, self.rows :], self._slopes[:, self.rows :]
        if checked and held.size and -(held * (slopes[..., 0] + held * slopes[..., 1] / 2)).sum() <= 0:
            return None
        self._logits += share * steps
        self._differentiate()
        return _Cells(cells[: len(first.cells)].copy(), first.rows, count)

    def _try(self, part: int, first: _Cells, second: _Cells | None, fitted: int, rows: int) -> tuple[int, float]:
        size = max(len(first.cells), 1)
        if part not in self._buffers or len(self._buffers[part][1]) < size:
            slots, sums = np.empty(slot_count(size), np.int64), np.empty((slot_count(size), 2), np.float32)
            self._buffers[part] = slots, np.empty(size, np.int32), sums, np.empty_like(self._logits)
        ends = first.rows.searchsorted(np.array([fitted, rows], np.int32))
        return _try(first, second or self._nothing, self._slopes, fitted, rows, *ends, *self._buffers[part])

    def _differentiate(self) -> None:
        scores = self._logits if self._squared else 1 / (1 + np.exp(-self._logits.clip(-30, 30)))
        self._slopes[..., 0] = self._weights * (scores - self._labels)
        self._slopes[..., 1] = self._weights if self._squared else self._weights * scores * (1 - scores)


@inline
def _pair(first: _Cells, second: _Cells, entry: int) -> int:
    return np.int64(first.cells[uint64(entry)]) * second.size + second.cells[uint32(first.rows[uint64(entry)])]


@kernel
def _try(
    first: _Cells, second: _Cells, slopes: Floats, fitted: int, rows: int, fitted_entries: int, entries: int,
    slots: Indices, cells: Ids, sums: Floats, steps: Floats,
) -> tuple[int, float]:  # fmt: skip
    """Cross two columns into `cells`, and put the rows' changes of logit in `steps`. Return cell count and gain."""
    count = first.size * second.size
    if count <= entries:
        for entry in range(entries):
            cells[entry] = _pair(first, second, entry)
    else:  # number the pairs that occur, by their slots in a hash table
        count = 2
        while count < 2 * entries:
            count *= 2
        mask = uint64(count - 1)
        for slot in range(count):
            slots[slot] = -1
        for entry in range(entries):
            prefetch(slots, mix(_pair(first, second, min(entry + AHEAD, entries - 1))) & mask)
            pair = _pair(first, second, entry)
            place = mix(pair) & mask
            while (slots[place] != pair) & (slots[place] != -1):
                place = (place + uint64(1)) & mask
            slots[place], cells[entry] = pair, place

    gain = 0.0
    for output in range(len(slopes)):
        slope, step = slopes[output], steps[output]
        for cell in range(count):
            sums[cell, 0] = sums[cell, 1] = 0
        for row in range(rows):
            step[row] = 0
        for entry in range(fitted_entries):
            cell, row = uint32(cells[entry]), uint32(first.rows[entry])
            sums[cell, 0] += slope[row, 0]
            sums[cell, 1] += slope[row, 1]
        for entry in range(entries):
            cell, row, own = uint32(cells[entry]), uint32(first.rows[entry]), float32(entry < fitted_entries)
            step[row] -= (sums[cell, 0] - own * slope[row, 0]) / (sums[cell, 1] - own * slope[row, 1] + float32(_RIDGE))
        descent, curvature = float32(0), float32(1e-9)
        for row in range(fitted):
            descent -= slope[row, 0] * step[row]
            curvature += slope[row, 1] * step[row] * step[row]
        length = min(max(descent / curvature, float32(0)), float32(1.5))
        gain += length * (descent - length * curvature / 2)
        for row in range(rows):
            step[row] *= length
    return count, gain
