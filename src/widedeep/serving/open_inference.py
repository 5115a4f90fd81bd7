"""The Open Inference Protocol (KServe v2) over REST, with its extension for binary inputs.

Each column is an input tensor whose first axis is the rows. A tensor with one row is shared by all, as a context.
https://github.com/kserve/open-inference-protocol
"""

import math
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
import numpy as np

from widedeep.errors import WideDeepError
from widedeep.serving.messages import Answer, Headers, Natural, Refusal, as_json, decode
from widedeep.serving.served import Served, kind_of

_DTYPES = {
    "BOOL": "?",
    **{f"{name}{8 * size}": f"<{kind}{size}" for name, kind in (("INT", "i"), ("UINT", "u")) for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


class _Parameters(msgspec.Struct):
    binary_data_size: Natural | None = None


class _Tensor(msgspec.Struct):
    name: str
    shape: Annotated[list[Natural], msgspec.Meta(min_length=1, max_length=2)]
    datatype: str
    data: list[Any] = []
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class _Output(msgspec.Struct):
    name: str


class _Request(msgspec.Struct):
    inputs: Annotated[list[_Tensor], msgspec.Meta(min_length=1)]
    outputs: list[_Output] = []
    id: str | None = None


def route_of(path: str, served: Served) -> str:
    """A path under /v2/models/ without the model's name and version, which must be those being served."""
    name, *rest = path.removeprefix("/v2/models/").split("/")
    wanted = served.version
    if rest[:1] == ["versions"] and len(rest) > 1:
        _, wanted, *rest = rest
    if (name, wanted) != (served.name, served.version):
        raise Refusal(404, f"The only model here is {served.name!r}, version {served.version}.")
    return "/".join(["/v2/models/{name}", *rest])


def describe_server(served: Served) -> dict[str, Any]:
    return {"name": "widedeep", "version": version("widedeep"), "extensions": ["binary_tensor_data"]}


def describe_model(served: Served) -> dict[str, Any]:
    outputs = served.scoring_model.description.labels.outputs
    kinds = {"number": ("FP64", [-1]), "vector": ("FP32", [-1, -1]), "list": ("BYTES", [-1, -1])}
    inputs = [
        {"name": name, "datatype": datatype, "shape": shape, "optional": not required}
        for name, (feature, required) in served.columns.items()
        for datatype, shape in [kinds.get(kind_of(feature), ("BYTES", [-1]))]
    ]
    score = {"name": "score", "datatype": "FP64", "shape": [-1] if outputs == 1 else [-1, outputs]}
    names = {"name": served.name, "versions": [served.version], "platform": "widedeep"}
    return names | {"inputs": inputs, "outputs": [score]}


def infer(served: Served, body: bytes, headers: Headers, threads: int) -> Answer:
    length = headers.get(b"inference-header-content-length", b"%d" % len(body))
    if not length.isdigit() or len(length) > 18:
        raise WideDeepError("Inference-Header-Content-Length must be a number of bytes.")
    request, binary = decode(body[: int(length)], _Request), memoryview(body)[int(length) :]
    if any(output.name != "score" for output in request.outputs):
        raise WideDeepError("The only output is 'score'.")
    counts = {tensor.shape[0] for tensor in request.inputs} - {1} or {1}
    if len(counts) > 1:
        raise WideDeepError("Every input must have the same number of rows, or one row that all share.")
    served.check_count(count := counts.pop())
    columns = {}
    for tensor in request.inputs:
        size = tensor.parameters.binary_data_size
        if tensor.name in columns:
            raise WideDeepError(f"The input {tensor.name!r} is given twice.")
        columns[tensor.name] = _cells(tensor, None if size is None else binary[:size])
        binary = binary[size or 0 :]
    own = {name: cells for name, cells in columns.items() if len(cells) == count}
    rows = [{name: cells[row] for name, cells in own.items()} for row in range(count)]
    scores = served.score(rows, {name: cells[0] for name, cells in columns.items() if name not in own}, threads)
    shape = scores.shape[:1] if scores.shape[1] == 1 else scores.shape
    output = {"name": "score", "datatype": "FP64", "shape": shape, "data": scores.ravel().tolist()}
    answer = {"model_name": served.name, "model_version": served.version, "outputs": [output]}
    return as_json(answer if request.id is None else answer | {"id": request.id})


def _cells(tensor: _Tensor, binary: memoryview | None) -> list[Any]:
    """A value for each row, or a list where the tensor is wider than one."""
    if tensor.datatype != "BYTES" and tensor.datatype not in _DTYPES:
        raise WideDeepError(f"The input {tensor.name!r} has an unknown datatype. Use BYTES, {', '.join(_DTYPES)}.")
    try:
        if binary is None:
            values = [value for row in tensor.data for value in (row if isinstance(row, list) else [row])]
        elif tensor.datatype == "BYTES":
            values = _texts(binary)
        else:
            values = np.frombuffer(binary, _DTYPES[tensor.datatype]).tolist()
        if len(values) != math.prod(tensor.shape):
            raise ValueError(f"it has {len(values)} values")
    except ValueError as error:
        raise WideDeepError(f"The input {tensor.name!r} does not fit its shape and datatype: {error}.") from None
    width = math.prod(tensor.shape[1:])
    if width == 0:  # as many empty lists as the shape says would cost far more than the bytes that were sent
        return [None]
    return values if width == 1 else [values[start : start + width] for start in range(0, len(values), width)]


def _texts(binary: memoryview) -> list[str]:
    """Each is a length in four bytes, and then that many bytes of UTF-8."""
    texts, start = [], 0
    while start < len(binary):
        stop = start + 4 + int.from_bytes(binary[start : start + 4], "little")
        if stop > len(binary):
            raise ValueError("a value is cut short")
        texts.append(str(binary[start + 4 : stop], "utf-8"))
        start = stop
    return texts
