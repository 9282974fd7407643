"""Encoding, decoding and OpenAPI schemas for FastAPI routes that use msgspec types."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, Response

from needstream.core.errors import NeedstreamError

Body = TypeVar("Body")
Endpoint = TypeVar("Endpoint", bound=Callable[..., Response])

_REFERENCE_PREFIX = "#/components/schemas/"
# Generated clients depend on these names. Any other class is published under its own name.
_SCHEMA_NAME_BY_CLASS_NAME = {
    "CurrentMonthSummary": "Filling",
    "EditRequest": "Change",
    "ErrorResponse": "Refusal",
    "ForecastResponse": "Board",
    "IngestResponse": "Receipt",
    "IntentRequest": "Texts",
    "IntentResponse": "Labelled",
    "ListingStatus": "Standing",
    "MonthToDateCount": "Pace",
    "TrackRecordResponse": "Rewind",
}


class ErrorResponse(msgspec.Struct):
    detail: str  # the cause and the remedy


class MsgspecRouter(APIRouter):
    """A router whose routes declare msgspec types. `schemas` holds the OpenAPI components that they refer to."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix=prefix)
        self.schemas: dict[str, Any] = {}

    def register_get(self, path: str, operation_id: str, response_type: object) -> Callable[[Endpoint], Endpoint]:
        """Return a decorator that registers a GET route."""
        return self.get(path, name=operation_id, responses=self._describe_responses(response_type))

    def register_post(
        self, path: str, operation_id: str, response_type: object, body_type: object, example: object
    ) -> Callable[[Endpoint], Endpoint]:
        """Return a decorator that registers a POST route. The endpoint decodes the body itself."""
        body = {"required": True, **self._describe_content(body_type, examples=[example])}
        responses = self._describe_responses(response_type)
        return self.post(path, name=operation_id, responses=responses, openapi_extra={"requestBody": body})

    def _describe_responses(self, response_type: object) -> dict[int | str, dict[str, Any]]:
        error = {"description": "Client error", **self._describe_content(ErrorResponse)}
        return {200: self._describe_content(response_type), "4XX": error}

    def _describe_content(self, content_type: object, **keywords: object) -> dict[str, Any]:
        (schema,), components = msgspec.json.schema_components([content_type], ref_template="{name}")
        for class_name, component in components.items():
            name = _get_schema_name(class_name)
            self.schemas[name] = {**_expand_references(component), "title": name}
        return {"content": {"application/json": {"schema": {**_expand_references(schema), **keywords}}}}


def encode_response(content: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status_code, media_type="application/json")


def decode_body(body: bytes, body_type: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body, type=body_type)
    except (ValueError, RecursionError) as error:
        raise NeedstreamError(f"Invalid request body: {error}") from error


def _get_schema_name(class_name: str) -> str:
    return _SCHEMA_NAME_BY_CLASS_NAME.get(class_name, class_name)


def _expand_references(schema: Any) -> Any:
    """Replace the class name in every `$ref` of `schema` with the path of its published component."""
    if isinstance(schema, list):
        return [_expand_references(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _REFERENCE_PREFIX + _get_schema_name(value) if key == "$ref" else _expand_references(value)
        for key, value in schema.items()
    }
