"""The one training loop: find where to stop on held-out rows, then learn those rows too."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widedeep.batch import UNKNOWN, Batch, Floats, span_positions
from widedeep.errors import WideDeepError
from widedeep.messages import progress_bar, say
from widedeep.metrics import Evaluation
from widedeep.model.description import Check
from widedeep.network.layout import Layout
from widedeep.network.losses import activate
from widedeep.network.scorer import Scorer
from widedeep.network.weights import Weights
from widedeep.network.wiring import Noise
from widedeep.training.blocks import Blocks
from widedeep.training.course import Course, checks_an_epoch
from widedeep.training.engine import Engine
from widedeep.training.recipe import Recipe
from widedeep.training.state import State
from widedeep.training.statistics import Statistics

FINDING_THE_STOP, LEARNING_THE_REST, DONE = range(3)
_ANNEALING_PARTS = 8  # of a leg, each at one rate


@dataclass
class Trainer:
    layout: Layout
    recipe: Recipe
    engine: Engine
    statistics: Statistics
    noise: Noise
    train: Blocks
    valid: Blocks
    learn_valid: bool  # the validation rows were taken from the data, and the model must not lack them
    counts: Floats  # how often each embedding's id occurs, held-out rows included
    fresh_state: Callable[[], State]
    seed: int
    threads: int
    after_leg: Callable[[State], None] = lambda _: None

    def fit(self, state: State) -> State:
        """Go on from `state` to the end."""
        position = state.position
        if position.stage == FINDING_THE_STOP:
            self._find_the_stop(state)
            if self.valid.rows:
                state.return_to_best()
            if self.learn_valid and self.recipe.refit:
                del state
                state = self.fresh_state()
                position.steps, state.position = state.position.steps, position
            position.stage, position.legs = LEARNING_THE_REST if self.learn_valid else DONE, 0
        if position.stage == LEARNING_THE_REST:
            self._learn_the_rest(state)
        self._check_last_steps(state)
        return state

    def scoring_weights(self, state: State) -> Weights:
        layers = state.moments.layer_average if self.recipe.rules.averaging else state.weights.layers
        return state.weights._replace(layers=layers, statistics=self.statistics.overall)

    def _course(self, sets: list[Blocks], counted: list[Blocks], checks: int) -> Course:
        return Course(sets, counted, self.statistics, self.noise, self.recipe.batch_size, checks, self.seed)

    @property
    def _checks(self) -> int:
        return checks_an_epoch(self.train.rows, self.recipe.batch_size, self.recipe.checks if self.valid.rows else 1)

    def _find_the_stop(self, state: State) -> None:
        position, recipe = state.position, self.recipe
        course = self._course([self.train], [self.train], self._checks)
        unseen = self._unseen()
        course.count(max(position.legs - 1, 0))
        while position.legs < recipe.epochs * course.checks:
            if self.valid.rows and position.legs - position.best_legs >= recipe.patience:
                break
            scale = position.scales[-1] if position.scales else 1.0
            if position.legs > position.best_legs and self.valid.rows:
                scale *= recipe.cut
            position.scales.append(scale)
            legs = None if self.valid.rows else recipe.epochs * course.checks
            check = self._leg(state, course, scale, legs, f"Epoch {position.legs // course.checks + 1}")
            if self.valid.rows:
                check.valid_loss, check.valid_auc = self._validate(state, unseen)
                if position.best_loss is None or check.valid_loss < position.best_loss:
                    state.keep_as_best(check.valid_loss * (1 - 1e-4))
            position.history.append(check)
            if position.legs % course.checks == 0:
                say(check.describe())
            self.after_leg(state)
        if self.valid.rows:
            say(f"Best: {position.history[position.best_legs - 1].describe()}")

    def _learn_the_rest(self, state: State) -> None:
        position, everything = state.position, [self.train, self.valid]
        if self.recipe.refit:
            course, legs = (
                self._course(everything, everything, self._checks),
                round(position.best_legs * self.recipe.stretch),
            )
        else:
            course, legs = self._course([self.valid], everything, 1), 1
        say(f"Learning the {self.valid.rows:,} held-out rows too.")
        course.count(max(position.legs - 1, 0))
        while position.legs < legs:
            self._leg(state, course, 1.0, legs, "Finishing")
            self.after_leg(state)

    def _leg(self, state: State, course: Course, scale: float, legs: int | None, title: str) -> Check:
        """`legs` is the length of the stage, where that is known."""
        position, rules, began, loss = state.position, self.recipe.rules, time.perf_counter(), 0.0
        begin, end = course.leg_rows(position.legs)
        falling = self.recipe.anneal * legs if legs else 0
        parts = _ANNEALING_PARTS if legs and position.legs + 1 > legs - falling else 1
        with progress_bar(title, course.rows) as advance:
            advance(begin)
            for part in range(parts):
                if legs and parts > 1:
                    scale = min((legs - position.legs - (part + 0.5) / parts) / falling, 1.0)
                scaled = rules._replace(
                    layer_rate=scale * rules.layer_rate,
                    embedding_rate=scale * rules.embedding_rate,
                    shrink=scale * rules.shrink,
                )
                loss += self.engine.run(course.lessons(position.legs, part, parts), state, scaled, advance) / (
                    end - begin
                )
        if not loss < _DIVERGED * self.layout.outputs or not np.isfinite(state.weights.layers).all():
            raise _diverged()
        position.legs += 1
        loss = loss if self.layout.task == "multiclass" else loss / self.layout.outputs
        return Check(position.legs / course.checks, end - begin, loss, seconds=time.perf_counter() - began)

    def _validate(self, state: State, unseen: np.ndarray) -> tuple[float, float | None]:
        """The loss, as training measures it, and the AUC where there is one."""
        layout, scorer = self.layout, Scorer(self.layout, self.scoring_weights(state))
        evaluation = Evaluation(layout.task, [str(output) for output in range(layout.outputs)], grouped=False)
        for batch, targets in self.valid:
            scores = activate(scorer.logits(_hide(layout, batch, unseen), self.threads), layout.task)
            evaluation.add(scores, targets.labels, targets.weights, targets.groups)
        result = evaluation.result()
        loss, auc = result["rmse"] ** 2 / 2 if "rmse" in result else result["logloss"], result.get("auc", math.nan)
        if math.isnan(loss):
            raise _diverged()
        return loss, None if math.isnan(auc) else auc

    def _check_last_steps(self, state: State) -> None:
        """A step's loss is measured before it, so a run could still have diverged at its very end."""
        block = self.train[0]
        batch = block.batch.take(np.arange(min(block.rows, 1000)))
        if not np.abs(Scorer(self.layout, self.scoring_weights(state)).logits(batch)).mean() < _DIVERGED:
            raise _diverged()

    def _unseen(self) -> np.ndarray:
        """Which embeddings belong to ids that only held-out rows have."""
        if not self.learn_valid:
            return np.zeros(0, bool)
        left = self.counts.copy()
        for batch, _ in self.valid:
            for slot, row, *_ in self.layout.embedded:
                ids = (
                    batch.ids[:, slot.index]
                    if slot.kind == "id"
                    else batch.items[span_positions(batch.spans[:, slot.index])]
                )
                left[row : row + slot.size] -= np.bincount(ids, minlength=slot.size)
        return left <= 0


_DIVERGED = 1e4  # mean loss; the best constant has under 10


def _diverged() -> WideDeepError:
    return WideDeepError(
        "Training diverged: the loss grew without bound. Lower `learning_rate`, `embedding_rate` or `wide_rate`, "
        "or if `scaling` is 'none', scale the numbers."
    )


def _hide(layout: Layout, batch: Batch, unseen: np.ndarray) -> Batch:
    """The batch with these ids unknown, as they would be to a model that had never met the rows."""
    if not unseen.any():
        return batch
    ids, items = batch.ids.copy(), batch.items.copy()
    for slot, row, *_ in layout.embedded:
        if slot.kind == "id":
            ids[unseen[row + ids[:, slot.index]], slot.index] = UNKNOWN
        else:
            positions = span_positions(batch.spans[:, slot.index])
            items[positions[unseen[row + items[positions]]]] = UNKNOWN
    return batch._replace(ids=ids, items=items)
