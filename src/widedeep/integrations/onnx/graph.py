"""Writing an ONNX graph as ordinary expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError, needing

with needing("onnx"):
    import onnx
    from onnx import helper

MOST_BYTES = 2**31 - 1  # protobuf's limit for one message
_OPSETS = {"": 18, "ai.onnx.ml": 2}  # 18 is the first with bitwise operators
_IR_VERSION = 8
_PREFIX = "widedeep/"

Shape = tuple[str | int, ...]
Pieces = list[bytes | memoryview]


class Value(str):
    """The name of a tensor in the graph."""


class Graph:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def input(self, name: str, dtype: str, shape: Shape, meaning: str) -> Value:
        if name.startswith(_PREFIX):
            raise WideDeepError(f"Column {name!r} cannot be exported: the graph's own names start so. Rename it.")
        self._inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape, meaning))
        return Value(name)

    def __call__(self, operator: str, *arguments: Any, domain: str = "", **attributes: Any) -> Value:
        """Add a node. An argument that is not a `Value` becomes a constant, of the type that NumPy gives it."""
        names = [each if isinstance(each, Value) else self.constant(each) for each in arguments]
        out = Value(f"{_PREFIX}{operator}{len(self._nodes)}")
        self._nodes.append(helper.make_node(operator, names, [out], domain=domain, **attributes))
        return out

    def constant(self, array: Any) -> Value:
        name = Value(f"{_PREFIX}constant{len(self._constants)}")
        self._constants[name] = np.asarray(array)
        return name

    def cast(self, value: Value, dtype: str) -> Value:
        return self("Cast", value, to=_element(dtype))

    def join(self, values: Sequence[Value]) -> Value:
        """Side by side, along the second axis."""
        return values[0] if len(values) == 1 else self("Concat", *values, axis=1)

    def pick(self, value: Value, columns: Any) -> Value:
        return self("Gather", value, np.array(columns, np.int64), axis=1)

    def look_up(self, value: Value, keys: pl.Series, ids: pl.Series, default: int = 0) -> Value:
        """The id beside the key that equals each value. The keys are distinct, and text or 64-bit integers."""
        out = self("LabelEncoder", value, domain="ai.onnx.ml", default_int64=default)
        # Filled directly, since `make_node` checks each of what may be millions of entries in Python.
        attributes, kinds = self._nodes[-1].attribute, onnx.AttributeProto
        attributes.add(name="values_int64s", type=kinds.INTS, ints=ids.to_list())
        if keys.dtype == pl.String:
            attributes.add(name="keys_strings", type=kinds.STRINGS, strings=keys.cast(pl.Binary).to_list())
        else:
            attributes.add(name="keys_int64s", type=kinds.INTS, ints=keys.to_list())
        return out

    def serialise(self, result: Value, name: str, shape: Shape, metadata: dict[str, str]) -> Pieces:
        """The file's bytes, with only the nodes and constants that `result` needs."""
        nodes, needed = [helper.make_node("Identity", [result], [name])], {str(result)}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        outputs = [helper.make_tensor_value_info(name, _element("float64"), shape)]
        graph: Pieces = [helper.make_graph([], "widedeep", self._inputs, outputs).SerializeToString()]
        for node in reversed(nodes):
            graph += _field(onnx.GraphProto.NODE_FIELD_NUMBER, [node.SerializeToString()])
        for key, array in self._constants.items():
            if key in needed:
                graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, _tensor(key, array))
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="widedeep", opset_import=opsets)
        helper.set_model_props(model, metadata)
        pieces = [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]
        if (size := sum(map(len, pieces))) > MOST_BYTES:
            raise WideDeepError(
                f"The graph would take {size / 1e9:.2f} GB, and one ONNX file holds at most {MOST_BYTES / 1e9:.2f}. "
                "Train with a lower `max_entries` or `embedding_dim`, or a higher `min_count`."
            )
        return pieces


def _tensor(name: str, array: np.ndarray) -> Pieces:
    about = onnx.TensorProto(name=name, dims=array.shape, data_type=_element(array.dtype.name))
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return [about.SerializeToString(), *_field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [raw])]


def _field(number: int, content: Pieces) -> Pieces:
    """A length-delimited protobuf field. Framed here, because the library would copy the embeddings five times."""
    head, size = [number << 3 | 2], sum(map(len, content))
    while size >= 128:  # a varint: seven bits at a time, lowest first
        head.append(size & 127 | 128)
        size >>= 7
    return [bytes([*head, size]), *content]


def _element(dtype: str) -> int:
    return onnx.TensorProto.STRING if dtype == "string" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
