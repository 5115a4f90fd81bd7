"""`train`: read, plan, encode, fit."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from widedeep.batch import Block, Floats, Targets
from widedeep.config import Options, parse_options
from widedeep.data.output import mode_of
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.features.encoder import Encoder
from widedeep.features.vocabulary import Vocabulary
from widedeep.kernels.threads import cores, map_ahead
from widedeep.messages import say, verbosity
from widedeep.model import Model
from widedeep.model.description import Description
from widedeep.model.tensors import vocabulary_tensors
from widedeep.network.layout import Layout
from widedeep.network.weights import initial_weights
from widedeep.training.blocks import Blocks, choose_held_out
from widedeep.training.course import steady_noise
from widedeep.training.engine import LocalEngine
from widedeep.training.inputs import Inputs, open_inputs
from widedeep.training.loop import Trainer
from widedeep.training.plan import fit_encoder, listed_crosses
from widedeep.training.recipe import choose_recipe
from widedeep.training.slots import check_fits, plan_layout, priors_of
from widedeep.training.state import State
from widedeep.training.statistics import Statistics, period_edges, tally_wide
from widedeep.training.survey import Chunk, Survey, parse_chunks, survey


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
    checked = parse_options(options)
    with verbosity(checked.verbose):
        return _train(open_inputs(data, valid, user_table, item_table, checked), checked)


def _train(inputs: Inputs, options: Options) -> Model:
    threads, schema = options.threads or cores(), inputs.parser.schema
    listed_crosses(schema, options)  # a mistake in them is reported before the long read
    for line in schema.describe():
        say(line)
    seen = survey(inputs.frames, inputs.parser, options, threads)
    task, sample = seen.labels.task, seen.sample[1]
    if options.negatives_kept < 1 and task != "binary":
        raise WideDeepError(f"`negatives_kept` is for a binary task, and this one is {task}.")
    recipe = choose_recipe(options, seen.rows)
    held_out = _nothing if inputs.valid else choose_held_out(sample, seen.rows, options)
    encoder, vocabularies = fit_encoder(seen, recipe, held_out, threads)
    names = [" x ".join(cross.features) for cross in encoder.encoding.crosses]
    say(f"Crosses: {', '.join(names)}" if names else "Crosses: none, so the wide part sees single columns only.")

    learned, checked = Blocks(options.memory * 1e9 / 2), Blocks(options.memory * 1e9 / 4)
    chunks = (seen.chunks.take(index) for index in range(len(seen.chunks)))
    offset = priors_of(_deal(chunks, seen, encoder, held_out, learned, checked, threads), task, seen.labels.outputs)
    if inputs.valid:
        given = (chunk for _, chunk in parse_chunks(inputs.valid_frames(), inputs.parser, options, threads))
        priors_of(_deal(given, seen, encoder, _nothing, checked, checked, threads), task, seen.labels.outputs)
        if not checked.rows:
            raise WideDeepError(f"The validation data, {inputs.valid.name}, has no labelled row with any weight.")
    if not learned.rows:
        raise WideDeepError("No rows are left to learn from. Lower `valid_fraction`, or bring more rows.")

    layout = plan_layout(encoder, options, recipe, task, offset)
    check_fits(layout, threads)
    counts = _embedding_counts(layout, vocabularies)
    edges = period_edges(sample.times) if options.time and np.ptp(sample.times) else None
    trainer = Trainer(
        layout,
        recipe,
        LocalEngine(layout, recipe, threads),
        Statistics(layout, edges, recipe.smoothing, options.seed, threads),
        steady_noise(layout, recipe, counts, options.seed),
        learned,
        checked,
        learn_valid=bool(checked.rows) and not inputs.valid,
        counts=counts,
        fresh_state=lambda: State.start(initial_weights(layout, options.seed, recipe.embedding_scale)),
        seed=options.seed,
        threads=threads,
    )
    state = trainer.fit(trainer.fresh_state())

    parser, position = inputs.parser, state.position
    description = Description(
        options, tuple(inputs.source.columns), seen.labels, encoder.encoding, layout, len(parser.side_tables),
        seen.rows, position.steps, tuple(position.history),
    )  # fmt: skip
    kept = state.moments._asdict() | {"layers": state.weights.layers, "totals": trainer.statistics.totals}
    kept["tallies"] = tally_wide(layout, chain(learned, checked if trainer.learn_valid else ()), threads)
    archive = {f"training/{name}": array for name, array in kept.items()}
    return Model(
        description,
        parser,
        encoder,
        trainer.scoring_weights(state),
        archive=lambda: archive | vocabulary_tensors(vocabularies),
        sources=inputs.paths,
        mode=mode_of(inputs.paths),
    )


def _nothing(targets: Targets) -> np.ndarray:
    return np.zeros(len(targets.serials), bool)


def _deal(
    chunks: Iterable[Chunk], seen: Survey, encoder: Encoder, held_out: Callable[[Targets], np.ndarray],
    learned: Blocks, checked: Blocks, threads: int,
) -> Iterator[Targets]:  # fmt: skip
    """Encode the chunks into the two sets of blocks, yielding their targets on the way."""
    mean_weight, seed = float(seen.sample[1].weights.mean(dtype=np.float64)), seen.options.seed

    def encode(part: tuple[Any, Targets]) -> tuple[Targets, list[Block], list[Block]]:
        targets = part[1]._replace(weights=part[1].weights / np.float32(mean_weight))
        block, held = Block(encoder.encode(part[0]), targets), held_out(targets)
        return targets, Blocks.cut(block, np.flatnonzero(~held), seed), Blocks.cut(block, np.flatnonzero(held), seed)

    labelled = map(seen.labelled, chunks)
    parts = (
        (piece, targets.take(np.arange(rows.start, rows.stop)))
        for keyed, targets in labelled
        for rows, piece in encoder.pieces(keyed)
    )
    for targets, to_learn, to_check in map_ahead(encode, parts, threads):
        learned.add(to_learn)
        checked.add(to_check)
        yield targets


def _embedding_counts(layout: Layout, vocabularies: list[Vocabulary]) -> Floats:
    counts = np.zeros(layout.shapes["embeddings"][0], np.float32)
    for slot, row, *_ in layout.embedded:
        counts[row : row + slot.size] = vocabularies[slot.table].counts
        counts[row] = np.inf  # the unknown id is never hidden or shrunk
    return counts
