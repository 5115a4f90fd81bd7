"""What the training loop asks of an engine, and the engine that runs on this machine's cores."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import NamedTuple, Protocol

from widedeep.batch import Block, Floats, Indices
from widedeep.config import Options
from widedeep.kernels.threads import cores
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.network.stepper import Stepper
from widedeep.network.wiring import Noise
from widedeep.training.recipe import Recipe
from widedeep.training.state import State


class Lesson(NamedTuple):
    """Rows of one block, in the order to learn them."""

    block: Block
    order: Indices
    noise: Noise
    statistics: Floats  # by fold

    def part(self, begin: int, end: int) -> "Lesson":
        return self._replace(order=self.order[begin:end])


class Engine(Protocol):
    def run(self, lessons: Iterable[Lesson], state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        """Step through the lessons, updating `state` and reporting rows to `advance`. Return the summed loss."""


class LocalEngine:
    def __init__(self, layout: Layout, recipe: Recipe, threads: int) -> None:
        self._stepper, self._batch_size = Stepper(layout, recipe.batch_size, threads, recipe.paired), recipe.batch_size

    def run(self, lessons: Iterable[Lesson], state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        loss, position = 0.0, state.position
        for block, order, noise, statistics in lessons:
            weights = state.weights._replace(statistics=statistics)
            loss += self._stepper.run(weights, state.moments, rules, position.steps, block, order, noise, advance)
            position.steps += -(-len(order) // self._batch_size)
        return loss


def check_device(options: Options) -> None:
    if options.device != "cpu":
        import_module("widedeep.integrations.cuda").check_device(options.device)


def make_engine(layout: Layout, recipe: Recipe, options: Options) -> Engine:
    if options.device != "cpu":
        return import_module("widedeep.integrations.cuda").TorchEngine(layout, recipe, options.device)
    return LocalEngine(layout, recipe, options.threads or cores())
