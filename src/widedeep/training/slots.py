"""Which of the encoder's columns feed which part of the network."""

import math
import os

from widedeep.config import Names, Options, Task
from widedeep.errors import WideDeepError
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Column
from widedeep.features.schema import Feature
from widedeep.network.layout import Layout, Slot
from widedeep.training.recipe import Recipe
from widedeep.training.statistics import FOLDS, MOST_OUTPUTS

_MOST_RAMPS = 1024  # in all: many numbers get fewer each


def feeds(feature: Feature, names: Names) -> bool:
    return feature.name in names or feature.column in names


def plan_layout(encoder: Encoder, options: Options, recipe: Recipe, task: Task, offset: tuple[float, ...]) -> Layout:
    encoding = encoder.encoding
    features = {feature.name: feature for feature in encoding.schema.features}
    ranks = {f.name: len(scale.edges) for f, scale in zip(encoding.schema.numbers, encoder.scales, strict=True)}
    ramps = min(recipe.ramps, max(_MOST_RAMPS // max(len(ranks), 1), 2)) if options.scaling == "quantile" else 0

    def slot(column: Column, kind: str, index: int) -> Slot:
        def reaches(names: Names | None) -> bool:
            return names is None or all(feeds(features[name], names) for name in column.features)

        role = column.role
        wide = options.parts != "deep" and (role in ("cross", "product") or reaches(options.wide))
        deep = options.parts != "wide" and reaches(options.deep)
        return Slot(
            name=column.name,
            features=column.features,
            kind=kind,  # type: ignore[arg-type]
            index=index,
            size=1 if kind == "number" else len(encoder.tables[column.table]),
            table=column.table,
            wide=wide and role != "coarse bins" and not (role == "vector" and deep and options.wide is None),
            deep=deep and role in ("category", "list", "number", "flag", "vector"),
            counted=deep and bool(recipe.smoothing) and role in ("category", "list", "bins", "cross"),
            ramps=min(ramps, max(ranks[column.name], 1)) if role == "number" else 0,
        )

    columns = {"id": encoding.ids, "list": encoding.lists, "number": encoding.numbers}
    slots = [slot(column, kind, index) for kind in columns for index, column in enumerate(columns[kind])]
    slots = [slot for slot in slots if slot.wide or slot.deep or slot.counted]
    if not slots:
        raise WideDeepError("No column feeds the model. Check `parts`, `wide`, `deep` and `ignore`.")
    return Layout(
        slots=tuple(slots),
        task=task,
        offset=offset,
        hidden=recipe.hidden,
        embedding_dim=recipe.embedding_dim,
        pair_term=recipe.pair_term and sum(slot.deep and slot.kind != "number" for slot in slots) > 1,
        statistics=1 + min(len(offset), MOST_OUTPUTS) if any(slot.counted for slot in slots) else 0,
    )


def check_fits(layout: Layout, threads: int) -> None:
    """Refuse, before anything is allocated, a network that training could not hold."""
    # Copies of each array: weights, optimiser, the best so far, and for the layers gradients and packed forms.
    copies = {"embeddings": 4, "wide": 6, "layers": 11 + threads, "statistics": FOLDS + 2}
    options = {"embeddings": "`embedding_dim`", "layers": "`hidden` or `embedding_dim`"}
    sizes = {name: 4 * copies[name] * math.prod(shape) for name, shape in layout.shapes.items()}
    for name in ("embeddings", "wide"):  # the stepper's stamps
        sizes[name] += 4 * threads * layout.shapes[name][0]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**40
    rows = max(layout.shapes["wide"][0], FOLDS * layout.shapes["statistics"][0])
    if sum(sizes.values()) > memory or rows >= 2**31:
        largest = max(sizes, key=sizes.__getitem__)
        raise WideDeepError(
            f"Training this model needs {sum(sizes.values()) / 1e9:,.1f} GB, and the machine has {memory / 1e9:,.1f}. "
            f"Most is for the {largest.replace('wide', 'wide weights')}: lower {options.get(largest, '`max_entries`')}."
        )
