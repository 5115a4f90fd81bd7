"""The API's description, with the columns of the model being served."""

from typing import Any

import msgspec

from widedeep.features.schema import Feature
from widedeep.model import Model
from widedeep.serving import messages
from widedeep.serving.served import Served, kind_of

_PLACE = "#/components/schemas/{name}"
_SINGLE = ["string", "number", "boolean", "null"]
_TYPES: dict[str, dict[str, Any]] = {
    "category": {"type": _SINGLE},
    "number": {"type": ["number", "string", "null"]},
    "time": {"type": ["string", "number", "null"]},
    "text": {"type": ["string", "null"]},
    "list": {"type": ["array", "string", "null"], "items": {"type": _SINGLE}},
    "vector": {"type": ["array", "string", "null"], "items": {"type": ["number", "null"]}},
}
_READ_ROUTES = {
    "/v1/model": "The model's version, columns and limits.",
    "/health": "Whether the server is ready.",
    "/metrics": "Metrics, in Prometheus' text format.",
    "/openapi.json": "This document.",
}


def describe_api(served: Served) -> dict[str, Any]:
    routes: dict[str, tuple[type, type]] = {}
    if isinstance(served.model, Model):
        routes = {"/v1/predict": (messages.Predict, messages.Scores), "/v1/rank": (messages.Rank, messages.Ranking)}
    if not isinstance(served.model, Model) or (served.model.options.user and served.model.options.item):
        routes["/v1/recommend"] = (messages.Recommend, messages.Items)
    _, schemas = msgspec.json.schema_components(
        [messages.Failure, *(kind for pair in routes.values() for kind in pair)], ref_template=_PLACE
    )
    schemas["Columns"] = {"type": "object", "properties": {n: _column(f) for n, (f, _) in served.columns.items()}}
    some = {"$ref": _PLACE.format(name="Columns")}
    schemas["Row"] = schemas["Columns"] | {"required": [n for n, (_, required) in served.columns.items() if required]}
    many = {"type": "array", "maxItems": served.settings.max_rows}
    for kind, field, schema in (
        ("Predict", "rows", many | {"items": {"$ref": _PLACE.format(name="Row")}}),
        ("Rank", "candidates", many | {"items": some}),
        ("Rank", "context", some),
        ("Recommend", "context", some),
    ):
        if kind in schemas:
            schemas[kind]["properties"][field] = schema
    paths: dict[str, Any] = {path: {"post": _operation(*kinds)} for path, kinds in routes.items()}
    for path, summary in _READ_ROUTES.items():
        paths[path] = {"get": {"summary": summary, "responses": {"200": {"description": summary}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": served.name, "version": served.version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
    }


def _column(feature: Feature) -> dict[str, Any]:
    width = {"minItems": feature.width, "maxItems": feature.width} if feature.width else {}
    return _TYPES[kind_of(feature)] | width | {"description": kind_of(feature)}


def _operation(request: type, answer: type) -> dict[str, Any]:
    def content(kind: type) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": {"$ref": _PLACE.format(name=kind.__name__)}}}}

    return {
        "operationId": request.__name__.lower(),
        "summary": request.__doc__,
        "requestBody": content(request) | {"required": True},
        "responses": {
            "200": content(answer) | {"description": "The answer, and the version of the model that gave it."},
            "4XX": content(messages.Failure) | {"description": "A bad request, or one past a limit."},
            "503": content(messages.Failure) | {"description": "The server is overloaded. Try again."},
        },
    }
