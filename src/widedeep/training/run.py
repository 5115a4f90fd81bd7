"""`train`: read, plan, encode, fit."""

import os
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from widedeep.batch import Floats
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
from widedeep.training.dealing import Dealt
from widedeep.training.engine import check_device, make_engine
from widedeep.training.inheritance import Inheritance, inherit_options
from widedeep.training.inputs import Inputs, open_inputs
from widedeep.training.loop import Trainer
from widedeep.training.plan import Plan, grow_encoder, listed_crosses, plan_encoder
from widedeep.training.recipe import choose_recipe
from widedeep.training.slots import check_fits, plan_layout
from widedeep.training.state import State
from widedeep.training.statistics import Statistics, period_edges, tally_wide
from widedeep.training.survey import survey


def train(
    data: Data,
    *,
    valid: Data | None = None,
    user_table: Data | None = None,
    item_table: Data | None = None,
    warm_start: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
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
        model = _train(open_inputs(data, valid, user_table, item_table, checked, previous), saver)
        if has_compiled():
            _compile_the_rest()
        return model


def _train(inputs: Inputs, checkpoint: Checkpoint | None) -> Model:
    options, parser, previous = inputs.options, inputs.parser, inputs.previous
    threads = options.threads or cores()
    listed_crosses(parser.schema, options)  # a mistake in them is reported before the long read
    for line in parser.schema.describe():
        say(line)
    inherited = Inheritance(previous, inputs.source, options) if previous else None
    if previous and inherited and not inherited.new_rows:
        say("There are no new labelled rows, so the model is as it was.")
        return previous
    seen = survey(inputs.frames, parser, options, threads, inherited)
    task, sample = seen.labels.task, seen.sample[1]
    if options.negatives_kept < 1 and task != "binary":
        raise WideDeepError(f"`negatives_kept` is for a binary task, and this one is {task}.")

    held_out = choose_held_out(sample, seen.rows, replace(options, valid_fraction=0) if inputs.valid else options)
    recipe = choose_recipe(options, seen.rows, bool(inputs.valid or held_out(sample).any()), bool(inherited))
    plan = (
        grow_encoder(seen, recipe, inherited, threads) if inherited else plan_encoder(seen, recipe, held_out, threads)
    )
    encoder = plan.encoder
    names = [" x ".join(cross.features) for cross in encoder.encoding.crosses]
    if names and options.parts == "deep" and not recipe.smoothing:
        say("The model has no wide part, so its `crosses` are not used.")
    else:
        say(f"Crosses: {', '.join(names)}" if names else "Crosses: none, so the wide part sees single columns only.")
    dealt = Dealt(inputs, seen, encoder, held_out, threads)
    layout = (
        inherited.layout(encoder) if inherited else plan_layout(encoder, options, recipe, task, dealt.priors.logits())
    )
    check_fits(layout, threads)

    def fresh_state() -> State:
        weights = initial_weights(layout, options.seed, recipe.embedding_scale)
        if layout.pair_term:
            open_pair_path(layout, weights.layers, recipe.pair_gain)
        state = State.start(weights)
        return inherited.fill(state, layout, encoder, recipe.rules) if inherited else state

    def first_state() -> State:
        if checkpoint is None:
            return fresh_state()
        settings = replace(options, verbose=True, threads=None, memory=1.0)
        run = settings, layout, dealt.printer.order, dealt.valid_printer.order, previous and previous.description.steps
        return checkpoint.resume(fresh_state(), run, mode)

    mode = mode_of(inputs.paths) & (previous.mode if previous else 0o666)
    edges = period_edges(sample.times, bool(inherited)) if options.time else None
    statistics = Statistics(layout, edges, recipe.smoothing, options.seed, threads)
    if inherited:
        statistics.earlier = inherited.counts("totals", layout, encoder, "counted")
    counts = _embedding_counts(layout, plan.vocabularies)
    trainer = Trainer(
        layout,
        recipe,
        make_engine(layout, recipe, options),
        statistics,
        steady_noise(layout, recipe, counts, options.seed),
        dealt.train,
        dealt.valid,
        learn_valid=bool(dealt.valid.rows) and not inputs.valid,
        timed=bool(options.time),
        warm=bool(inherited),
        counts=counts,
        fresh_state=fresh_state,
        seed=options.seed,
        threads=threads,
        after_leg=checkpoint.save if checkpoint else lambda _: None,
    )
    state = trainer.fit(first_state())
    if checkpoint:
        checkpoint.finish()

    tallies = tally_wide(layout, chain(dealt.train, dealt.valid if trainer.learn_valid else ()), threads)
    if inherited:
        tallies += inherited.counts("tallies", layout, encoder, "wide")
    archive = _archive(state, plan, statistics.totals, tallies)
    archive |= print_tensors([*(inherited.prints if inherited else ()), dealt.printer.finish()])
    description = Description(
        options,
        previous.description.columns if previous else tuple(inputs.source.columns),
        seen.labels,
        encoder.encoding,
        layout,
        len(parser.side_tables),
        rows=dealt.printer.rows + (inherited.rows if inherited else 0),
        steps=state.position.steps,
        history=tuple(state.position.history),
    )
    vocabularies = plan.vocabularies
    weights = trainer.scoring_weights(state)
    return Model(
        description, parser, encoder, weights, lambda: archive | vocabulary_tensors(vocabularies), inputs.paths, mode
    )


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
    with verbosity(False):
        _train(open_inputs(rows, None, None, None, options, None), None).predict(rows)
