import json
from contextlib import closing

import numpy as np
import pytest

import widedeep as wd

triton = pytest.importorskip("tritonclient.http")
utils = pytest.importorskip("tritonclient.utils")


@pytest.fixture
def client(server):
    with closing(triton.InferenceServerClient(f"127.0.0.1:{server.port}")) as connected:
        yield connected


def inputs(frame, binary):
    tensors = []
    for column in frame:
        values = np.array(column.to_list(), np.float32 if column.dtype.is_float() else object)
        tensor = triton.InferInput(column.name, values.shape, utils.np_to_triton_dtype(values.dtype))
        tensors.append(tensor.set_data_from_numpy(values, binary))
    return tensors


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("live")
    assert not client.is_model_ready("other") and not client.is_model_ready("live", "1")
    assert client.get_server_metadata()["name"] == "widedeep"
    metadata = client.get_model_metadata("live")
    assert {each["name"]: each["datatype"] for each in metadata["inputs"]}["hour"] == "FP64"
    assert client.is_model_ready("live", metadata["versions"][0])


@pytest.mark.parametrize("binary", [False, True])
def test_scores_are_pythons(client, files, log, binary):
    model, rows = wd.load(files["first"]), log.drop("label").head(40)
    result = client.infer("live", inputs(rows, binary), outputs=[triton.InferRequestedOutput("score")], request_id="7")
    np.testing.assert_allclose(result.as_numpy("score"), model.predict(rows), atol=1e-6)
    assert result.get_response()["id"] == "7"

    context, apps = rows.drop("app").head(1), rows.select("app")
    result = client.infer("live", inputs(context, binary) + inputs(apps, binary))
    np.testing.assert_allclose(result.as_numpy("score"), model.predict(context.join(apps, how="cross")), atol=1e-5)


def test_errors_reach_the_client(client, log):
    with pytest.raises(utils.InferenceServerException, match="no column 'app'"):
        client.infer("live", inputs(log.drop("label", "app").head(3), True))


@pytest.mark.parametrize(
    ("change", "tail", "status"),
    [
        ({"shape": [3]}, b"", 400),
        ({"shape": [10**12, 0], "data": []}, b"", 413),
        ({"datatype": "TEXT"}, b"", 400),
        ({"parameters": {"binary_data_size": 6}}, b"\xff\0\0\0ab", 400),
        ({"parameters": {"binary_data_size": 6}, "datatype": "FP32"}, b"abcdef", 400),
    ],
)
def test_malformed_tensors(server, change, tail, status):
    head = json.dumps({"inputs": [{"name": "app", "shape": [1], "datatype": "BYTES", "data": ["a"]} | change]}).encode()
    answer = server.ask("/v2/models/live/infer", head + tail, **{"Inference-Header-Content-Length": len(head)})
    assert answer[0] == status
    assert "input 'app'" in answer[1]["error"] or status == 413
