"""Fills in the HTTP request for a call to one operation. It does no I/O."""

import re
from dataclasses import dataclass, field
from functools import partial

from swarmgate.connectors.openapi.bodies import RequestBody
from swarmgate.connectors.openapi.security import Scheme
from swarmgate.connectors.openapi.styles import Parameter
from swarmgate.connectors.rest.request import (
    RequestBuilder,
    escaped,
    in_header,
    in_path,
    invalid_argument,
    literal_path,
)
from swarmgate.protocol.jsonrpc import Json

VARIABLE = re.compile(r"\{([^{}]+)\}")
WHOLE_BODY = "body"


@dataclass
class Operation:
    """One operation of a spec, with its tool and the place where each argument goes."""

    method: str
    path: str
    server: str
    schemes: list[Scheme]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # The key is the argument's name.
    body: RequestBody | None = None
    # This is set if the body's fields are arguments of their own, and not members of one `body` argument.
    body_fields: list[str] | None = None
    tool: Json = field(default_factory=dict)

    def fill(self, builder: RequestBuilder, arguments: Json, encoded_slashes: bool) -> None:
        in_the_path: dict[str, str] = {}
        for argument, parameter in self.parameters.items():
            value = arguments.get(argument)
            if parameter.place == "path":
                text = partial(in_path, argument, encoded_slashes=encoded_slashes)
                in_the_path[parameter.name] = parameter.joined(value, text)
            elif value is None:
                continue
            elif parameter.place == "header":
                builder.headers[parameter.name.lower()] = parameter.joined(value, partial(in_header, argument))
            else:
                for name, encoded in parameter.fields(value):
                    self._check_name_is_free(argument, parameter, name, builder)
                    if parameter.place == "cookie":
                        builder.add_cookie(escaped(name), encoded)
                    else:
                        builder.query.append(f"{escaped(name)}={encoded}")
        path, _, query = self.path.partition("#")[0].partition("?")
        steps = VARIABLE.split(path)
        builder.path = "".join(in_the_path[step] if odd % 2 else literal_path(step) for odd, step in enumerate(steps))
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

    def _add_body(self, builder: RequestBuilder, arguments: Json) -> None:
        if self.body is None:
            return
        if self.body_fields is None:
            value, given = arguments.get(WHOLE_BODY), arguments.get(WHOLE_BODY) is not None
        else:
            value = {name: arguments[name] for name in self.body_fields if name in arguments}
            given = bool(value)
        if given or self.body.required:
            builder.headers["content-type"], builder.body = self.body.encoded(value)
