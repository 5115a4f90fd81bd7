"""What `evaluate` adds up."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from widedeep.batch import Doubles, Targets
from widedeep.features.labels import Labels
from widedeep.messages import say
from widedeep.metrics import Evaluation

FLATTERING = 0.02
"""The share of learned rows from which a measurement comes with a warning."""


class Scored(NamedTuple):
    scores: Doubles
    targets: Targets  # the labels are in the scores' units
    unknown: list[tuple[str, int, int]]  # see `Model.unknown`


class Assessment:
    def __init__(self, labels: Labels, grouped: bool, scored: Iterable[Scored]) -> None:
        self._evaluation = Evaluation(labels.task, labels.names, grouped)
        self._unknown, self._values, self._rows = Counter[str](), Counter[str](), 0
        for scores, targets, unknown in scored:
            self._evaluation.add(scores, targets.labels, targets.weights, targets.groups)
            self._rows += len(scores)
            for name, missed, total in unknown:
                self._unknown[name] += missed
                self._values[name] += total

    def merge(self, other: "Assessment") -> None:
        self._evaluation.merge(other._evaluation)
        self._unknown.update(other._unknown)
        self._values.update(other._values)
        self._rows += other._rows

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = self._evaluation.result()
        if not self._rows:
            say("There are no rows to measure on. Check the data, and `where` if you gave it.")
        if unlabelled := self._rows - result["rows"]:
            say(f"{unlabelled:,} of {self._rows:,} rows have no label, and are left out.")
        unknown = {name: self._unknown[name] / max(total, 1) for name, total in self._values.items()}
        return result | {"unlabelled": unlabelled, "unknown": unknown}
