"""Reads the declaration of an operation's request body, and encodes the body. It does no I/O."""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from swarmgate.connectors.openapi.document import Document, UnsupportedOperation, field_of
from swarmgate.connectors.openapi.schemas import Schemas
from swarmgate.connectors.openapi.styles import Parameter, parameter_of
from swarmgate.connectors.rest.request import FORM, JSON, as_text, escaped, invalid_argument, pairs
from swarmgate.protocol.jsonrpc import Json, encode

_MULTIPART, _TEXT = "multipart/form-data", "text/plain"
_PREFERRED = (JSON, "+json", FORM, _MULTIPART, _TEXT, "/*")  # A media type is chosen by its ending, in this order.
_IN_A_PART_NAME = {ord('"'): "%22", ord("\r"): "%0D", ord("\n"): "%0A", ord("\\"): "%5C"}


@dataclass(frozen=True)
class RequestBody:
    media_type: str
    schema: Json
    required: bool
    styles: dict[str, Parameter]  # These are the styles of the form fields that declare one.

    def encoded(self, value: Any) -> tuple[str, bytes]:
        """Return the content type and the bytes of the body."""
        if self.media_type == _TEXT:
            return f"{_TEXT}; charset=utf-8", as_text(value).encode()
        if self.media_type not in (FORM, _MULTIPART):
            return self.media_type, encode(value)
        if not isinstance(value, dict):
            raise invalid_argument("body", "is sent as a form, so it must be an object")
        if self.media_type == _MULTIPART:
            return _multipart(value)
        fields = pairs((name, item) for name, item in value.items() if name not in self.styles)
        for name, style in self.styles.items():
            if value.get(name) is not None:
                fields += (f"{escaped(key)}={text}" for key, text in style.fields(value[name]))
        return FORM, "&".join(fields).encode()


def _multipart(fields: Json) -> tuple[str, bytes]:
    boundary = uuid4().hex
    parts = [
        f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_IN_A_PART_NAME)}"\r\n\r\n'
        f"{as_text(item)}\r\n"
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return f"{_MULTIPART}; boundary={boundary}", f"{''.join(parts)}--{boundary}--\r\n".encode()


def _is_file(schema: Json) -> bool:
    inner = [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]
    return schema.get("format") == "binary" or "contentMediaType" in schema or any(map(_is_file, inner))


def read_body(document: Document, schemas: Schemas, declared: Any) -> RequestBody | None:
    body = document.resolved({} if declared is None else declared, "requestBody")
    content = {name.partition(";")[0].strip().lower(): each for name, each in field_of(body, "content", dict).items()}
    if not content:
        return None
    if (media_type := next((name for end in _PREFERRED for name in content if name.endswith(end)), None)) is None:
        raise UnsupportedOperation(
            f"its body is {' or '.join(content)}, and only JSON, forms and plain text can be sent"
        )
    media = document.resolved(content[media_type] or {}, media_type)
    schema = schemas.convert(media.get("schema"))
    fields = schema.get("properties", {}).values() if media_type == _MULTIPART else ()
    if any(map(_is_file, [schema, *fields])):
        raise UnsupportedOperation("it uploads a file")
    styles = {
        name: parameter_of(name, "query", each)
        for name, each in field_of(media, "encoding", dict).items()
        if isinstance(each, dict) and each.keys() & {"style", "explode"}
    }
    return RequestBody(JSON if "*" in media_type else media_type, schema, field_of(body, "required", bool), styles)
