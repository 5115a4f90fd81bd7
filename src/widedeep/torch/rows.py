"""Encoded rows as tensors."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from msgspec.structs import replace
from torch import Tensor

from widedeep.batch import Batch, span_positions
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.features.targets import read_targets, target_columns
from widedeep.model import Model
from widedeep.model.reading import open_for


class Bag(NamedTuple):
    """One list column's items, row after row."""

    ids: Tensor
    weights: Tensor
    rows: Tensor  # the row that each item is in


class Rows(NamedTuple):
    """One batch, as `WideAndDeep` takes it."""

    ids: Tensor  # [rows, categories, bins and crosses]
    numbers: Tensor  # [rows, numbers]
    lists: tuple[Bag, ...]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Rows":
        return self.map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        return Rows(change(self.ids), change(self.numbers), tuple(Bag(*map(change, bag)) for bag in self.lists))


class Stretch(NamedTuple):
    """Many batches in one set of tensors. The host knows where each starts, so taking one never waits for a GPU."""

    rows: Rows
    size: int
    bounds: list[list[int]]  # [lists, batches + 1]: in the list's items

    @staticmethod
    def of(batch: Batch, size: int) -> "Stretch":
        bags, bounds = [], []
        for spans in batch.spans.transpose(1, 0, 2):
            lengths, used = spans[:, 1] - spans[:, 0], span_positions(spans)
            rows = np.repeat(np.arange(batch.rows) % size, lengths)
            bags.append(Bag(*map(torch.from_numpy, (batch.items[used], batch.item_weights[used], rows))))
            bounds.append([*(lengths.cumsum() - lengths)[::size].tolist(), len(used)])
        return Stretch(Rows(torch.from_numpy(batch.ids), torch.from_numpy(batch.numbers), tuple(bags)), size, bounds)

    def batches(self) -> Iterator[tuple[slice, Rows]]:
        """Each batch, after its place among the rows."""
        ids, numbers, lists = self.rows
        for step, begin in enumerate(range(0, len(ids), self.size)):
            place, runs = slice(begin, begin + self.size), (slice(*each[step : step + 2]) for each in self.bounds)
            bags = tuple(Bag(*(tensor[run] for tensor in bag)) for bag, run in zip(lists, runs, strict=True))
            yield place, Rows(ids[place], numbers[place], bags)


def batches(model: Model, data: Data, batch_size: int = 1024, **reading: Any) -> Iterator[Rows]:
    """The data's rows in order, encoded as `predict` encodes them, at most `batch_size` at a time."""
    for frame in open_for(model.open(data, reading), model.parser):
        yield from _encode(model, frame, batch_size)


def labelled_batches(
    model: Model, data: Data, batch_size: int = 1024, **reading: Any
) -> Iterator[tuple[Rows, Tensor, Tensor]]:
    """The batches that `WideAndDeep.loss` takes: rows, labels [rows, label columns] and weights [rows].

    A label is 0 or 1, a standardised value, or a class's index; NaN where it is missing.
    """
    options = replace(model.options, time=None, group=None)
    for frame in open_for(model.open(data, reading), model.parser, options.label, target_columns(options)):
        targets, done = read_targets(frame, model.description.labels, options, 0), 0
        for rows in _encode(model, frame, batch_size):
            place = slice(done, done := done + len(rows.ids))
            yield rows, torch.from_numpy(targets.labels[place]), torch.from_numpy(targets.weights[place])


def _encode(model: Model, frame: pl.DataFrame, batch_size: int) -> Iterator[Rows]:
    if batch_size < 1:
        raise WideDeepError(f"`batch_size` is {batch_size}, and must be at least 1.")
    for _, piece in model.encoder.pieces(model.parser.frame(frame)):
        for _, rows in Stretch.of(model.encoder.encode(piece), batch_size).batches():
            yield rows
