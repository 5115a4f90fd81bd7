"""A leg of training as rounds: each worker learns its own rows from the same state, and then their changes merge."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from distributed import Future

from widedeep.batch import Block
from widedeep.config import Options
from widedeep.integrations.dask.crew import FAN, Crew, own_threads
from widedeep.integrations.dask.merging import Change, added, copy_of, difference, merged
from widedeep.integrations.dask.pacing import round_steps, worker_rules
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.training.course import Course, Tutor
from widedeep.training.engine import LocalEngine
from widedeep.training.recipe import Recipe, with_options
from widedeep.training.state import State

_LEGS_HELD = 4
"""The driver sends out its state again after this many legs, which bounds what a worker's death makes Dask repeat."""

_Share = list[tuple[Future, int, int, int]]
"""One worker's rows in one round: blocks, each with its place in the course, and where the rows start and stop."""


class _Learner:
    """Each worker has a copy, which keeps the memory that it learns in: fresh pages are slow."""

    def __init__(self, layout: Layout, recipe: Recipe, options: Options, workers: int) -> None:
        self._layout, self._recipe, self._options, self._workers = layout, recipe, options, workers
        self._spare: list[tuple[LocalEngine, State]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Learner, (self._layout, self._recipe, self._options, self._workers)

    def learn(
        self, state: State, tutor: Tutor, rules: Rules, share: list[tuple[Block, int, int, int]], step: int
    ) -> Change:
        try:
            engine, own = self._spare.pop()
            own.copy_from(state.arrays())
        except IndexError:
            recipe = with_options(self._recipe, self._options)  # for this worker's processor
            engine, own = LocalEngine(self._layout, recipe, own_threads(self._options.threads)), copy_of(state)
        own.position.steps = step
        lessons = (tutor.lesson(block, place).part(begin, end) for block, place, begin, end in share)
        loss = engine.run(lessons, own, worker_rules(rules, self._workers, step), lambda _: None)
        change = difference(state, own, rules, loss)
        self._spare.append((engine, own))
        return change


class Rounds:
    """A `training.site.Teacher`. Each worker keeps its own copy of the state, so mostly changes travel."""

    def __init__(self, crew: Crew, layout: Layout, recipe: Recipe, options: Options) -> None:
        self._crew, self._batch_size = crew, recipe.batch_size
        self._learner = crew.share(_Learner(layout, recipe, options, crew.size))
        self._tutor: tuple[Course, int, Future] | None = None
        self._held: dict[tuple[Course, int], Future] = {}  # the state at the start of the next leg, on a worker

    def __call__(self, course: Course, state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        self._crew.reseat()
        leg = state.position.legs
        first = self._held.pop((course, leg), None) or self._crew.share(
            State(state.weights._replace(statistics=state.weights.statistics[:0]), state.moments)
        )
        last, rounds = self._submit(course, state, rules, first)
        loss = 0.0
        for rows, losses in rounds:
            loss += sum(self._crew.gather(losses))
            advance(rows)
        state.copy_from(last.result().arrays())
        self._held = {(course, leg + 1): last} if (leg + 1) % _LEGS_HELD else {}
        return loss

    def _submit(
        self, course: Course, state: State, rules: Rules, first: Future
    ) -> tuple[Future, list[tuple[int, list[Future]]]]:
        """The state after the leg, and each round's rows and losses. The rounds run with no word from the driver."""
        crew, position, rounds = self._crew, state.position, []
        tutor = self._shared(course, course.tutor(position.legs))
        states, changes = [first] * crew.size, list[Future]()
        for shares in self._cut(course, state):
            if changes:
                states = [crew.submit(merged, own, rules, *changes, seat=seat) for seat, own in enumerate(states)]
            changes = [
                crew.submit(_Learner.learn, self._learner, own, tutor, rules, share, position.steps, seat=seat)
                for seat, (own, share) in enumerate(zip(states, shares, strict=True))
                if share
            ]
            changes = list(crew.narrow(changes, added, FAN))
            sizes = [[end - begin for *_, begin, end in share] for share in shares]
            rounds.append((sum(map(sum, sizes)), [crew.submit(attrgetter("loss"), change) for change in changes]))
            position.steps += max(sum(-(-size // self._batch_size) for size in own) for own in sizes)
        return crew.submit(merged, states[0], rules, *changes, seat=0) if changes else first, rounds

    def _cut(self, course: Course, state: State) -> Iterator[list[_Share]]:
        """The leg's rounds, as each worker's share. The caller counts the steps of one before it takes the next."""
        seats, (begin, end) = self._crew.size, course.leg_rows(state.position.legs)
        rows_a_step = seats * self._batch_size
        while begin < end:
            rows = rows_a_step * round_steps(state.position.steps, course.rows // rows_a_step)
            stop = end if end - begin < 1.5 * rows or seats == 1 else begin + rows
            shares: list[_Share] = [[] for _ in range(seats)]
            for place, first, last in course.spans(state.position.legs, begin, stop):
                blocks, sizes = course.block(place)
                for share, block, size in zip(shares, blocks, sizes, strict=True):
                    own_first, own_last = (-(-edge * size // sum(sizes)) for edge in (first, last))
                    if own_first < own_last:
                        share.append((block, place, own_first, own_last))
            if any(shares):
                yield shares
            begin = stop

    def _shared(self, course: Course, tutor: Tutor) -> Future:
        """It holds the statistics of every fold, so it is sent only once an epoch."""
        if self._tutor is None or self._tutor[:2] != (course, tutor.epoch):
            self._tutor = course, tutor.epoch, self._crew.share(tutor)
        return self._tutor[2]
