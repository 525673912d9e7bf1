"""Encodes a request body in one media type, with the files that it holds. It does no I/O."""

from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from mimetypes import guess_type
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

from swarmgate.connectors.openapi.styles import Parameter
from swarmgate.connectors.rest.request import (
    FORM,
    JSON,
    MULTIPART,
    as_text,
    escaped,
    in_header,
    invalid_argument,
    nothing_to_send,
)
from swarmgate.protocol.jsonrpc import Json, encode

BYTES = "application/octet-stream"
# A file is an object, because a bare string would not say whether it is the content or the content's base64.
FILE: Json = {
    "type": "object",
    "description": "A file. Give its content as either text or base64.",
    "properties": {key: {"type": "string"} for key in ("text", "base64", "filename", "content_type")},
    "additionalProperties": False,
}
_SHAPES: dict[type, str] = {dict: "object", list: "array", str: "string"}
_IN_A_PART_NAME = {ord('"'): "%22", ord("\r"): "%0D", ord("\n"): "%0A", ord("\\"): "%5C"}


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def _content_of(name: str, file: Any) -> bytes:
    if not isinstance(file, dict) or ("text" in file) == ("base64" in file):
        raise invalid_argument(name, "is a file, so it needs either text or base64")
    if "text" in file:
        return as_text(file["text"]).encode()
    try:
        return b64decode("".join(as_text(file["base64"]).split()), validate=True)
    except ValueError:
        raise invalid_argument(f"{name}.base64", "is not valid base64") from None


def _type_of(name: str, file: Json, declared: str) -> str:
    """Return a file's media type: the caller's, the one that the spec names, or the one that its name suggests."""
    named = declared if declared != BYTES and "*" not in declared and "," not in declared else ""
    guessed = guess_type("./" + as_text(file.get("filename", "")))[0]  # Without the prefix, it may be read as a URL.
    return in_header(f"{name}.content_type", file.get("content_type") or named or guessed or BYTES)


@dataclass(frozen=True)
class Media:
    """One of the media types in which an operation takes its body."""

    type: str
    schema: Json
    styles: dict[str, Parameter]  # These are the styles of the form fields that declare one.
    part_types: dict[str, str]  # These are the media types of the parts that declare one.
    files: frozenset[str] = frozenset()  # These fields of a multipart form are files.
    is_file: bool = False  # The whole body is a file.

    def suits(self, value: Any) -> bool:
        """Return whether a value has the shape that this media type takes."""
        if self.is_file:
            return isinstance(value, dict) and value.keys() <= FILE["properties"].keys()
        shape = _SHAPES.get(type(value))
        return shape is None or shape in self.schema.get("type", shape)

    def encoded(self, value: Any) -> tuple[str, bytes]:
        """Return the content type and the bytes of the body."""
        if self.is_file:
            content = _content_of("body", value)
            return _type_of("body", value, self.type) if "*" in self.type else self.type, content
        if self.type in (FORM, MULTIPART):
            if not isinstance(value, dict):
                raise invalid_argument("body", "is sent as a form, so it must be an object")
            return self._multipart(value) if self.type == MULTIPART else (FORM, self._form(value))
        if is_json(self.type):
            return self.type, encode(value)
        # JSON is also YAML, so an object can be sent as it is.
        return self.type + ("; charset=utf-8" if self.type.startswith("text/") else ""), as_text(value).encode()

    def _check_is_sent(self, name: str, value: Any, is_written: bool) -> None:
        """Refuse a field that a form cannot carry, since a call that clears a list would seem to have worked.

        An optional empty object holds nothing to lose, so it is left out. Without a required one, which may be a
        filter, the request would not be the one that the spec describes.
        """
        is_missed = value == [] or name in self.schema.get("required", ())
        if (is_missed and not is_written) or (name in self.styles and self.styles[name].drops_a_list(value)):
            raise nothing_to_send(name)

    def _form(self, value: Json) -> bytes:
        fields = []
        for name, item in value.items():
            if item is None:
                found = []
            elif style := self.styles.get(name):
                found = style.fields(item)
            else:
                found = [(name, escaped(each)) for each in _items(item)]
            self._check_is_sent(name, item, bool(found))
            fields += found
        return "&".join(f"{escaped(name)}={text}" for name, text in fields).encode()

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, str | None, str, bytes]]:
        """Yield the name, file name, media type and content of each part that a field becomes."""
        declared = self.part_types.get(name, "")
        if name in self.files:
            for file in _items(value):
                if isinstance(file, dict):
                    content = _content_of(name, file)
                    yield name, as_text(file.get("filename") or name), _type_of(name, file, declared), content
                else:  # The schema offers a plain value in place of the file.
                    yield name, None, "", as_text(file).encode()
        elif name in self.styles:
            yield from ((key, None, "", unquote(text).encode()) for key, text in self.styles[name].fields(value))
        elif is_json(declared):
            yield name, None, in_header(name, declared), as_text(value).encode()
        else:
            for item in _items(value):
                yield name, None, JSON if isinstance(item, dict | list) else "", as_text(item).encode()

    def _multipart(self, fields: Json) -> tuple[str, bytes]:
        boundary, pieces = uuid4().hex, []
        for field, value in fields.items():
            parts = [] if value is None else list(self._parts(field, value))
            self._check_is_sent(field, value, bool(parts))
            for name, filename, media_type, content in parts:
                head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_IN_A_PART_NAME)}"'
                head += f'; filename="{filename.translate(_IN_A_PART_NAME)}"' if filename else ""
                head += f"\r\nContent-Type: {media_type}" if media_type else ""
                pieces += [f"{head}\r\n\r\n".encode(), content, b"\r\n"]
        return f"{MULTIPART}; boundary={boundary}", b"".join([*pieces, f"--{boundary}--\r\n".encode()])


def _items(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]
