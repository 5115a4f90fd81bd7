"""What a warm start takes from the model before it: everything, by value, with old counts faded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from widedeep.batch import Floats, Indices
from widedeep.config import Options, parse_options
from widedeep.errors import WideDeepError
from widedeep.features.encoder import Encoder
from widedeep.features.vocabulary import Census, Waiting
from widedeep.messages import say
from widedeep.model import Model
from widedeep.model.fingerprints import Hasher, Overlap, Print, read_prints
from widedeep.model.tensors import read_vocabularies
from widedeep.network.layout import Layout, Placed
from widedeep.network.optimisers import Rules
from widedeep.training.inputs import Inputs
from widedeep.training.state import State

_FADE = 0.05  # the most that one warm start takes off old counts
_MOST_SCATTERED = 0.3
_FROZEN = (
    *("label", "task", "positive", "categorical", "numeric", "lists", "list_weights", "text", "ignore", "shared"),
    *("training_only", "user", "item", "negatives_kept", "preset", "crosses", "numeric_crosses", "scaling"),
    *("parts", "wide", "deep", "hidden", "embedding_dim"),
)
_OF_ONE_RUN = ("threads", "precision", "device", "memory", "verbose")


def inherit_options(model: Model, given: Mapping[str, Any]) -> Options:
    """The model's options, with those given. The ones that shaped the model cannot change."""
    base = replace(model.options, **{name: getattr(Options(), name) for name in _OF_ONE_RUN})
    options, layout = parse_options(given, base), model.description.layout
    settled = {"task": layout.task, "hidden": layout.hidden, "embedding_dim": layout.embedding_dim}
    for name in _FROZEN:
        if getattr(options, name) not in (getattr(base, name), settled.get(name, getattr(base, name))):
            raise WideDeepError(
                f"A warm start cannot change `{name}`, which is {settled.get(name, getattr(base, name))!r} in the "
                f"model. Leave it out, or train without `warm_start`."
            )
    return options


class Inheritance:
    def __init__(self, model: Model, inputs: Inputs, compare: Callable[[Hasher, Sequence[Print]], Overlap]) -> None:
        self.model, self._archive = model, dict(model.archive)
        self.prints = read_prints(self._archive)
        overlap = compare(Hasher(model.parser, model.description.labels, inputs.options), self.prints)
        self.new_rows = overlap.rows - overlap.covered
        if overlap.covered:
            say(
                f"{overlap.covered:,} of these {overlap.rows:,} rows are ones that the model has learned, "
                "so they are skipped. (Rows of another day that look the same are told apart by `time`.)"
            )
        if self.new_rows and overlap.share * overlap.rows - overlap.covered > _MOST_SCATTERED * overlap.rows:
            raise WideDeepError(
                f"The model has already learned about {overlap.share:.0%} of the rows in {inputs.source.name}, but in "
                "another order, so they cannot be picked out. Give only the new rows (`where` can pick them), or if "
                "they are new events that look the same, name the column of their times in `time`."
            )
        # The model remembers about 20 runs' worth of rows, or as many as it began with. A few rows fade it little.
        self.fade = 1 - min(_FADE, self.new_rows / max(model.description.rows, 1))
        self.rows = round(self.fade * model.description.rows)
        self._vocabularies = [
            each._replace(counts=self.fade * each.counts) for each in read_vocabularies(model.encoder, self._archive)
        ]

    def seed_values(self, census: Census) -> None:
        tables = range(len(self.model.encoder.encoding.vocabularies))
        census.inherit([self._vocabularies[table] for table in tables], self._waiting(tables))

    def seed_crosses(self, census: Census, encoder: Encoder) -> None:
        """`encoder` has the new vocabularies. An entry goes when one of its members has gone."""
        old, seeds = self.model.encoder, []
        tables = range(len(old.encoding.vocabularies), len(self._vocabularies))
        for table, cross in zip(tables, old.encoding.crosses, strict=True):
            vocabulary = self._vocabularies[table]
            members = np.zeros((len(vocabulary.keys), len(cross.features)), np.int32)
            members[1:] = vocabulary.names[1:].to_numpy().reshape(-1, len(cross.features))
            for place, name in enumerate(cross.features):
                member_table = old.encoding.members[name][2]
                members[:, place] = encoder.tables.places(old.tables[member_table], member_table)[members[:, place]]
            seeds.append(vocabulary._replace(names=pl.Series(members)).take(np.flatnonzero(members.all(1))))
        census.inherit(seeds, self._waiting(tables))

    def encoder(self, keys: Sequence[np.ndarray]) -> Encoder:
        """The model's encoder, with other vocabularies."""
        old = self.model.encoder
        held = {}
        for name, held_id in old.encoding.held.items():
            table = old.encoding.members[name][2]
            held[name] = int((keys[table] == old.tables[table][held_id]).argmax())
        return Encoder(replace(old.encoding, held=held), keys, old.scales)

    def layout(self, encoder: Encoder) -> Layout:
        old = self.model.description.layout
        slots = (replace(slot, size=len(encoder.tables[slot.table])) if slot.table >= 0 else slot for slot in old.slots)
        return replace(old, slots=tuple(slots))

    def fill(self, state: State, layout: Layout, encoder: Encoder, rules: Rules) -> State:
        """Put the model's weights and optimisers into a fresh state."""
        weights, moments, old, fade = state.weights, state.moments, self.model.weights, np.float32(self.fade)
        for placed, new_rows, old_rows in self._moves(layout, encoder, "embedded"):
            # A new id starts near "unknown", which is how the model has been scoring it.
            weights.embeddings[placed.row : placed.row + placed.slot.size] += old.embeddings[old_rows[0]]
            weights.embeddings[new_rows] = old.embeddings[old_rows]
            moments.embedding_squares[new_rows] = fade * self._stored("embedding_squares")[old_rows]
        weights.wide[:] = self._carry(old.wide, layout, encoder, "wide")
        moments.ftrl[:] = fade * self._carry(self._stored("ftrl"), layout, encoder, "wide")
        # FTRL derives a weight from z and n, so with n faded, z is set to what gives the same weight.
        stiffness = np.sqrt(rules.wide_start + moments.ftrl[:, 1::2]) / rules.wide_rate + 2 * rules.l2
        same = -weights.wide * stiffness - np.sign(weights.wide) * rules.l1
        moments.ftrl[:, ::2] = np.where(weights.wide != 0, same, moments.ftrl[:, ::2].clip(-rules.l1, rules.l1))
        weights.layers[:], moments.layer_average[:] = self._stored("layers"), old.layers
        moments.layer_means[:] = self._stored("layer_means")
        moments.layer_squares[:] = (1 if rules.adam else fade) * self._stored("layer_squares")
        state.position.steps = self.model.description.steps
        return state

    def counts(self, name: str, layout: Layout, encoder: Encoder, part: str) -> Floats:
        """The faded "totals" of the statistics, or "tallies" of the wide part, in the new layout's rows."""
        return np.float32(self.fade) * self._carry(self._stored(name), layout, encoder, part)

    def _carry(self, old: Floats, layout: Layout, encoder: Encoder, part: str) -> Floats:
        new = np.zeros((layout.shapes["wide" if part == "wide" else "statistics"][0], old.shape[1]), np.float32)
        new[:1] = old[:1]  # the bias
        for _, new_rows, old_rows in self._moves(layout, encoder, part):
            new[new_rows] = old[old_rows]
        return new

    def _moves(self, layout: Layout, encoder: Encoder, part: str) -> Iterator[tuple[Placed, Indices, Indices]]:
        """For each table of a part: the rows that both models have, as the new one and the old one number them."""
        pairs = zip(getattr(layout, part), getattr(self.model.description.layout, part), strict=True)
        for new, old in {new.row: (new, old) for new, old in pairs}.values():
            table = new.slot.table
            keys = self.model.encoder.tables
            ids = encoder.tables.places(keys[table], table) if table >= 0 else np.zeros(1, np.int32)
            kept = np.append(0, np.flatnonzero(ids))
            yield new, new.row + ids[kept], old.row + kept

    def _stored(self, name: str) -> np.ndarray:
        return self._archive[f"training/{name}"]

    def _waiting(self, tables: range) -> list[Waiting]:
        return [
            Waiting(self._stored(f"waiting/{t}/keys"), self.fade * self._stored(f"waiting/{t}/counts")) for t in tables
        ]
