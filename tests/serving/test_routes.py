import json
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest

import widedeep as wd

CONTEXT = {"user": "u1", "installed": ["netflix", "chess"], "device": "phone", "hour": 20}
APPS = [{"app": f"app{number}"} for number in range(12, 60)]
ROW = CONTEXT | APPS[0]


@pytest.mark.parametrize("count", [0, 1, 300])
def test_predict_gives_pythons_scores(server, files, log, count):
    status, answer = server.ask("/v1/predict", {"rows": log.head(count).to_dicts()})
    assert (status, answer["version"]) == (200, server.ask("/v1/model")[1]["version"])
    np.testing.assert_allclose(answer["scores"], wd.load(files["first"]).predict(log.head(count)), atol=1e-6)


def test_rank_gives_pythons_ranking(server, files):
    status, answer = server.ask("/v1/rank", {"context": CONTEXT, "candidates": APPS, "k": 5})
    assert (status, answer["ranking"]) == (200, wd.load(files["first"]).rank(CONTEXT, APPS, 5).to_dicts())


def test_the_model_and_the_api_describe_its_columns(server):
    assert server.ask("/health") == (200, {"status": "ready"})
    columns = server.ask("/v1/model")[1]["columns"]
    assert columns.keys() == ROW.keys()
    assert columns["installed"] == {"kind": "list", "required": True}
    api = server.ask("/openapi.json")[1]
    assert set(api["components"]["schemas"]["Row"]["required"]) == ROW.keys()
    assert "/v1/recommend" not in api["paths"]


@pytest.mark.skipif(not find_spec("openapi_spec_validator"), reason="needs openapi-spec-validator")
def test_the_description_is_valid_openapi(server, tmp_path):
    (tmp_path / "openapi.json").write_text(json.dumps(server.ask("/openapi.json")[1]))
    subprocess.run([sys.executable, "-m", "openapi_spec_validator", tmp_path / "openapi.json"], check=True)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/predict", b"{", 400, "not a valid request"),
        ("/v1/predict", b'{"rows": [{"app": "\xff"}]}', 400, "not a valid request"),
        ("/v1/predict", b'{"rows": [{"app": ' + b"[" * 90_000, 400, "not a valid request"),
        ("/v1/predict", {"rows": "log.csv"}, 400, "$.rows"),
        ("/v1/predict", {"row": [ROW]}, 400, "`row`"),
        ("/v1/predict", {"rows": [CONTEXT]}, 400, "no column 'app'"),
        ("/v1/predict", {"rows": [ROW | {"hour": "late"}]}, 400, "'hour'"),
        ("/v1/predict", {"rows": [ROW | {"app": {"id": 1}}]}, 400, "'app'"),
        ("/v1/predict", {"rows": [ROW | {"installed": [["a"]]}]}, 400, "'installed'"),
        ("/v1/rank", {"context": CONTEXT, "candidates": APPS, "k": -1}, 400, "$.k"),
        ("/v1/rank", {"context": CONTEXT, "candidates": APPS * 11}, 413, "limit is 500"),
        ("/v1/rank", {"context": CONTEXT | {"installed": [1] * 50_000}, "candidates": APPS * 10}, 413, "context"),
        ("/v1/predict", b" " * 3_000_000, 413, "200,000 bytes"),
        ("/v1/recommend", {"user": "u1"}, 400, "`item`"),
        ("/v1/predict", None, 405, "POST"),
        ("/v3", None, 404, "openapi"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_told_why(server, path, body, status, message):
    answer = server.ask(path, body)
    assert answer[0] == status
    assert message in answer[1]["error"]


def test_a_chunked_body_has_the_same_limit(server):
    with server.connect() as connection:
        connection.request("POST", "/v1/predict", iter([b" " * 50_000] * 5))
        assert connection.getresponse().status == 413


def test_endless_headers_are_cut_off(server):
    with server.connect() as connection:
        connection.send(b"GET /health HTTP/1.1\r\nfiller: " + b"a" * 60_000)
        time.sleep(0.1)
        connection.send(b"a" * 10_000)
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 400")


def test_pages_in_a_browser_are_refused(server):
    assert server.ask("/v1/predict", {"rows": [ROW]}, Origin="https://example.com")[0] == 403
    assert server.ask("/v1/model", Host="example.com:8000")[0] == 403
    assert [server.ask("/v1/model", Host=host)[0] for host in ("localhost:8000", "[::1]:8000")] == [200, 200]


def test_metrics_sum_over_the_workers(server):
    from prometheus_client.parser import text_string_to_metric_families

    def read():
        time.sleep(0.5)  # workers add their counts of unknown values ten times a second
        families = text_string_to_metric_families(server.ask("/metrics")[1])
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    before = read()
    for _ in range(30):
        server.ask("/v1/predict", {"rows": [ROW, ROW | {"app": "new"}, ROW]})
    server.ask("/v1/predict", b"{")
    after = read()
    gained = {key: value - before.get(key, 0) for key, value in after.items()}
    assert gained["widedeep_requests_total", "/v1/predict", "200"] == 30
    assert gained["widedeep_request_seconds_count", "/v1/predict"] == 31
    assert gained["widedeep_errors_total",] == 1
    assert (gained["widedeep_unknown_values_total", "app"], gained["widedeep_values_total", "app"]) == (30, 90)
    assert gained["widedeep_unknown_values_total", "user"] == 0
    assert 0 < after["widedeep_unknown_rate", "app"] <= 1 / 3
    assert after["widedeep_model_info", server.ask("/v1/model")[1]["version"]] == 2
