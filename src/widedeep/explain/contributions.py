"""Contributions as tables: for each row, and summed up over many."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Keyed
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.explain.explainer import BIAS, Explainer, explainer_of
from widedeep.kernels.threads import map_ahead
from widedeep.model.reading import open_for

if TYPE_CHECKING:
    from widedeep.model import Model


def explain(model: "Model", data: Data, **reading: Any) -> pl.DataFrame:
    """A column for each feature and cross, then "bias". With several outputs a cell is an array, as `model.classes`."""
    return pl.concat(explain_frames(model, data, **reading))


def explain_frames(model: "Model", data: Data, **reading: Any) -> Iterator[pl.DataFrame]:
    """As `explain`, in pieces of bounded size."""
    explainer = explainer_of(model)
    names, bias = [*explainer.names, BIAS], explainer.bias[:, None]

    def table(terms: Doubles) -> pl.DataFrame:
        cells = np.empty((len(names), *terms.shape[:2]))
        cells[:-1], cells[-1] = terms.transpose(2, 0, 1), bias.T
        return pl.DataFrame(dict(zip(names, cells[..., 0] if len(bias) == 1 else cells, strict=True)))

    tables = (table(wide + deep) for keyed in _parsed(model, data, reading) for wide, deep in explainer.parts(keyed))
    yield next(tables, table(np.zeros((1, len(bias), len(names) - 1))).clear())
    yield from tables


def importance(model: "Model", data: Data, **reading: Any) -> pl.DataFrame:
    """feature, importance, wide, deep: the standard deviation of each contribution, and of its two parts."""
    spread = Spread(explainer_of(model))
    spread.add(_parsed(model, data, reading))
    if spread.rows < 2:
        raise WideDeepError("Importance compares rows, so it needs at least two. For a single row, use `explain`.")
    return spread.by_term()


class Spread:
    """Running moments of the contributions. A contribution that is the same in every row moves nothing."""

    def __init__(self, explainer: Explainer) -> None:
        self._explainer, self.rows = explainer, 0
        # [2, 3, outputs, terms + 1]: sums, then squares; of the whole, wide and deep parts; the last term is the total
        self._moments = np.zeros((2, 3, len(explainer.bias), len(explainer.names) + 1))

    def add(self, parsed: Iterable[Keyed]) -> None:
        for keyed in parsed:
            for wide, deep in self._explainer.parts(keyed):
                parts = np.stack([wide + deep, wide, deep])
                parts = np.concatenate([parts, parts.sum(3, keepdims=True)], 3)
                if self._explainer.task == "multiclass":  # what all classes gain alike changes no probability
                    parts -= parts.mean(2, keepdims=True)
                self._moments += parts.sum(1), np.einsum("prot,prot->pot", parts, parts)
                self.rows += len(wide)

    def by_term(self) -> pl.DataFrame:
        whole, wide, deep = self._deviations()[:, :-1]
        table = pl.DataFrame({"feature": self._explainer.names, "importance": whole, "wide": wide, "deep": deep})
        return table.sort("importance", descending=True, maintain_order=True)

    def features(self) -> list[str]:
        """The features, by the importance of all the terms that they take part in."""
        totals: dict[str, float] = defaultdict(float)
        for names, deviation in zip(self._explainer.features, self._deviations()[0], strict=False):
            for name in names:
                totals[name] += deviation / len(names)
        return sorted(totals, key=lambda name: -totals[name])

    def by_part(self) -> tuple[float, float]:
        """The standard deviations of the wide part's sum and of the deep part's."""
        _, wide, deep = self._deviations()[:, -1].tolist()
        return wide, deep

    def _deviations(self) -> Doubles:
        """[3, terms + 1]. Several outputs' variances are averaged."""
        means, squares = self._moments / max(self.rows, 1)
        return np.sqrt(np.maximum(squares - means**2, 0).mean(1))


def _parsed(model: "Model", data: Data, reading: Mapping[str, Any]) -> Iterator[Keyed]:
    return map_ahead(model.parser.frame, open_for(model.open(data, reading), model.parser), model.threads)
