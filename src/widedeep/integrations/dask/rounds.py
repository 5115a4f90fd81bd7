"""A leg of training as rounds: each worker learns its own rows from the same state, and then their changes merge."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from distributed import Future

from widedeep.batch import Block
from widedeep.config import Options
from widedeep.integrations.dask.crew import FAN, Crew, own_threads
from widedeep.integrations.dask.merging import Change, added, copy_of, difference, merged
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.training.course import Course, Tutor
from widedeep.training.engine import LocalEngine
from widedeep.training.recipe import Recipe, with_options
from widedeep.training.state import State

# Young weights move fast and workers soon disagree, so a round is at most a share of all the steps before it.
FEWEST_STEPS, MOST_STEPS, _GROWTH = 4, 512, 0.1


@dataclass(frozen=True)
class _Learner:
    layout: Layout
    recipe: Recipe
    options: Options

    def learn(
        self, state: State, tutor: Tutor, rules: Rules, block: Block, place: int, rows: slice, step: int
    ) -> Change:
        recipe = with_options(self.recipe, self.options)  # for this worker's processor
        engine = LocalEngine(self.layout, recipe, own_threads(self.options.threads))
        lesson, own = tutor.lesson(block, place), copy_of(state)
        own.position.steps = step
        loss = engine.run([lesson._replace(order=lesson.order[rows])], own, rules, lambda _: None)
        return difference(state, own, rules, loss)


class Rounds:
    """A `training.site.Teacher`. Each worker keeps its own copy of the state, so only changes travel in a leg."""

    def __init__(self, crew: Crew, layout: Layout, recipe: Recipe, options: Options) -> None:
        self._crew, self._batch_size = crew, recipe.batch_size
        self._learner = crew.share(_Learner(layout, recipe, options))
        self._tutor: tuple[Course, int, Future] | None = None

    def __call__(self, course: Course, state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        self._crew.reseat()
        last, rounds = self._submit(course, state, rules)
        loss = 0.0
        for rows, losses in rounds:
            loss += sum(self._crew.gather(losses))
            advance(rows)
        learned = last.result().arrays()
        for name, array in state.arrays().items():
            array[:] = learned[name]
        return loss

    def _submit(self, course: Course, state: State, rules: Rules) -> tuple[Future, list[tuple[int, list[Future]]]]:
        """The state after the leg, and each round's rows and losses. The rounds run with no word from the driver."""
        crew, position, rounds = self._crew, state.position, []
        tutor = self._shared(course, course.tutor(position.legs))
        first = crew.share(State(state.weights._replace(statistics=state.weights.statistics[:0]), state.moments))
        states, changes = [first] * crew.size, list[Future]()
        for place, begin, end in course.spans(position.legs):
            stripe = course.block(place)
            for shares in self._cut(stripe.sizes, begin, end, state):
                if changes:
                    states = [crew.submit(merged, own, rules, *changes, seat=seat) for seat, own in enumerate(states)]
                step, rows = position.steps, sum(share.stop - share.start for share in shares)
                changes = [
                    crew.submit(_Learner.learn, self._learner, own, tutor, rules, block, place, share, step, seat=seat)
                    for seat, (own, block, share) in enumerate(zip(states, stripe.blocks, shares, strict=True))
                    if share.stop > share.start
                ]
                changes = list(crew.narrow(changes, added, FAN))
                rounds.append((rows, [crew.submit(attrgetter("loss"), change) for change in changes]))
                position.steps += -(-max(share.stop - share.start for share in shares) // self._batch_size)
        return crew.submit(merged, states[0], rules, *changes, seat=0) if changes else first, rounds

    def _cut(self, sizes: list[int], begin: int, end: int, state: State) -> Iterator[list[slice]]:
        """Rows `begin` to `end` of a stripe, in rounds: for each, the rows of each worker's block."""
        total = sum(sizes)
        while begin < end:
            steps = min(max(int(_GROWTH * state.position.steps), FEWEST_STEPS), MOST_STEPS)
            rows = steps * self._batch_size * total // max(sizes)
            stop = end if end - begin < 1.5 * rows or len(sizes) == 1 else begin + rows
            shares = [slice(begin * size // total, stop * size // total) for size in sizes]
            if any(share.stop > share.start for share in shares):
                yield shares
            begin = stop

    def _shared(self, course: Course, tutor: Tutor) -> Future:
        """It holds the statistics of every fold, so it is sent only once an epoch."""
        if self._tutor is None or self._tutor[:2] != (course, tutor.epoch):
            self._tutor = course, tutor.epoch, self._crew.share(tutor)
        return self._tutor[2]
