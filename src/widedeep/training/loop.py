"""The one training loop: find where to stop on held-out rows, then learn those rows too."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import iadd

import numpy as np

from widedeep.batch import UNKNOWN, Batch, Floats, Indices, span_positions
from widedeep.messages import progress_bar, say
from widedeep.metrics import Evaluation
from widedeep.model.description import Check
from widedeep.network.layout import Layout
from widedeep.network.losses import activate
from widedeep.network.scorer import Scorer
from widedeep.network.weights import Weights
from widedeep.network.wiring import Noise
from widedeep.training.blocks import Hand, RowSet
from widedeep.training.course import Course, checks_an_epoch
from widedeep.training.finishing import Fit, diverged
from widedeep.training.recipe import Recipe
from widedeep.training.site import Site
from widedeep.training.state import State
from widedeep.training.statistics import Statistics

FINDING_THE_STOP, LEARNING_THE_REST, DONE = range(3)
_WARM_STIFFNESS, _DRIFT_STIFFNESS = 400.0, 100.0  # the bias is believed to be right within 0.05, and 0.1


@dataclass
class Trainer:
    layout: Layout
    recipe: Recipe
    site: Site
    statistics: Statistics
    noise: Noise
    train: RowSet
    valid: RowSet
    learn_valid: bool  # the validation rows were taken from the data, and the model must not lack them
    timed: bool
    warm: bool
    counts: Floats  # how often each embedding's id occurs, held-out rows included
    seed: int
    after_leg: Callable[[State], None] = lambda _: None

    def __post_init__(self) -> None:
        self._teach, wanted = self.site.teacher(self.layout, self.recipe), self.recipe.checks if self.valid.rows else 1
        self.checks = checks_an_epoch(self.train.rows, self.recipe.batch_size, wanted, self.site.workers)
        self.learned = [self.train, self.valid] if self.learn_valid else [self.train]

    def fit(self, state: State) -> State:
        """Go on from `state` to the end."""
        position = state.position
        if position.stage == FINDING_THE_STOP:
            self._find_the_stop(state)
            if self.valid.rows:
                state.return_to_best()
            position.stage, position.legs = LEARNING_THE_REST if self.learn_valid else DONE, 0
        if position.stage == LEARNING_THE_REST:
            self._learn_the_rest(state)
        self._finish(state)
        return state

    def scoring_weights(self, state: State) -> Weights:
        layers = state.moments.layer_average if self.recipe.rules.averaging else state.weights.layers
        return state.weights._replace(layers=layers, statistics=self.statistics.overall)

    def _course(self, sets: list[RowSet], counted: list[RowSet], checks: int) -> Course:
        size = self.recipe.batch_size
        return Course(sets, counted, self.site.summarise, self.statistics, self.noise, size, checks, self.seed)

    def _find_the_stop(self, state: State) -> None:
        position, recipe = state.position, self.recipe
        course = self._course([self.train], [self.train], self.checks)
        unseen = self._unseen()
        course.count(max(position.legs - 1, 0))
        while position.legs < recipe.epochs * course.checks:
            if self.valid.rows and position.legs - position.best_legs >= recipe.patience:
                break
            if position.legs > position.best_legs and self.valid.rows:
                position.scale *= recipe.cut
            check = self._leg(state, course, f"Epoch {position.legs // course.checks + 1}")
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
        """One pass over the held-out rows, or as much of one as the others had. The statistics count every row."""
        position, steps = state.position, self.valid.rows // (self.recipe.batch_size * self.site.workers)
        course = self._course([self.valid], self.learned, max(min(self.checks, steps), 1))
        say(f"Learning the {self.valid.rows:,} held-out rows too.")
        course.count(0)
        while position.legs < course.checks * min(position.best_legs / self.checks, 1):
            self._leg(state, course, "Finishing")
            self.after_leg(state)

    def _leg(self, state: State, course: Course, title: str) -> Check:
        position, rules, began = state.position, self.recipe.rules, time.perf_counter()
        scale = position.scale
        rules = rules._replace(
            layer_rate=scale * rules.layer_rate,
            embedding_rate=scale * rules.embedding_rate,
            shrink=scale * rules.shrink,
        )
        begin, end = course.leg_rows(position.legs)
        with progress_bar(title, course.rows) as advance:
            advance(begin)
            loss = self._teach(course, state, rules, advance) / (end - begin)
        if not math.isfinite(loss):
            raise diverged()
        position.legs += 1
        loss = loss if self.layout.task == "multiclass" else loss / self.layout.outputs
        return Check(position.legs / course.checks, end - begin, loss, seconds=time.perf_counter() - began)

    def _validate(self, state: State, unseen: np.ndarray) -> tuple[float, float | None]:
        """The loss, as training measures it, and the AUC where there is one."""
        work = partial(_evaluate, self.layout, self.scoring_weights(state), unseen)
        result = self.site.summarise([self.valid], work, Evaluation.merge).result()
        loss, auc = result["rmse"] ** 2 / 2 if "rmse" in result else result["logloss"], result.get("auc", math.nan)
        if math.isnan(loss):
            raise diverged()
        return loss, None if math.isnan(auc) else auc

    def _finish(self, state: State) -> None:
        def fit(sets: list[RowSet]) -> Fit:
            return Fit(self.layout, self.scoring_weights(state), self.statistics, sets, self.site.summarise)

        overall = fit(self.learned)
        overall.check()
        if self.valid.rows and not self.learn_valid:
            return  # the caller's own validation rows chose these very weights
        state.add_to_bias(self.layout, overall.shift(_WARM_STIFFNESS if self.warm else 0.01))
        if self.timed and self.learn_valid:  # rates drift, and the latest rows say most about the next ones
            state.add_to_bias(self.layout, fit([self.valid]).shift(_DRIFT_STIFFNESS))

    def _unseen(self) -> np.ndarray:
        """Which embeddings belong to ids that only held-out rows have."""
        if not self.learn_valid:
            return np.zeros(0, bool)
        return self.counts <= self.site.summarise([self.valid], partial(_count_ids, self.layout), iadd)


def _evaluate(layout: Layout, weights: Weights, unseen: np.ndarray, hand: Hand) -> Evaluation:
    scorer = Scorer(layout, weights, shortcuts=False)
    evaluation = Evaluation(layout.task, [str(output) for output in range(layout.outputs)], grouped=False)
    for batch, targets in hand.blocks():
        scores = activate(scorer.logits(_hide(layout, batch, unseen), hand.threads), layout.task)
        evaluation.add(scores, targets.labels, targets.weights, targets.groups)
    return evaluation


def _count_ids(layout: Layout, hand: Hand) -> Indices:
    """How often each embedding's id occurs."""
    counts = np.zeros(layout.shapes["embeddings"][0], np.int64)
    for batch, _ in hand.blocks():
        for slot, row, *_ in layout.embedded:
            is_id = slot.kind == "id"
            ids = batch.ids[:, slot.index] if is_id else batch.items[span_positions(batch.spans[:, slot.index])]
            counts[row : row + slot.size] += np.bincount(ids, minlength=slot.size)
    return counts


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
