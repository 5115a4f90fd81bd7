"""`train`: read, plan, encode, fit."""

import dataclasses
import os
from collections.abc import Callable
from functools import cache, partial
from operator import iadd
from typing import Any

import numpy as np
from msgspec.structs import replace

from widedeep.batch import Floats, Targets
from widedeep.config import parse_options
from widedeep.data.output import mode_of
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.features.vocabulary import Vocabulary
from widedeep.kernels.jit import has_compiled
from widedeep.kernels.threads import cores
from widedeep.messages import say, verbosity
from widedeep.model import Model, load
from widedeep.model.description import Description
from widedeep.model.fingerprints import print_tensors
from widedeep.model.tensors import Tensors, vocabulary_tensors
from widedeep.network.layout import Layout
from widedeep.network.weights import initial_weights, open_pair_path
from widedeep.training.blocks import choose_held_out
from widedeep.training.checkpoint import Checkpoint
from widedeep.training.course import steady_noise
from widedeep.training.dealing import Dealer, Dealt
from widedeep.training.engine import check_device
from widedeep.training.inheritance import Inheritance, inherit_options
from widedeep.training.inputs import Inputs, open_inputs
from widedeep.training.loop import Trainer
from widedeep.training.plan import Plan, grow_encoder, listed_crosses, plan_encoder
from widedeep.training.recipe import choose_recipe
from widedeep.training.site import Machine, Site
from widedeep.training.slots import check_fits, plan_layout
from widedeep.training.state import State
from widedeep.training.statistics import Statistics, period_edges, tally_wide
from widedeep.training.survey import Counts, Survey, conclude


def train(
    data: Data,
    *,
    valid: Data | None = None,
    user_table: Data | None = None,
    item_table: Data | None = None,
    warm_start: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    make_site: Callable[[Inputs], Site] = Machine,
    **options: Any,
) -> Model:
    """Learn a model from labelled rows. Only `label` is required; `widedeep.config.Options` lists the rest.

    >>> rows = [{"colour": colour, "sold": colour == "red"} for colour in ["red", "blue"] * 200]
    >>> model = train(rows, label="sold", verbose=False)
    >>> (model.predict([{"colour": "red"}, {"colour": "blue"}]) > 0.5).tolist()
    [True, False]
    """
    previous = warm_start if warm_start is None or isinstance(warm_start, Model) else load(warm_start)
    checked = inherit_options(previous, options) if previous else parse_options(options)
    check_device(checked)
    with verbosity(checked.verbose):
        saver = None if checkpoint is None else Checkpoint(checkpoint)
        inputs = open_inputs(data, valid, user_table, item_table, checked, previous)
        model = _train(inputs, make_site(inputs), saver)
        if has_compiled():
            _compile_the_rest()
        return model


def _train(inputs: Inputs, site: Site, checkpoint: Checkpoint | None) -> Model:
    schema, previous = inputs.parser.schema, inputs.previous
    listed_crosses(schema, inputs.options)  # a mistake in them is reported before the long read
    for line in schema.describe():
        say(line)
    inherited = Inheritance(previous, inputs, site.overlap) if previous else None
    if inherited and not inherited.new_rows:
        say("There are no new labelled rows, so the model is as it was.")
        return inherited.model
    run = _Run(inputs, site, inherited)
    trainer = run.trainer()
    return run.model(trainer, run.fit(trainer, checkpoint))


class _Run:
    """Making one settles the encoder and the layout, and leaves the rows encoded at their site."""

    def __init__(self, inputs: Inputs, site: Site, inherited: Inheritance | None) -> None:
        self.inputs, self.options, self.site, self.inherited = inputs, inputs.options, site, inherited
        self.threads = self.options.threads or cores()
        self.mode = mode_of(inputs.paths) & (inherited.model.mode if inherited else 0o666)
        self.survey = self._survey()
        rows, sample = self.survey.rows, self.survey.sample[1]
        options = replace(self.options, valid_fraction=0) if inputs.valid else self.options
        held_out = choose_held_out(sample, rows, options)
        self.recipe = choose_recipe(self.options, rows, bool(inputs.valid or held_out(sample).any()), bool(inherited))
        self.plan = self._plan(held_out)
        self.dealt, self.valid_order = self._deal(held_out)
        self.layout = self._layout()
        check_fits(self.layout, self.threads)

    def _survey(self) -> Survey:
        counts, inherited = Counts(self.inputs.parser.schema, self.options), self.inherited
        if inherited:
            inherited.seed_values(counts.census)
        sample = self.site.survey(counts)
        labels = inherited.model.description.labels if inherited else counts.labels.freeze()
        if self.options.negatives_kept < 1 and labels.task != "binary":
            raise WideDeepError(f"`negatives_kept` is for a binary task, and this one is {labels.task}.")
        return conclude(counts, sample, labels, self.inputs.parser, self.options, self.site.count_crosses)

    def _plan(self, held_out: Callable[[Targets], np.ndarray]) -> Plan:
        if self.inherited:
            plan = grow_encoder(self.survey, self.recipe, self.inherited)
        else:
            plan = plan_encoder(self.survey, self.recipe, held_out, self.threads)
        names = [" x ".join(cross.features) for cross in plan.encoder.encoding.crosses]
        if not names:
            say("Crosses: none, so the wide part sees single columns only.")
        elif self.options.parts == "deep" and not self.recipe.smoothing:
            say("The model has no wide part, so its `crosses` are not used.")
        else:
            say(f"Crosses: {', '.join(names)}")
        return plan

    def _deal(self, held_out: Callable[[Targets], np.ndarray]) -> tuple[Dealt, int]:
        """The rows, and a hash of the caller's validation rows."""
        survey, valid = self.survey, self.inputs.valid
        mean_weight = np.float32(survey.sample[1].weights.mean(dtype=np.float64))
        dealer = Dealer(survey.parser, self.options, survey.labels, self.plan.encoder, held_out, mean_weight)
        dealt = self.site.deal(dealer)
        if not dealt.train.rows:
            raise WideDeepError("No rows are left to learn from. Lower `valid_fraction`, or bring more rows.")
        if not valid:
            return dealt, 0
        given = self.site.deal_valid(dataclasses.replace(dealer, held_out=lambda t: np.ones(len(t.serials), bool)))
        if not given.valid.rows:
            raise WideDeepError(f"The validation data, {valid.name}, has no labelled row with any weight.")
        return dealt._replace(valid=given.valid), given.receipt.printer.order

    def _layout(self) -> Layout:
        if self.inherited:
            return self.inherited.layout(self.plan.encoder)
        offset = self.dealt.receipt.priors.logits()
        return plan_layout(self.plan.encoder, self.options, self.recipe, self.survey.labels.task, offset)

    def trainer(self) -> Trainer:
        layout, recipe, options, inherited = self.layout, self.recipe, self.options, self.inherited
        edges = period_edges(self.survey.sample[1].times, bool(inherited)) if options.time else None
        statistics = Statistics(layout, edges, recipe.smoothing, options.seed, self.threads)
        if inherited:
            statistics.earlier = inherited.counts("totals", layout, self.plan.encoder, "counted")
        counts = _embedding_counts(layout, self.plan.vocabularies)
        return Trainer(
            layout,
            recipe,
            self.site,
            statistics,
            steady_noise(recipe, counts),
            self.dealt.train,
            self.dealt.valid,
            learn_valid=bool(self.dealt.valid.rows) and not self.inputs.valid,
            timed=bool(options.time),
            warm=bool(inherited),
            counts=counts,
            seed=options.seed,
        )

    def _first_state(self) -> State:
        layout, recipe = self.layout, self.recipe
        weights = initial_weights(layout, self.options.seed, recipe.embedding_scale)
        if layout.pair_term:
            open_pair_path(layout, weights.layers, recipe.pair_gain)
        state = State.start(weights)
        return self.inherited.fill(state, layout, self.plan.encoder, recipe.rules) if self.inherited else state

    def fit(self, trainer: Trainer, checkpoint: Checkpoint | None) -> State:
        if checkpoint is None:
            return trainer.fit(self._first_state())
        settings = replace(self.options, verbose=True, threads=None, memory=1.0)
        steps = self.inherited and self.inherited.model.description.steps
        run = settings, self.layout, self.dealt.receipt.printer.order, self.valid_order, steps, trainer.checks
        trainer.after_leg = checkpoint.save
        state = trainer.fit(checkpoint.resume(self._first_state(), run, self.mode))
        checkpoint.finish()
        return state

    def model(self, trainer: Trainer, state: State) -> Model:
        inputs, inherited, encoder = self.inputs, self.inherited, self.plan.encoder
        printer, vocabularies = self.dealt.receipt.printer, self.plan.vocabularies
        tallies = self.site.summarise(trainer.learned, partial(tally_wide, self.layout), iadd)
        if inherited:
            tallies = tallies + inherited.counts("tallies", self.layout, encoder, "wide")
        archive = _archive(state, self.plan, trainer.statistics.totals, tallies)
        archive |= print_tensors([*(inherited.prints if inherited else ()), printer.finish()])
        description = Description(
            self.options,
            inherited.model.description.columns if inherited else tuple(inputs.source.columns),
            self.survey.labels,
            encoder.encoding,
            self.layout,
            len(inputs.parser.side_tables),
            rows=printer.rows + (inherited.rows if inherited else 0),
            steps=state.position.steps,
            history=tuple(state.position.history),
        )
        parts = description, inputs.parser, encoder, trainer.scoring_weights(state)
        return Model(*parts, archive | vocabulary_tensors(vocabularies), inputs.paths, self.mode)


def _archive(state: State, plan: Plan, totals: Floats, tallies: Floats) -> Tensors:
    """What a warm start needs and scoring does not."""
    kept = state.moments._asdict() | {"layers": state.weights.layers, "totals": totals, "tallies": tallies}
    del kept["layer_average"]  # these are the model's own layers
    for table, waiting in enumerate(plan.waiting):
        kept |= {f"waiting/{table}/{name}": array for name, array in waiting._asdict().items()}
    return {f"training/{name}": array for name, array in kept.items()}


def _embedding_counts(layout: Layout, vocabularies: list[Vocabulary]) -> Floats:
    counts = np.zeros(layout.shapes["embeddings"][0], np.float32)
    for slot, row, *_ in layout.embedded:
        counts[row : row + slot.size] = vocabularies[slot.table].counts
        counts[row] = np.inf  # the unknown id is never hidden or shrunk
    return counts


@cache
def _compile_the_rest() -> None:
    """Train on a few rows that call every kernel, so that no later run has to compile, whatever its options."""
    rows = [
        {"y": n % 2, "text": "ab"[n % 3 % 2], "id": n % 5, "size": n / 7, "tags": ["x", "y"][: n % 3]}
        for n in range(40)
    ]
    crosses = ["auto", ["text", "size"], ["tags", "id"]]
    options = parse_options({"label": "y", "crosses": crosses, "categorical": "id", "hidden": [4], "epochs": 1})
    inputs = open_inputs(rows, None, None, None, options, None)
    with verbosity(False):
        _train(inputs, Machine(inputs), None).predict(rows)
