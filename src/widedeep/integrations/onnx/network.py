"""The network as graph nodes: from encoded columns to scores."""

import math
from itertools import groupby

import numpy as np

from widedeep.batch import Floats
from widedeep.integrations.onnx.encoding import Encoded
from widedeep.integrations.onnx.graph import Graph, Value
from widedeep.integrations.ramps import ramps_of
from widedeep.model import Model
from widedeep.network.layout import Layout, Placed
from widedeep.network.weights import Weights, layer_views


def scores(graph: Graph, model: Model, encoded: Encoded) -> Value:
    layout, labels, weights = model.description.layout, model.description.labels, model.weights
    parts = []
    if layout.wide:
        terms = _read(graph, weights.wide, layout.wide, encoded, averaged=False)
        parts.append(graph("Add", graph("ReduceSum", terms, [1], keepdims=0), weights.wide[0]))
    if layout.layers:
        parts.append(_deep(graph, layout, weights, encoded))
    offset = np.array(layout.offset) + math.log(model.options.negatives_kept)
    logits = graph("Add", graph.cast(graph("Sum", *parts), "float64"), offset)
    if labels.task == "regression":
        result = graph("Add", graph("Mul", logits, labels.scale), labels.center)
    else:
        result = graph("Sigmoid" if labels.task == "binary" else "Softmax", logits)
    return graph("Squeeze", result, [1]) if layout.outputs == 1 else result


def _read(graph: Graph, table: Floats, places: list[Placed], encoded: Encoded, averaged: bool) -> Value:
    """[rows, slots, width]: each slot's row of the table, or for a list its items' weighted sum or mean."""
    stored, parts = graph.constant(table), []
    for kind, group in groupby(places, lambda placed: placed.slot.kind):
        indices, firsts = map(list, zip(*((placed.slot.index, placed.row) for placed in group), strict=True))
        if kind == "id":
            ids = graph.join([encoded.ids[index].ids for index in indices])
            parts.append(graph("Gather", stored, graph("Add", ids, firsts)))
        elif kind == "number":
            parts.append(graph("Mul", graph("Unsqueeze", _numbers(graph, encoded, indices), [2]), table[firsts]))
        else:
            for index, first in zip(indices, firsts, strict=True):
                ids, scales = encoded.lists[index]
                if averaged:
                    scales = graph("Div", scales, graph("Add", graph("ReduceSum", scales, [1]), np.float32(1e-30)))
                rows = graph("Gather", stored, graph("Add", ids, first))
                parts.append(graph("ReduceSum", graph("Mul", rows, graph("Unsqueeze", scales, [2])), [1]))
    return graph.join(parts)


def _numbers(graph: Graph, encoded: Encoded, indices: list[int]) -> Value:
    assert encoded.numbers is not None
    return graph.pick(encoded.numbers, indices)


def _deep(graph: Graph, layout: Layout, weights: Weights, encoded: Encoded) -> Value:
    parts = []
    if layout.embedded:
        embedded = _read(graph, weights.embeddings, layout.embedded, encoded, averaged=True)
        parts.append(graph("Flatten", embedded))
        if layout.pair_term:
            total = graph("ReduceSum", embedded, [1], keepdims=0)
            pairs = graph("Sub", graph("Mul", total, total), graph("ReduceSumSquare", embedded, [1], keepdims=0))
            parts.append(graph("Mul", pairs, np.float32(0.5 / len(layout.embedded))))
    if layout.numbers:
        ramps = ramps_of(layout)
        values = _numbers(graph, encoded, ramps.indices.tolist())
        risen = graph("Sub", graph("Mul", values, ramps.slopes), ramps.starts)
        parts.append(graph("Min", graph("Max", risen, -ramps.limits), ramps.limits))
    if layout.counted:
        parts.append(graph("Flatten", _read(graph, weights.statistics, layout.counted, encoded, averaged=True)))
    values = graph.join(parts)
    for depth, (matrix, biases) in enumerate(layer_views(layout, weights.layers)):
        values = graph("Gemm", graph("Relu", values) if depth else values, matrix, biases)
    return values
