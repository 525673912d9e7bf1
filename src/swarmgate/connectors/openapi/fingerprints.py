"""Describes the request behind an operation's tool, for the lockfile. It does no I/O.

Lockfiles store these texts, so what goes into them must not change. Nothing in them comes from `base_url`. Each
argument is described apart from the rest, so that an operation can gain an optional one without being withheld.
"""

import json
from hashlib import sha256

from swarmgate.connectors.openapi.media import Media
from swarmgate.connectors.openapi.operation import WHOLE_BODY, Operation
from swarmgate.connectors.openapi.styles import STYLES, Parameter


def fingerprint(operation: Operation) -> str:
    """Return the method, and a hash of the paths and of where each credential goes. A server's path may hold a key."""
    credentials = sorted([each.key, *each.slot, each.prefix or ""] for each in operation.schemes)
    text = json.dumps([operation.declared_servers, operation.path, credentials])
    return f"{operation.method} {sha256(text.encode()).hexdigest()}"


def argument_places(operation: Operation) -> dict[str, str]:
    """Return where and how each argument is sent, such as `query page[size]` or `body as application/json`."""
    places = {
        argument: " ".join([each.place, each.name.lower() if each.place == "header" else each.name, *_encoding(each)])
        for argument, each in operation.parameters.items()
    }
    if operation.body is None:
        return places
    offered = operation.body.offered
    if operation.body_fields is None:
        places[WHOLE_BODY] = "body as " + " or ".join(map(_whole_body, offered))
    for name in operation.body_fields or [name for name, is_sent in operation.fixed_fields.items() if is_sent]:
        in_body = "field as " + " or ".join(" ".join([each.type, *_field_encoding(each, name)]) for each in offered)
        places[name] = f"{places[name]} and {in_body}" if name in places else in_body
    return places


def _encoding(parameter: Parameter) -> list[str]:
    """Return the ways in which a parameter is not encoded as is usual in its place."""
    unusual = {
        parameter.style: parameter.style != STYLES[parameter.place][0],
        "exploded" if parameter.explode else "unexploded": parameter.explode != (parameter.style == "form"),
        "json": parameter.as_json,
        "multi-segment": parameter.multi_segment,
    }
    return [f"({word})" for word, holds in unusual.items() if holds]


def _field_encoding(media: Media, name: str) -> list[str]:
    notes = ["(file)"] if name in media.files else []
    if style := media.styles.get(name):
        notes += ["(styled)", *_encoding(style)]
    if part_type := media.part_types.get(name):
        notes.append(f"({part_type})")
    return notes


def _whole_body(media: Media) -> str:
    if media.is_file:
        return f"{media.type} (file)"
    fields = ((name, _field_encoding(media, name)) for name in sorted({*media.files, *media.styles, *media.part_types}))
    return ", ".join([media.type, *(" ".join([name, *notes]) for name, notes in fields if notes)])
