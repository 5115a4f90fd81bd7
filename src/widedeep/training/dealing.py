"""The last pass over the parsed rows: encode them, and deal them into those to learn from and to validate on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widedeep.batch import Block, Keyed, Keys, Targets
from widedeep.config import Options
from widedeep.features.encoder import Encoder
from widedeep.features.labels import Labels
from widedeep.features.parser import Parser
from widedeep.kernels.threads import map_ahead
from widedeep.model.fingerprints import Printer, row_hashes
from widedeep.training.blocks import Blocks, RowSet
from widedeep.training.priors import Priors
from widedeep.training.survey import Chunk, labelled


class Receipt:
    """What is noted of the rows as they are dealt."""

    def __init__(self, labels: Labels) -> None:
        self.priors, self.printer = Priors(labels.task, labels.outputs), Printer()

    def merge(self, later: "Receipt") -> None:
        self.priors.sums += later.priors.sums
        self.printer.merge(later.printer)


class Dealt(NamedTuple):
    train: RowSet
    valid: RowSet
    receipt: Receipt


@dataclass(frozen=True)
class Dealer:
    parser: Parser
    options: Options
    labels: Labels
    encoder: Encoder
    held_out: Callable[[Targets], np.ndarray]
    mean_weight: np.float32

    def deal(
        self, chunks: Iterable[Chunk], receipt: Receipt, threads: int
    ) -> Iterator[tuple[list[Block], list[Block]]]:
        """Shuffled pieces to learn from, and to validate on."""
        parts = (
            (piece, Targets._make(array[rows] for array in targets))
            for keyed, targets in (labelled(chunk, self.labels, self.options, self.parser.schema) for chunk in chunks)
            for rows, piece in self.encoder.pieces(keyed)
        )
        for hashes, targets, to_learn, to_check in map_ahead(self._encode, parts, threads):
            receipt.priors.add(targets)
            receipt.printer.add(hashes, targets)
            yield to_learn, to_check

    def _encode(self, part: tuple[Keyed, Targets]) -> tuple[Keys, Targets, list[Block], list[Block]]:
        keyed, targets = part[0], part[1]._replace(weights=part[1].weights / self.mean_weight)
        block, held = Block(self.encoder.encode(keyed), targets), self.held_out(targets)
        to_learn, to_check = (Blocks.cut(block, np.flatnonzero(rows), self.options.seed) for rows in (~held, held))
        return row_hashes(self.parser, keyed, targets), targets, to_learn, to_check
