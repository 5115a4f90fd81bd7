"""Where the rows live. Training reaches them only through a `Site`: this machine, or a cluster's workers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol, cast

from widedeep.features.encoder import Encoder
from widedeep.features.vocabulary import Census
from widedeep.kernels.threads import cores, side_by_side
from widedeep.model.fingerprints import Hasher, Overlap, Print
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.training.blocks import Blocks, Hand, RowSet, Summary
from widedeep.training.course import Course
from widedeep.training.dealing import Dealer, Dealt, Receipt
from widedeep.training.engine import make_engine
from widedeep.training.inputs import Inputs
from widedeep.training.recipe import Recipe
from widedeep.training.spool import Spool
from widedeep.training.state import State
from widedeep.training.survey import Chunk, Counts, Sampler, count_crosses, parse_chunks


class Teacher(Protocol):
    def __call__(self, course: Course, state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        """Run the state's next leg, updating `state` and reporting rows to `advance`. Return the summed loss."""


class Site(Protocol):
    """The methods are in the order that a run calls them."""

    workers: int

    def overlap(self, hasher: Hasher, prints: Sequence[Print]) -> Overlap:
        """For a warm start: which of the rows the model has learned. `survey` then skips those."""

    def survey(self, counts: Counts) -> Chunk:
        """Parse and keep the rows, add them to `counts`, and return a sample of them."""

    def count_crosses(self, census: Census, encoder: Encoder) -> None:
        """Add the kept rows' crossed values to the census."""

    def deal(self, dealer: Dealer) -> Dealt:
        """Encode the kept rows, which are then let go."""

    def deal_valid(self, dealer: Dealer) -> Dealt:
        """Read and encode the validation data."""

    def summarise(
        self, sets: Sequence[RowSet], work: Callable[[Hand], Summary], merge: Callable[[Summary, Summary], object]
    ) -> Summary:
        """See `blocks.Summarise`."""

    def teacher(self, layout: Layout, recipe: Recipe) -> Teacher: ...


class Machine:
    """Everything in this process: rows past the `memory` budget wait on its disk."""

    workers = 1

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._options, self._frames = inputs, inputs.options, inputs.frames
        self._threads, self._budget = inputs.options.threads or cores(), inputs.options.memory * 1e9
        self._chunks = Spool[Chunk](self._budget / 2)

    def overlap(self, hasher: Hasher, prints: Sequence[Print]) -> Overlap:
        overlap = hasher.overlap(self._inputs.source, prints)
        self._frames = hasher.new_only(self._frames, overlap)
        return overlap

    def survey(self, counts: Counts) -> Chunk:
        sampler, parser = Sampler(self._options), self._inputs.parser

        def keep(chunk: Chunk) -> None:
            sampler.add(chunk)
            self._chunks.append(chunk)

        for frame, chunk in parse_chunks(self._frames, parser, self._options, self._threads):
            uses = partial(counts.add, frame, chunk.keyed, parser, self._threads), partial(keep, chunk)
            side_by_side(uses, self._threads)
        return sampler.sample()

    def count_crosses(self, census: Census, encoder: Encoder) -> None:
        count_crosses(census, encoder, self._chunks, self._threads)

    def deal(self, dealer: Dealer) -> Dealt:
        return self._into_blocks(dealer, map(self._chunks.take, range(len(self._chunks))))

    def deal_valid(self, dealer: Dealer) -> Dealt:
        parsed = parse_chunks(self._inputs.valid_frames(), self._inputs.parser, self._options, self._threads)
        return self._into_blocks(dealer, (chunk for _, chunk in parsed))

    def summarise(
        self, sets: Sequence[RowSet], work: Callable[[Hand], Summary], merge: Callable[[Summary, Summary], object]
    ) -> Summary:
        return work(Hand(cast(Sequence[Blocks], sets), [each.rows for each in sets], self._threads))

    def teacher(self, layout: Layout, recipe: Recipe) -> Teacher:
        engine = make_engine(layout, recipe, self._options)
        return lambda course, state, *how: engine.run(course.lessons(state.position.legs), state, *how)

    def _into_blocks(self, dealer: Dealer, chunks: Iterable[Chunk]) -> Dealt:
        train, valid, receipt = Blocks(self._budget / 2), Blocks(self._budget / 4), Receipt(dealer.labels)
        for to_learn, to_check in dealer.deal(chunks, receipt, self._threads):
            train.add(to_learn)
            valid.add(to_check)
        return Dealt(train, valid, receipt)
