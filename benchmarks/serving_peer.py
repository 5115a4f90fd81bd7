"""The yardstick of serving_speed.py: the same model behind FastAPI and ONNX Runtime, as an expert would serve it."""

import json
import os
import socket
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel

FOLDER = Path(os.environ["PEER_FOLDER"])
VOCABULARIES = json.loads((FOLDER / "vocabularies.json").read_text())  # column: [its unknown row, {value: row}]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # there is a worker for each core
session = onnxruntime.InferenceSession(FOLDER / "model.onnx", options, providers=["CPUExecutionProvider"])
app = FastAPI()


class Request(BaseModel):
    context: dict[str, str]
    candidates: list[dict[str, str]]
    k: int


@app.post("/v1/rank")
async def rank(request: Request) -> Response:
    ids = np.empty((len(request.candidates), len(VOCABULARIES)), np.int64)
    for column, (name, (unknown, rows)) in enumerate(VOCABULARIES.items()):
        if name in request.context:
            ids[:, column] = rows.get(request.context[name], unknown)
        else:
            ids[:, column] = [rows.get(candidate[name], unknown) for candidate in request.candidates]
    scores = session.run(None, {"ids": ids})[0][:, 0]
    ranking = [{"index": i, "score": float(scores[i])} for i in np.argsort(-scores)[: request.k].tolist()]
    return Response(json.dumps({"ranking": ranking}), media_type="application/json")


if __name__ == "__main__":
    # One worker. Uvicorn's own workers share a socket, on which one of them often takes every connection.
    listener = socket.create_server(("127.0.0.1", int(sys.argv[-1])), reuse_port=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
