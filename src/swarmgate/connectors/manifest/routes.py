"""The HTTP request behind a tool or a resource. No I/O."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from swarmgate.config.manifest import Execute, ManifestConnection
from swarmgate.connectors.manifest.placeholders import ABSENT, PLACEHOLDER, Values
from swarmgate.connectors.rest.message import FORM, JSON, RequestBuilder
from swarmgate.connectors.rest.parts import in_header, pairs
from swarmgate.protocol.jsonrpc import encode


def split_url(url: str) -> tuple[str, str]:
    """What decides the host, and the rest."""
    host = re.match(r"(?:\w+://)?[^/?#]*", url := url.strip())
    assert host
    return host[0], url[host.end() :]


@dataclass(frozen=True)
class ManifestRoute:
    connection: ManifestConnection
    method: str
    path: str
    query: list[tuple[str, Any]]
    body: Any

    @classmethod
    def of(cls, connection: ManifestConnection, execute: Execute) -> "ManifestRoute":
        """A query that is written into the path is treated as any other."""
        path, _, query = execute.path.strip().partition("?")
        fields = [*parse_qsl(query, keep_blank_values=True), *execute.query.items()]
        return cls(connection, execute.method, path, fields, _read_body(execute.body))

    def message(self, values: Values, encoded_slashes: bool) -> RequestBuilder:
        base = Values({}, values.secret).text(self.connection.base_url)
        message = RequestBuilder(self.method, base, True, values.path(self.path, encoded_slashes))
        message.query = pairs((name, value) for name, item in self.query if (value := values.tree(item)) is not ABSENT)
        for name, template in self.connection.headers.items():
            for match in PLACEHOLDER.finditer(template):
                if match["name"] in values.arguments:
                    in_header(match["name"], values.arguments[match["name"]])
            if not values.is_absent(template):
                message.headers[name.lower()] = values.text(template)
        self._authorize(message, values)
        if self.body is not None and (body := values.tree(self.body)) is not ABSENT:
            is_form = message.headers.setdefault("content-type", JSON).lower().startswith(FORM)
            message.body = "&".join(pairs(body.items())).encode() if is_form and type(body) is dict else encode(body)
        return message

    def _authorize(self, message: RequestBuilder, values: Values) -> None:
        auth = self.connection.auth
        if auth is None or values.is_absent(auth.token + auth.username + auth.password + auth.header_value):
            return
        if auth.type == "bearer":
            message.authorize("Bearer", values.text(auth.token))
        elif auth.type == "basic":
            message.authorize("Basic", f"{values.text(auth.username)}:{values.text(auth.password)}")
        elif auth.type == "custom_header":
            message.headers[auth.header_name.lower()] = value = values.text(auth.header_value).strip()
            message.credentials.append(value)


def _read_body(body: Any) -> Any:
    if isinstance(body, str) and not PLACEHOLDER.fullmatch(body):
        raise ValueError("its body is one piece of text, in which an argument could add fields; write it as a mapping")
    return body
