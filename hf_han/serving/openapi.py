"""The OpenAPI document, from the msgspec types of the operations."""

import importlib.metadata
from typing import Any

import msgspec

from hf_han.serving import schemas
from hf_han.serving.operations import OPERATIONS

_ERROR_DESCRIPTIONS = {
    "400": "The body is not JSON",
    "413": "The request exceeds one of the limits that `/health` lists",
    "422": "A field is missing, unknown or invalid",
    "503": "The worker process for long texts died, such as from lack of memory",
}


def build_openapi_document() -> dict[str, Any]:
    types = [schemas.Health, schemas.Error]
    types += [body_type for operation in OPERATIONS for body_type in (operation.request_type, operation.response_type)]
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    references_by_type = dict(zip(types, references, strict=True))

    def describe_body(body_type: Any, description: str) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": references_by_type[body_type]}}}

    errors = {status: describe_body(schemas.Error, description) for status, description in _ERROR_DESCRIPTIONS.items()}
    paths: dict[str, Any] = {
        operation.path: {
            "post": {
                "operationId": operation.compute_items.__name__,
                "summary": operation.summary,
                "requestBody": describe_body(operation.request_type, "One text or several") | {"required": True},
                "responses": {"200": describe_body(operation.response_type, "One item per text"), **errors},
            }
        }
        for operation in OPERATIONS
    }
    paths["/health"] = {
        "get": {
            "operationId": "get_health",
            "summary": "Report readiness, the model's labels and the request limits",
            "responses": {"200": describe_body(schemas.Health, "The model is loaded and warm")},
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "hf-han", "version": importlib.metadata.version("hf-han")},
        "paths": paths,
        "components": {"schemas": components},
    }
