"""A model as one ONNX graph, from raw, typed columns to scores."""

import os

import msgspec

from widedeep.data.output import atomic_write, check_output
from widedeep.integrations.onnx.encoding import encode
from widedeep.integrations.onnx.graph import Graph
from widedeep.integrations.onnx.network import scores
from widedeep.integrations.onnx.signature import inputs, signature
from widedeep.model import Model

__all__ = ["export", "inputs"]


def export(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the graph, atomically, and no more widely readable than the model: it holds the vocabularies."""
    check_output(path, model.sources, "other")
    columns, graph, labels = signature(model), Graph(), model.description.labels
    sent = {column.name: graph.input(column.name, column.type, column.shape, column.meaning) for column in columns}
    output = "score"
    while output in sent:
        output += "_"
    about = {"task": labels.task, "inputs": columns, "output": output, "labels": labels.columns}
    metadata = {"widedeep": msgspec.json.encode(about | {"classes": labels.classes}).decode()}
    shape = ("rows",) if labels.outputs == 1 else ("rows", labels.outputs)
    pieces = graph.serialise(scores(graph, model, encode(graph, model, sent)), output, shape, metadata)
    with atomic_write(path, mode=model.mode) as file:
        file.writelines(pieces)
