"""Makes the description from the types that the routes decode and answer with."""

import contextlib
import inspect
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from qyard import __version__
from qyard.manager.doors.access import COURIER_HEADER
from qyard.manager.doors.routes import TAKING_GET
from qyard.manager.openapi.operations import BYTES, GROUPS, OPERATIONS, REPLY_HEADERS, Operation
from qyard.manager.openapi.replies import Error
from qyard.wire.addresses import DEFAULT_PORT

JSON = "application/json"
_ABOUT = (
    "Call the pool's port over TLS with a user's token, or its Unix socket without one. "
    "An unknown key in a request is an error. Later releases may add keys to answers."
)
_ERRORS = {
    "400": "The request cannot be right",
    "401": "There is no valid credential",
    "409": "The pool refuses",
    "429": "There are too many connections or logins",
    "507": "The pool's disk is full",
}
_COURIER = {
    "name": COURIER_HEADER,
    "in": "header",
    "description": "The courier's name",
    "schema": {"type": "string"},
}
# JSON Schema has JavaScript's patterns.
_ANCHORED = rb'"pattern":"(?:\\\\A|\^)([^"]*)\\\\Z"'
_REMARK = re.compile(r"^    (\w+): .*  # (.+)$", re.MULTILINE)

Json = dict[str, Any]
Refs = Mapping[type[Struct], Json]


@lru_cache(maxsize=1)
def document(callers: tuple[tuple[str, str], ...]) -> bytes:
    """`callers` says for each path who may call it."""
    named = (kind for one in OPERATIONS.values() for kind in (one.takes, *one.gives))
    kinds = [*_structs_within([Error, *(kind for kind in named if isinstance(kind, type))])]
    found, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    refs, who, paths = dict(zip(kinds, found, strict=True)), dict(callers), {}
    for kind, ref in refs.items():
        _add_remarks(kind, schemas[ref["$ref"].rpartition("/")[2]])
    for group, operations in GROUPS.items():
        for name, operation in operations.items():
            method = "get" if (path := f"/v1/{name}") in TAKING_GET else "post"
            described = {"tags": [group], **_described(name, operation, who[path], refs)}
            if group == "The courier" or name == "add_pilots":
                described["parameters"] = [_COURIER]
            paths[path] = {method: described}
    errors = {
        f"Error{status}": {"description": meaning, "content": {JSON: {"schema": refs[Error]}}}
        for status, meaning in _ERRORS.items()
    }
    where = {"default": f"localhost:{DEFAULT_PORT}"}
    token = {"type": "http", "scheme": "bearer", "description": "From qm token --user, or a login"}
    text = msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "qyard", "version": __version__, "description": _ABOUT},
            "servers": [{"url": "https://{address}", "variables": {"address": where}}],
            "security": [{"token": []}],
            "tags": [{"name": group} for group in GROUPS],
            "paths": paths,
            "components": {
                "schemas": schemas,
                "responses": errors,
                "securitySchemes": {"token": token},
            },
        }
    )
    return re.sub(_ANCHORED, rb'"pattern":"^\1$"', text)


def _described(name: str, operation: Operation, who: str, refs: Refs) -> Json:
    shapes = [refs[kind] for kind in operation.gives if not isinstance(kind, str)]
    content: Json = {media: {} for media in operation.gives if isinstance(media, str)}
    if shapes:
        content[JSON] = {"schema": {"oneOf": shapes} if shapes[1:] else shapes[0]}
    answers: Json = {"200": {"description": "The answer", "content": content}}
    for header, meaning in REPLY_HEADERS.get(name, {}).items():
        described = {"description": meaning, "schema": {"type": "string"}}
        answers["200"].setdefault("headers", {})[header] = described
    if name == "health":
        answers["503"] = {"description": "It cannot", "content": content}
    else:
        answers |= {status: {"$ref": f"#/components/responses/Error{status}"} for status in _ERRORS}
    summary = operation.summary + ". For admins" * (who == "admin")
    described = {"operationId": name.partition(".")[0], "summary": summary, "responses": answers}
    if who == "anyone":
        described["security"] = []
    if takes := operation.takes:
        body: Json = {"required": True, "content": {JSON: {"schema": refs[takes]}}}
        if name == "upload":
            about = f"A line of JSON, {refs[takes]['$ref']}, and then the bytes of its pieces"
            body |= {"description": about, "content": {BYTES: {}}}
        described["requestBody"] = body
    return described


def _structs_within(kinds: Iterable[type[Struct]]) -> dict[type[Struct], None]:
    found: dict[type[Struct], None] = {}
    due: list[object] = [*msgspec.inspect.multi_type_info(kinds)]
    while due:
        if isinstance(one := due.pop(), msgspec.inspect.StructType):
            if one.cls in found:
                continue
            found[one.cls] = None
        if isinstance(one, msgspec.inspect.Field):
            due.append(one.type)
        elif isinstance(one, msgspec.inspect.Type):
            due += msgspec.structs.astuple(one)
        elif isinstance(one, tuple):
            due += one
    return found


def _add_remarks(kind: type[Struct], schema: Json) -> None:
    """A field's comment in the source is its description."""
    with contextlib.suppress(OSError):
        for field, remark in _REMARK.findall(inspect.getsource(kind)):
            if field in schema.get("properties", ()):
                schema["properties"][field]["description"] = remark
