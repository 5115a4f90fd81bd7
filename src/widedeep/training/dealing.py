"""The last pass over the parsed rows: encode them, and deal them into blocks to learn from and to validate on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from widedeep.batch import Block, Keyed, Keys, Targets
from widedeep.errors import WideDeepError
from widedeep.features.encoder import Encoder
from widedeep.kernels.threads import map_ahead
from widedeep.model.fingerprints import Printer, row_hashes
from widedeep.training.blocks import Blocks
from widedeep.training.inputs import Inputs
from widedeep.training.priors import Priors
from widedeep.training.survey import Chunk, Survey, parse_chunks


class Dealt:
    def __init__(
        self, inputs: Inputs, survey: Survey, encoder: Encoder, held_out: Callable[[Targets], np.ndarray], threads: int
    ) -> None:
        self._survey, self._encoder, self._threads = survey, encoder, threads
        budget = survey.options.memory * 1e9
        self.train, self.valid = Blocks(budget / 2), Blocks(budget / 4)
        self.priors, self.printer, self.valid_printer = (
            Priors(survey.labels.task, survey.labels.outputs),
            Printer(),
            Printer(),
        )
        chunks = (survey.chunks.take(index) for index in range(len(survey.chunks)))
        for hashes, targets in self._deal(chunks, held_out):
            self.priors.add(targets)
            self.printer.add(hashes, targets)
        if not self.train.rows:
            raise WideDeepError("No rows are left to learn from. Lower `valid_fraction`, or bring more rows.")
        if inputs.valid:
            given = (chunk for _, chunk in parse_chunks(inputs.valid_frames(), inputs.parser, survey.options, threads))
            for hashes, targets in self._deal(given, lambda targets: np.ones(len(targets.serials), bool)):
                self.valid_printer.add(hashes, targets)
            if not self.valid.rows:
                raise WideDeepError(f"The validation data, {inputs.valid.name}, has no labelled row with any weight.")

    def _deal(
        self, chunks: Iterable[Chunk], held_out: Callable[[Targets], np.ndarray]
    ) -> Iterator[tuple[Keys, Targets]]:
        survey, encoder, seed = self._survey, self._encoder, self._survey.options.seed
        mean_weight = np.float32(survey.sample[1].weights.mean(dtype=np.float64))

        def encode(part: tuple[Keyed, Targets]) -> tuple[Keys, Targets, list[Block], list[Block]]:
            keyed, targets = part[0], part[1]._replace(weights=part[1].weights / mean_weight)
            block, held = Block(encoder.encode(keyed), targets), held_out(targets)
            to_learn, to_check = (Blocks.cut(block, np.flatnonzero(rows), seed) for rows in (~held, held))
            return row_hashes(survey.parser, keyed, targets), targets, to_learn, to_check

        parts = (
            (piece, Targets(*(array[rows] for array in targets)))
            for keyed, targets in map(survey.labelled, chunks)
            for rows, piece in encoder.pieces(keyed)
        )
        for hashes, targets, to_learn, to_check in map_ahead(encode, parts, self._threads):
            self.train.add(to_learn)
            self.valid.add(to_check)
            yield hashes, targets
