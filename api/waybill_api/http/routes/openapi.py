"""The API's description, generated from its routes."""

import functools
import inspect
import re
import typing
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from uuid import UUID

import msgspec
from quart import Response, current_app

from waybill_api.http.access import ANY_SCOPE, Access
from waybill_api.http.resource import HttpRoute, Resource, View, WithStatus
from waybill_api.services import Services

resource = Resource("openapi")

Json = dict[str, Any]

_JSON = "application/json"
_PATH_VALUE = re.compile(r"<(?:\w+:)?(\w+)>")
_OPERATOR = (
    "An operator's key, with at least the role that is named. Outside /v1/admin, the header "
    "Waybill-Account names the account."
)
_ID = {"type": "string", "pattern": "^[a-z]{3}_[A-Za-z0-9_-]{22}$"}


class FieldProblem(View):
    path: str
    message: str


class Error(View):
    """Some types add keys of their own, such as `address`, `code` or `retryAfterSeconds`."""

    type: str
    message: str
    fields: list[FieldProblem] | msgspec.UnsetType = msgspec.UNSET


class ErrorEnvelope(View):
    """The body of every error response."""

    error: Error


@resource.route("GET /openapi.json", None)
async def read_description(services: Services) -> dict[str, Any]:
    """This API in OpenAPI 3.1."""
    return _served(*current_app.view_functions.values())


@functools.lru_cache(maxsize=1)
def _served(*views: object) -> Json:
    return describe(routes_behind(views))


def routes_behind(views: Iterable[object]) -> list[HttpRoute]:
    """Take the routes from the application. Importing them from server.py would be a cycle."""
    owners = [getattr(view, "__self__", None) for view in views]
    return [owner for owner in owners if isinstance(owner, HttpRoute)]


def described_path(route: HttpRoute) -> str:
    return _PATH_VALUE.sub(r"{\1}", route.path)


def describe(routes: Sequence[HttpRoute]) -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for route in (route for route in routes if not route.errors):  # theirs describe the others
        operations = paths.setdefault(described_path(route), {})
        operations[route.method.lower()] = _operation(route, schemas)
    refusal = {"description": "A refusal", "content": {_JSON: schemas.of(ErrorEnvelope)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Waybill", "version": version("waybill-mta")},
        "paths": paths,
        "components": {
            "schemas": schemas.resolve(),
            "responses": {"Refusal": refusal},
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "operator": {"type": "http", "scheme": "bearer", "description": _OPERATOR},
            },
        },
    }


class _Schemas:
    """Returns empty schemas and fills them in `resolve`, since msgspec needs all types at once."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, Json]] = []

    def of(self, kind: Any, **keywords: Any) -> Json:
        self._wanted.append((kind, keywords))
        return {"schema": keywords}

    def resolve(self) -> Json:
        batches = [kind for kind, _ in self._wanted if hasattr(kind, "decoded_by_item")]
        items = [self.of(batch.decoded_by_item)["schema"] for batch in batches]
        made, components = msgspec.json.schema_components(
            [kind for kind, _ in self._wanted], ref_template="#/components/schemas/{name}"
        )
        for (_, schema), keywords in zip(self._wanted, made, strict=True):
            schema.update(keywords)
        for batch, item in zip(batches, items, strict=True):
            for field in msgspec.structs.fields(batch):
                if field.type == list[msgspec.Raw]:
                    components[batch.__name__]["properties"][field.encode_name]["items"] = item
        return dict(sorted(components.items()))


def _operation(route: HttpRoute, schemas: _Schemas) -> Json:
    tag = route.resource
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    operation: Json = {
        "operationId": f"{tag}.{route.handler.__name__}",
        "tags": [tag],
        "summary": " ".join(summary.split()),
        "security": _security(route.access) if route.access else [],
        "parameters": [*_path_parameters(route), *_query_parameters(route, schemas)],
        "responses": {
            **{str(status): _response(route, status, schemas) for status in route.statuses},
            **{kind: {"$ref": "#/components/responses/Refusal"} for kind in ("4XX", "5XX")},
        },
    }
    if description:
        operation["description"] = description
    if body := route.types.get("body"):
        content = {body.media: {}} if hasattr(body, "media") else {_JSON: schemas.of(body)}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _security(access: Access) -> list[Json]:
    keys = [[]] if access.scope == ANY_SCOPE else [[scope] for scope in access.scopes]
    return [*({"key": scopes} for scopes in keys), {"operator": [access.role]}]


def _path_parameters(route: HttpRoute) -> list[Json]:
    return [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": _ID if route.types.get(name) is UUID else {"type": "string"},
        }
        for name in _PATH_VALUE.findall(route.path)
    ]


def _query_parameters(route: HttpRoute, schemas: _Schemas) -> list[Json]:
    parameters = []
    for field in msgspec.structs.fields(route.types.get("query", View)):
        plain = field.default not in (None, msgspec.NODEFAULT, msgspec.UNSET)
        schema = schemas.of(_not_null(field.type), **{"default": field.default} if plain else {})
        parameters.append(
            {"name": field.encode_name, "in": "query", "required": field.required, **schema}
        )
    return parameters


def _not_null(kind: Any) -> Any:
    """A parameter can be left out, but a query string has no way to say null."""
    choices = typing.get_args(kind)
    if type(None) not in choices:
        return kind
    return typing.Union[tuple(c for c in choices if c is not type(None))]  # noqa: UP007


def _response(route: HttpRoute, status: int, schemas: _Schemas) -> Json:
    response: Json = {"description": HTTPStatus(status).phrase}
    kind = route.types["return"]
    if typing.get_origin(kind) is WithStatus:
        (kind,) = typing.get_args(kind)
    if kind is Response:
        response["content"] = {route.media: {}}
    elif kind is not type(None):
        response["content"] = {_JSON: schemas.of(kind)}
    return response
