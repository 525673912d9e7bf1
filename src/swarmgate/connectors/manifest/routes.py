"""Builds the HTTP request behind a tool or a resource. It does no I/O."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl

from swarmgate.config.manifest import Execute, ManifestConnection
from swarmgate.connectors.manifest.placeholders import ABSENT, PLACEHOLDER, Values, texts_in
from swarmgate.connectors.rest.request import FORM, JSON, RequestBuilder, in_header, invalid_argument, pairs
from swarmgate.protocol.jsonrpc import Json, encode


def split_url(url: str) -> tuple[str, str]:
    """Split a URL into the part that decides the host, and the rest."""
    host = re.match(r"(?:\w+://)?[^/?#]*", url := url.strip())
    assert host
    return host[0], url[host.end() :]


@dataclass(frozen=True)
class ManifestRoute:
    """The template of one HTTP request."""

    connection: ManifestConnection
    method: str
    path: str
    query: list[tuple[str, Any]]
    body: Any

    @classmethod
    def of(cls, connection: ManifestConnection, execute: Execute) -> "ManifestRoute":
        """Make a route from an `execute` section. A query written into the path joins the other query fields."""
        path, _, query = execute.path.strip().partition("?")
        fields = [*parse_qsl(query, keep_blank_values=True), *execute.query.items()]
        return cls(connection, execute.method, path, fields, _read_body(execute.body))

    def fingerprint(self) -> str:
        """Return the method and a hash of the rest, for the lockfile. A URL or a header may hold a key.

        Lockfiles store this, so what goes into it must not change. Of `auth`, only the names of its secrets do.
        """
        connection = self.connection
        auth = texts_in(connection.auth.model_dump() if connection.auth else {})
        secrets = sorted(match["secret"] for text in auth for match in PLACEHOLDER.finditer(text))
        query, body = sorted(map(json.dumps, self.query)), json.loads(encode(self.body))
        parts = [connection.base_url.strip(), self.path, query, connection.headers, secrets, body]
        # `{{ id }}` and `{{id}}` make the same request.
        text = PLACEHOLDER.sub(lambda match: match[0].replace(" ", ""), json.dumps(parts, sort_keys=True))
        return f"{self.method} {sha256(text.encode()).hexdigest()}"

    def refuse_blank_query(self, required: Json) -> None:
        """Refuse a required argument that is blank in the query. Many servers read `?id=` as no filter at all."""
        for text in texts_in([template for _, template in self.query]):
            for match in PLACEHOLDER.finditer(text):
                if (name := match["name"]) in required and not str(required[name]).strip():
                    raise invalid_argument(name, "is required in the query, so it cannot be empty")

    def build(self, values: Values, encoded_slashes: bool) -> RequestBuilder:
        base = Values({}, values.secret).text(self.connection.base_url)
        builder = RequestBuilder(self.method, base, True, values.path(self.path, encoded_slashes))
        builder.query = pairs((name, value) for name, item in self.query if (value := values.tree(item)) is not ABSENT)
        for name, template in self.connection.headers.items():
            for match in PLACEHOLDER.finditer(template):
                if match["name"] in values.arguments:
                    in_header(match["name"], values.arguments[match["name"]])
            if not values.is_absent(template):
                builder.headers[name.lower()] = values.text(template)
        self._authorize(builder, values)
        if self.body is not None and (body := values.tree(self.body)) is not ABSENT:
            is_form = builder.headers.setdefault("content-type", JSON).lower().startswith(FORM)
            builder.body = "&".join(pairs(body.items())).encode() if is_form and type(body) is dict else encode(body)
        return builder

    def _authorize(self, builder: RequestBuilder, values: Values) -> None:
        auth = self.connection.auth
        if auth is None or values.is_absent(auth.token + auth.username + auth.password + auth.header_value):
            return
        if auth.type == "bearer":
            builder.authorize("Bearer", values.text(auth.token))
        elif auth.type == "basic":
            builder.authorize("Basic", f"{values.text(auth.username)}:{values.text(auth.password)}")
        elif auth.type == "custom_header":
            builder.headers[auth.header_name.lower()] = value = values.text(auth.header_value).strip()
            builder.credentials.append(value)


def _read_body(body: Any) -> Any:
    if isinstance(body, str) and not PLACEHOLDER.fullmatch(body):
        raise ValueError("its body is one piece of text, in which an argument could add fields; write it as a mapping")
    return body
