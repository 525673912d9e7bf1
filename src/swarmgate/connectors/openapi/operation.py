"""Fills in the HTTP request for a call to one operation. It does no I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from swarmgate.connectors.openapi.bodies import RequestBody
from swarmgate.connectors.openapi.security import Scheme
from swarmgate.connectors.openapi.styles import Parameter
from swarmgate.connectors.rest.request import (
    READING_METHODS,
    RequestBuilder,
    escaped,
    in_header,
    in_path,
    in_segments,
    invalid_argument,
    literal_path,
    nothing_to_send,
)
from swarmgate.protocol.jsonrpc import Json

VARIABLE = re.compile(r"\{([^{}]+)\}")
WHOLE_BODY = "body"


@dataclass
class Operation:
    """One operation of a spec, with its tool and the place where each argument goes."""

    method: str
    path: str
    server: str  # It is empty if `base_url` takes the server's place.
    schemes: list[Scheme]
    has_bearer: bool  # The gateway sends a bearer token with it.
    server_path: str | None  # It is None if the path of the spec's server has a variable without a default.
    declared_servers: list[str]  # The lockfile knows its servers by these, which `Servers.declared` returns.
    parameters: dict[str, Parameter] = field(default_factory=dict)  # The key is the argument's name.
    body: RequestBody | None = None
    # This is set if the body's fields are arguments of their own, and not members of one `body` argument.
    body_fields: list[str] | None = None
    # The operator has fixed these fields of the `body` argument. The value says whether the gateway sends the field.
    fixed_fields: dict[str, bool] = field(default_factory=dict)
    type_argument: str = ""  # This argument chooses the body's media type.
    # These are the longer paths of other operations, which a value with slashes must not reach.
    rivals: list[re.Pattern[str]] = field(default_factory=list)
    tool: Json = field(default_factory=dict)

    def note_rivals(self, paths: Iterable[str]) -> None:
        """Of the spec's paths that have this method, remember those that a multi-segment value could spell."""
        starts = [self.path.index(f"{{{each.name}}}") for each in self.parameters.values() if each.multi_segment]
        if not starts:
            return
        prefix = VARIABLE.sub("{}", self.path[: min(starts)])
        for shape in (VARIABLE.sub("{}", path) for path in paths):
            if shape.startswith(prefix) and shape.count("/") > self.path.count("/"):
                # Only one variable spans segments, which keeps the matching linear.
                pattern = re.escape(prefix) + re.escape(shape.removeprefix(prefix)).replace(r"\{\}", ".+", 1)
                self.rivals.append(re.compile(pattern.replace(r"\{\}", "[^/]+"), re.IGNORECASE))

    def fill(self, builder: RequestBuilder, arguments: Json, encoded_slashes: bool) -> None:
        in_the_path: dict[str, str] = {}
        for argument, parameter in self.parameters.items():
            value = arguments.get(argument)
            if parameter.place == "path":
                text = partial(in_path, argument, encoded_slashes=encoded_slashes)
                in_the_path[parameter.name] = parameter.joined(
                    value, partial(in_segments, argument) if parameter.multi_segment else text
                )
            elif value is None:
                if parameter.required:
                    raise nothing_to_send(argument)
            elif parameter.place == "header":
                builder.headers[parameter.name.lower()] = parameter.joined(value, partial(in_header, argument))
            else:
                fields = parameter.fields(value)
                # Without its filter, a write could apply to everything.
                is_lost = not fields or parameter.drops_a_list(value)
                if is_lost and (parameter.required or self.method not in READING_METHODS):
                    raise nothing_to_send(argument)
                for name, encoded in fields:
                    self._check_name_is_free(argument, parameter, name, builder)
                    if parameter.place == "cookie":
                        builder.add_cookie(escaped(name), encoded)
                    else:
                        builder.query.append(f"{escaped(name)}={encoded}")
        path, _, query = self.path.partition("#")[0].partition("?")
        steps = VARIABLE.split(path)
        builder.path = "".join(in_the_path[step] if odd % 2 else literal_path(step) for odd, step in enumerate(steps))
        if builder.path.count("/") > path.count("/") and any(each.fullmatch(builder.path) for each in self.rivals):
            names = " or ".join(name for name, each in self.parameters.items() if each.multi_segment)
            raise invalid_argument(names, "would make this the path of another operation")
        builder.query[:0] = [query] if query else []
        self._add_body(builder, arguments)

    def _check_name_is_free(self, argument: str, parameter: Parameter, name: str, builder: RequestBuilder) -> None:
        """Refuse a key of an exploded object that would take the name of another parameter or a credential."""
        if name == parameter.name:
            return
        others = {each.name for each in self.parameters.values()} | {each.slot[1] for each in self.schemes}
        fixed = f"{builder.base} {self.path} ;{builder.headers.get('cookie', '')}"
        if name in others or re.search(rf"[?&;] ?{re.escape(escaped(name))}=", fixed):
            raise invalid_argument(argument, "has a key that is the name of another parameter")

    def _with_fixed_fields(self, body: Any, arguments: Json) -> Any:
        if not isinstance(body, dict | None):
            if not any(self.fixed_fields.values()):
                return body
            raise invalid_argument(WHOLE_BODY, "must be an object, as the gateway sets some of its fields")
        fixed = {name.casefold() for name in self.fixed_fields}
        if own := [name for name in body or () if name.casefold() in fixed]:
            raise invalid_argument(f"{WHOLE_BODY}.{own[0]}", "is set by the gateway, so leave it out")
        sent = {name: arguments[name] for name, is_sent in self.fixed_fields.items() if is_sent and name in arguments}
        return (body or {}) | sent if sent else body

    def _add_body(self, builder: RequestBuilder, arguments: Json) -> None:
        if self.body is None:
            return
        if self.body_fields is None:
            value = self._with_fixed_fields(arguments.get(WHOLE_BODY), arguments)
            given = value is not None
        else:
            value = {name: arguments[name] for name in self.body_fields if name in arguments}
            given = bool(value)
            # The tool's schema cannot require the fields of a body that may be left out as a whole.
            if given and (missing := [name for name in self.body.schema.get("required", ()) if name not in value]):
                raise invalid_argument(" and ".join(missing), f"must be given with {' and '.join(value)}")
        if given or self.body.required:
            chosen = arguments.get(self.type_argument)
            builder.headers["content-type"], builder.body = self.body.encoded(value, chosen)
