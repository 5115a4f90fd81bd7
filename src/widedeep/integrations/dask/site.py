"""The rows of a training run, on a cluster. Each task does for a piece of the data what one machine does for all."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import itemgetter
from typing import cast

from distributed import Future

from widedeep.batch import Block
from widedeep.config import Options
from widedeep.data.source import Source
from widedeep.features.encoder import Encoder
from widedeep.features.parser import Parser
from widedeep.features.targets import target_columns
from widedeep.features.vocabulary import Census
from widedeep.integrations.dask.crew import Crew, own_threads
from widedeep.integrations.dask.rounds import Rounds
from widedeep.integrations.dask.stripes import Pile, Stripes
from widedeep.model.fingerprints import Hasher, Overlap, Print, Printer, compare
from widedeep.model.reading import open_for
from widedeep.network.layout import Layout
from widedeep.training.blocks import Hand, RowSet, Summary
from widedeep.training.dealing import Dealer, Dealt, Receipt
from widedeep.training.inputs import Inputs
from widedeep.training.recipe import Recipe
from widedeep.training.spool import size_of
from widedeep.training.survey import Chunk, Counts, Sampler, count_crosses, cross_census, merge_census, parse_chunks

_BLOCKS_A_TASK = 8
_SERIALS_A_PIECE = 1 << 40  # before the pieces' rows are counted, serials need only be in order

_Parsed = tuple[list[Chunk], Counts]  # serials count from the piece's first row
_Encoded = tuple[Block | None, Block | None, Receipt]  # to learn from, and to validate on


class ClusterSite:
    """A `training.site.Site`. A row's serial is its place in all the data, so its random draws are one machine's."""

    def __init__(self, crew: Crew, inputs: Inputs) -> None:
        self._crew, self._inputs, self._options, self.workers = crew, inputs, inputs.options, crew.size
        self._pieces, self._reader = self._cut(inputs.source), _Reader(inputs.parser, inputs.options)
        self._valid_pieces = self._cut(inputs.valid) if inputs.valid else []
        self._chunks: list[Future] = []

    def overlap(self, hasher: Hasher, prints: Sequence[Print]) -> Overlap:
        crew, shared = self._crew, self._crew.share(hasher)

        def each(method: Callable[..., object], argument: object) -> list[Future]:
            given = crew.share(argument)
            return [crew.submit(_hashed, method, shared, *piece, given) for piece in enumerate(self._pieces)]

        printer = crew.total(each(Hasher.printer, prints), Printer.merge)
        overlap = compare(prints, printer, lambda found: sum(crew.gather(each(Hasher.covered, found))))
        self._reader = replace(self._reader, learned=(hasher, overlap))
        return overlap

    def survey(self, counts: Counts) -> Chunk:
        crew, sampler = self._crew, Sampler(self._options)
        parsed = self._parse(self._reader, self._pieces)
        summaries = [crew.submit(itemgetter(1), each) for each in parsed]
        self._chunks, rows, size = self._numbered(parsed)
        del parsed
        sampler.expect(rows, size)
        samples = [crew.submit(_sample, sampler, chunks) for chunks in self._chunks]
        counts.merge(crew.total(summaries, Counts.merge))
        for sample in crew.gather(samples):
            sampler.add(sample)
        return sampler.sample()

    def count_crosses(self, census: Census, encoder: Encoder) -> None:
        crew, shared = self._crew, self._crew.share(encoder)
        counted = [crew.submit(_count_crosses, shared, self._options, chunks) for chunks in self._chunks]
        merge_census(census, crew.total(counted, merge_census))

    def deal(self, dealer: Dealer) -> Dealt:
        chunks, self._chunks = self._chunks, []
        return self._deal(dealer, chunks)

    def deal_valid(self, dealer: Dealer) -> Dealt:
        parsed = self._parse(replace(self._reader, learned=None, counting=False), self._valid_pieces)
        return self._deal(dealer, self._numbered(parsed)[0])

    def summarise(
        self, sets: Sequence[RowSet], work: Callable[[Hand], Summary], merge: Callable[[Summary, Summary], object]
    ) -> Summary:
        crew, shared, summaries = self._crew, self._crew.share(work), []
        crew.reseat()
        for seat in range(crew.size):
            blocks = [block for stripes in cast(Sequence[Stripes], sets) for block in stripes.at(seat)]
            for first in range(0, len(blocks), _BLOCKS_A_TASK):
                held = blocks[first : first + _BLOCKS_A_TASK]
                summaries.append(crew.submit(_summarise, shared, self._options.threads, *held, seat=seat))
        return crew.total(summaries, merge)

    def teacher(self, layout: Layout, recipe: Recipe) -> Rounds:
        return Rounds(self._crew, layout, recipe, self._options)

    def _cut(self, source: Source) -> list[Source]:
        return self._crew.pieces(source, self._inputs.parser, target_columns(self._options))

    def _parse(self, reader: "_Reader", pieces: list[Source]) -> list[Future]:
        shared = self._crew.share(reader)
        return [self._crew.submit(_Reader.parse, shared, *piece) for piece in enumerate(pieces)]

    def _numbered(self, parsed: list[Future]) -> tuple[list[Future], int, int]:
        """Each piece's chunks with their true serials, and the rows and bytes in all."""
        rows, sizes = zip(*self._crew.gather([self._crew.submit(_measure, each) for each in parsed]), strict=True)
        firsts = accumulate(rows, initial=0)
        return (
            [self._crew.submit(_number, *piece) for piece in zip(parsed, firsts, strict=False)],
            sum(rows),
            sum(sizes),
        )

    def _deal(self, dealer: Dealer, chunks: list[Future]) -> Dealt:
        crew, shared = self._crew, self._crew.share(dealer)
        encoded = [crew.submit(_encode, shared, each) for each in chunks]
        chunks.clear()  # so that Dask frees each piece once it is encoded
        receipt = crew.total([crew.submit(itemgetter(2), each) for each in encoded], Receipt.merge)
        crew.reseat()

        def stripes(which: int) -> Stripes:
            blocks = [crew.submit(itemgetter(which), each) for each in encoded]
            measures = crew.gather([crew.submit(_weigh, block) for block in blocks])
            return Stripes(crew, [Pile(block, *measure) for block, measure in zip(blocks, measures, strict=True)])

        return Dealt(stripes(0), stripes(1), receipt)


@dataclass(frozen=True)
class _Reader:
    parser: Parser
    options: Options
    learned: tuple[Hasher, Overlap] | None = None  # rows that a warm start skips
    counting: bool = True  # false for validation data, which also needs no target but the label

    def parse(self, place: int, piece: Source) -> _Parsed:
        parser, options, targets = self.parser, self.options, target_columns(self.options)
        frames = open_for(piece, parser, targets if self.counting else options.label, targets)
        if self.learned:
            frames = _hashed(Hasher.new_only, self.learned[0], place, frames, self.learned[1])
        chunks, counts = [], Counts(parser.schema, options)
        for frame, chunk in parse_chunks(frames, parser, options, 1):
            chunks.append(chunk)
            if self.counting:
                counts.add(frame, chunk.keyed, parser, 1)
        return chunks, counts


def _hashed(method: Callable[..., Summary], hasher: Hasher, place: int, *arguments: object) -> Summary:
    return method(replace(hasher, first=place * _SERIALS_A_PIECE), *arguments)


def _measure(parsed: _Parsed) -> tuple[int, int]:
    return sum(len(chunk.serials) for chunk in parsed[0]), size_of(tuple(parsed[0]))


def _number(parsed: _Parsed, first: int) -> list[Chunk]:
    return [chunk._replace(serials=first + chunk.serials) for chunk in parsed[0]]


def _sample(blank: Sampler, chunks: list[Chunk]) -> Chunk:
    sampler = deepcopy(blank)
    for chunk in chunks:
        sampler.add(chunk)
    return sampler.sample()


def _count_crosses(encoder: Encoder, options: Options, chunks: list[Chunk]) -> Census:
    census = cross_census(encoder, options)
    count_crosses(census, encoder, chunks, 1)
    return census


def _encode(dealer: Dealer, chunks: list[Chunk]) -> _Encoded:
    receipt, train, valid = Receipt(dealer.labels), list[Block](), list[Block]()
    for to_learn, to_check in dealer.deal(chunks, receipt, 1):
        train += to_learn
        valid += to_check
    return Block.join(train) if train else None, Block.join(valid) if valid else None, receipt


def _weigh(block: Block | None) -> tuple[int, int]:
    return (0, 0) if block is None else (block.rows, size_of(block))


def _summarise(work: Callable[[Hand], Summary], threads: int | None, *blocks: Block) -> Summary:
    return work(Hand([[block] for block in blocks], [block.rows for block in blocks], own_threads(threads)))
