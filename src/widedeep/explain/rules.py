"""What the wide part memorised, worded from the tallies that training kept.

A rule's strength is how far its rate lies from what its conditions lead one to expect, in standard errors, set
against how far its table's entries usually lie: a rule is an exception, not one point of a broad pattern. Weights
are no guide: they are large for flukes, and under `auto` they share the work with the history statistics.
"""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices
from widedeep.errors import WideDeepError, near_match
from widedeep.explain.privacy import MIN_ROWS, personal_features, safe_rows
from widedeep.explain.wording import condition
from widedeep.messages import say
from widedeep.model.reading import column_names
from widedeep.network.layout import Placed

if TYPE_CHECKING:
    from widedeep.model import Model

_COLUMNS = pl.Schema(
    {"rule": pl.String, "rows": pl.Int64, "rate": pl.Float64, "lift": pl.Float64, "weight": pl.Float64}
)
_LEAST_ERRORS = 3.0
_NORMAL_MEDIAN = 0.6745  # of the absolute value of a standard normal
_FEW_ENTRIES = 20  # with this many, a table's usual distance is half trusted
_SATURATED = 4e6  # tallies stop a little past this count


class _Found(NamedTuple):
    """Entries of one slot."""

    entries: Indices
    expected: Doubles  # log-odds, or for regression the standardised mean
    strength: Doubles


def rules(model: "Model", k: int | None = 50, min_rows: int | None = None, allow: Sequence[str] = ()) -> pl.DataFrame:
    """Crosses, strongest first, and then single values. `allow` names id-like features that may be shown."""
    for name, value in {"k": k, "min_rows": min_rows}.items():
        if value is not None and not (isinstance(value, Integral) and value >= 1):
            raise WideDeepError(f"`{name}` must be a whole number of 1 or more, or None, not {value!r}.")
    allow, features = column_names(allow), [f.name for f in model.parser.schema.features]
    if strangers := [name for name in allow if name not in features]:
        raise WideDeepError(f"`allow` names {strangers[0]!r}, which is no feature.{near_match(strangers[0], features)}")

    tallies = _Tallies(model)
    hidden = personal_features(model, tallies.vocabularies).difference(allow)
    if hidden:
        say(f"No rule names {', '.join(sorted(hidden))}, whose values may be people's ids. `allow` shows them.")
    least = min_rows or safe_rows(model, tallies.vocabularies)
    if not min_rows and least > MIN_ROWS:
        say(f"A rule needs {least:,} rows, which is more than any one user has. `min_rows` changes that.")
    slots = [p for p in model.description.layout.wide if p.slot.kind != "number" and hidden.isdisjoint(p.slot.features)]
    found = [tallies.weigh(placed, least, len(slots)) for placed in slots]
    if not found:
        return pl.DataFrame(schema=_COLUMNS)

    entries, expected, strength = map(np.concatenate, zip(*found, strict=True))
    owners = np.repeat(np.arange(len(slots)), [len(each.entries) for each in found])
    single = np.array([len(placed.slot.features) == 1 for placed in slots])[owners]
    kept = np.lexsort((-strength, single))[:k]
    lines = [tallies.line(slots[owners[each]], int(entries[each]), expected[each]) for each in kept]
    return pl.DataFrame(lines, schema=_COLUMNS, orient="row")


class _Tallies:
    """A tally is [..., 2]: the sum of some rows' labels, and their count."""

    def __init__(self, model: "Model") -> None:
        self._model, self._layout = model, model.description.layout
        self.vocabularies, self._stored = model.vocabularies(), model.archive["training/tallies"]
        self._output = int(np.argmax(self._layout.offset)) if self._layout.task == "multiclass" else 0
        self._total = self._stored[0].astype(np.float64)
        self._singles = {(placed.slot.features, placed.slot.table): placed for placed in self._layout.wide}
        self._counted = {placed.slot for placed in self._layout.counted}

    def weigh(self, placed: Placed, min_rows: int, slots: int) -> _Found:
        """The entries that the model holds, in a weight or in its statistics, and that have the evidence."""
        slot, tallies = placed.slot, self._of(placed)
        entries = np.flatnonzero(tallies[:, 1] >= min_rows)
        if not (tried := len(entries)):
            return _Found(entries, np.zeros(0), np.zeros(0))
        level, variance = self._level(tallies[entries])
        if len(slot.features) == 1:
            rivals = [self._level(self._total - tallies[entries])]
        else:
            rivals = [self._without_interaction(placed, tallies, entries, m) for m in range(len(slot.features))]
        expected, doubt = np.array(rivals).transpose(1, 0, 2)
        if self._layout.task != "regression":
            # A few hits where almost none were expected say less than their log-odds suggest. The deviance knows that.
            variance = np.maximum(variance, (level - expected) ** 2 / _deviance(tallies[entries], expected))
        errors = np.abs(level - expected) / np.sqrt(variance + doubt)
        # Every condition must matter, so a cross is judged by the member that adds least.
        weakest = errors.argmin(0), np.arange(tried)
        expected, errors = expected[weakest], errors[weakest]
        usual = max(np.median(errors) / _NORMAL_MEDIAN, 1) ** (tried / (tried + _FEW_ENTRIES))
        # The best of n flukes reaches about sqrt(2 ln n) standard errors.
        held = self._model.weights.wide[placed.row + entries].any(1) | (slot in self._counted)
        kept = held & (errors >= max(_LEAST_ERRORS, math.sqrt(2 * math.log(tried * slots))))
        return _Found(entries[kept], expected[kept], errors[kept] / usual)

    def line(self, placed: Placed, entry: int, expected: float) -> tuple[str, int, float, float, float]:
        model, slot, labels = self._model, placed.slot, self._model.description.labels
        members = [(slot.features[0], slot.table, entry)]
        if len(slot.features) > 1:
            tables = [model.encoder.encoding.members[name][2] for name in slot.features]
            members = list(zip(slot.features, tables, self.vocabularies[slot.table].names[entry], strict=True))
        rule = " AND ".join(condition(model.encoder, self.vocabularies, *member) for member in members)
        total, rows = self._of(placed, slice(entry, entry + 1))[0].tolist()
        weights = model.weights.wide[placed.row + entry].astype(np.float64)
        weight = weights[self._output]
        if labels.task == "regression":
            scale, mean = labels.scale[0], total / rows
            return rule, round(rows), mean * scale + labels.center[0], (mean - expected) * scale, weight * scale
        if labels.task == "multiclass":
            weight -= np.delete(weights, self._output).mean()
        kept = model.options.negatives_kept
        rate = total / (total + (rows - total) / kept)
        return rule, round(rows), rate, rate * (1 + math.exp(-expected) / kept), weight

    def _of(self, placed: Placed, entries: slice = slice(None)) -> Doubles:
        """A slot's tallies. One that stopped counting is scaled up to the vocabulary's count, unless that is shared."""
        slot, shared = placed.slot, self._model.encoder.encoding.vocabularies
        tallies = self._stored[placed.row : placed.row + slot.size][entries].astype(np.float64)
        if slot.table < len(self.vocabularies) and (slot.table >= len(shared) or len(shared[slot.table]) == 1):
            full = tallies[:, 1] > _SATURATED
            tallies[full] *= (self.vocabularies[slot.table].counts[entries][full] / tallies[full, 1])[:, None]
        return tallies

    def _without_interaction(
        self, placed: Placed, tallies: Doubles, entries: Indices, member: int
    ) -> tuple[Doubles, Doubles]:
        """These entries' level if this member's effect and the others' simply added, and its variance.

        It comes from the other three cells of the two-by-two table, so a rule's own rows play no part.
        """
        others = [each for each in range(len(placed.slot.features)) if each != member]
        own = tallies[entries]
        first, second = (self._margin(placed, tallies, members)[entries] for members in ([member], others))
        cells = first - own, second - own, self._total - first - second + own
        levels, variances = zip(*map(self._level, cells), strict=True)
        added = levels[0] + levels[1] - levels[2]
        # Members that seldom part make that sum overshoot every level seen. Falling short of it is then no surprise.
        ends = np.sort([added, added.clip(np.min(levels, 0), np.max(levels, 0))], 0)
        return self._level(own)[0].clip(*ends), np.sum(variances, 0)

    def _margin(self, placed: Placed, tallies: Doubles, members: list[int]) -> Doubles:
        """For each entry of a cross, the tally of the rows that match it in these members."""
        features, places = placed.slot.features, self._model.encoder.encoding.members
        ids = np.zeros((len(tallies), len(features)), np.int64)
        ids[1:] = self.vocabularies[placed.slot.table].names[1:].to_numpy()
        name = features[members[0]]
        if len(members) == 1 and (single := self._singles.get(((name,), places[name][2]))):
            return self._of(single)[ids[:, members[0]]]
        keys = [pl.Series(f"member {member}", ids[:, member]) for member in members]
        table = pl.DataFrame([*keys, pl.Series("sum", tallies[:, 0]), pl.Series("rows", tallies[:, 1])])
        sums = table.select(pl.col("sum", "rows").sum().over([key.name for key in keys])).to_numpy()
        # Summing over a list's items counts each row once for each of them.
        for place, other in enumerate(features):
            if place not in members and places[other][0]:
                single = self._singles.get(((other,), places[other][2]))
                sums = sums / max((self._of(single) if single else tallies)[:, 1].sum() / self._total[1], 1)
        return sums

    def _level(self, tallies: Doubles) -> tuple[Doubles, Doubles]:
        """The log-odds, or for regression the mean, and its variance. With no rows there is no evidence."""
        totals, rows = tallies[:, 0], np.maximum(tallies[:, 1], 1e-9)
        if self._layout.task == "regression":
            return totals / np.maximum(rows, 1), 1 / rows  # labels are standardised
        positives = totals.clip(0, rows)
        positives, negatives = positives + 0.5, rows - positives + 0.5  # Haldane's correction
        return np.log(positives / negatives), np.maximum(1 / positives + 1 / negatives, 4 / rows)


def _deviance(tallies: Doubles, log_odds: Doubles) -> Doubles:
    """Twice the log-likelihood that the rows' own rate gains over these log-odds."""
    positives, rows = tallies.T
    rate = (positives / rows).clip(1e-12, 1 - 1e-12)
    gain = rate * (np.log(rate / (1 - rate)) - log_odds) + np.log1p(-rate) + np.logaddexp(0, log_odds)
    return np.maximum(2 * rows * gain, 1e-9)
