"""One operation, and the request that a call to it makes. No I/O."""

import re
from dataclasses import dataclass, field
from functools import partial

from swarmgate.connectors.openapi.bodies import RequestBody
from swarmgate.connectors.openapi.security import Scheme
from swarmgate.connectors.openapi.styles import Parameter
from swarmgate.connectors.rest.message import RequestBuilder
from swarmgate.connectors.rest.parts import escaped, in_header, in_path, literal_path, unfit
from swarmgate.protocol.jsonrpc import Json

VARIABLE = re.compile(r"\{([^{}]+)\}")
WHOLE_BODY = "body"


@dataclass
class Operation:
    method: str
    path: str
    server: str
    schemes: list[Scheme]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by the name of the argument
    body: RequestBody | None = None
    body_fields: list[str] | None = None  # if they are arguments of their own, and not inside `body`
    tool: Json = field(default_factory=dict)

    def fill(self, message: RequestBuilder, arguments: Json, encoded_slashes: bool) -> None:
        in_the_path: dict[str, str] = {}
        for argument, parameter in self.parameters.items():
            value = arguments.get(argument)
            if parameter.place == "path":
                text = partial(in_path, argument, encoded_slashes=encoded_slashes)
                in_the_path[parameter.name] = parameter.joined(value, text)
            elif value is None:
                continue
            elif parameter.place == "header":
                message.headers[parameter.name.lower()] = parameter.joined(value, partial(in_header, argument))
            else:
                for name, encoded in parameter.fields(value):
                    self._refuse_another(argument, parameter, name, message)
                    if parameter.place == "cookie":
                        message.add_cookie(escaped(name), encoded)
                    else:
                        message.query.append(f"{escaped(name)}={encoded}")
        path, _, query = self.path.partition("#")[0].partition("?")
        steps = VARIABLE.split(path)
        message.path = "".join(in_the_path[step] if odd % 2 else literal_path(step) for odd, step in enumerate(steps))
        message.query[:0] = [query] if query else []
        self._add_body(message, arguments)

    def _refuse_another(self, argument: str, parameter: Parameter, name: str, message: RequestBuilder) -> None:
        """The keys of an exploded object become names, which must not be those of anything else."""
        if name == parameter.name:
            return
        others = {each.name for each in self.parameters.values()} | {each.slot[1] for each in self.schemes}
        fixed = f"{message.base} {self.path} ;{message.headers.get('cookie', '')}"
        if name in others or re.search(rf"[?&;] ?{re.escape(escaped(name))}=", fixed):
            raise unfit(argument, "has a key that is the name of another parameter")

    def _add_body(self, message: RequestBuilder, arguments: Json) -> None:
        if self.body is None:
            return
        if self.body_fields is None:
            value, given = arguments.get(WHOLE_BODY), arguments.get(WHOLE_BODY) is not None
        else:
            value = {name: arguments[name] for name in self.body_fields if name in arguments}
            given = bool(value)
        if given or self.body.required:
            message.headers["content-type"], message.body = self.body.encoded(value)
